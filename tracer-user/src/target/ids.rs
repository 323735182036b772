//! The two ids of a process: the kernel's PID, and gputrace's own number for it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process id in gputrace's own PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A traced process's number within one run. Unlike a PID, it is reused only after a child that made no traced call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u16);

impl Pid {
    /// Whether no process has it, not even one that has exited and not been waited for.
    pub(crate) fn is_gone(self) -> bool {
        let is_unknown = |pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        rustix::process::Pid::from_raw(self.0 as i32).is_some_and(is_unknown)
    }
}
