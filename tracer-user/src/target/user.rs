//! Finds out who is running gputrace, and whether they may load BPF programs.

use std::env;

use anyhow::{Result, bail};
use rustix::thread::CapabilitySet;

/// Ends every message that says why tracing is impossible.
pub(crate) const DUMP_WORKS: &str = "`gputrace dump` works without that, on any process that you may ptrace";

/// The user behind `sudo`.
#[derive(Clone, Debug)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
}

impl Invoker {
    pub fn from_sudo() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse().ok();
        let invoker = Self { uid: number("SUDO_UID")?, gid: number("SUDO_GID")?, name: env::var("SUDO_USER").ok()? };
        (rustix::process::geteuid().is_root() && invoker.uid != 0).then_some(invoker)
    }
}

/// Fails with the remedy unless this process may load and attach BPF programs.
pub fn require_tracing_rights() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SYS_ADMIN) || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON) {
        return Ok(());
    }
    const CAUSE: &str = "no privilege to load BPF programs: that takes CAP_BPF and CAP_PERFMON, or CAP_SYS_ADMIN";
    if rustix::process::geteuid().is_root() {
        bail!(
            "{CAUSE}, and root has lost them here, as in a container. Trace from the host, or start the container with \
             --privileged. {DUMP_WORKS}"
        );
    }
    let program = env::current_exe().map_or("gputrace".into(), |path| path.display().to_string());
    let arguments: Vec<_> = env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    bail!("{CAUSE}. {DUMP_WORKS}. To trace, run it with sudo: sudo {program} {}", arguments.join(" "))
}
