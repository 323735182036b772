//! Finds out which process is tracing another with ptrace, and whether that is a debugger.

use std::fmt::{self, Display};

use super::{Pid, proc_file};

/// These set no breakpoints.
const OBSERVERS: [&str; 4] = ["strace", "py-spy", "proot", "gputrace"];
/// The name of a debugger contains one of these, as with `cuda-gdb`, `gdbserver` and `lldb-server`.
const DEBUGGER_WORDS: [&str; 4] = ["gdb", "lldb", "tvdsvr", "totalview"];
/// Further programs that set breakpoints.
const DEBUGGER_NAMES: [&str; 4] = ["ltrace", "dlv", "rr", "udb"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ptracer {
    pub pid: Pid,
    name: String,
}

impl Ptracer {
    /// The process that traces `pid`, unless it is known to set no breakpoints. The kernel does not show one that is
    /// outside gputrace's PID namespace. See `task_state` in
    /// <https://github.com/gregkh/linux/blob/v6.12.122/fs/proc/array.c>.
    pub fn of(pid: Pid) -> Option<Self> {
        let thread = status_field(pid, "TracerPid")?.parse().ok().filter(|thread| *thread != 0)?;
        let pid = Pid(status_field(Pid(thread), "Tgid")?.parse().ok().filter(|pid| *pid != std::process::id())?);
        let name = status_field(pid, "Name")?;
        (!OBSERVERS.contains(&name.as_str())).then_some(Self { pid, name })
    }

    /// Whether it is known to set breakpoints. A sandbox or a crash reporter also uses ptrace.
    pub fn is_debugger(&self) -> bool {
        DEBUGGER_WORDS.iter().any(|word| self.name.contains(word)) || DEBUGGER_NAMES.contains(&self.name.as_str())
    }
}

impl Display for Ptracer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, PID {}", self.name, self.pid)
    }
}

fn status_field(pid: Pid, label: &str) -> Option<String> {
    let status = proc_file::bytes(&procfs::process::Process::new(pid.0 as i32).ok()?, "status", 1024).ok()?;
    proc_file::field(&String::from_utf8_lossy(&status), label).map(Into::into)
}
