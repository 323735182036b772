//! Lets several collectors agree on which of them traces a process, as the jobs of `attach --all` must.

use crate::target::{Pid, Process};

/// One collector's way to take processes and to give them back.
pub(crate) trait Ownership: Send + Sync {
    /// Takes the process, or keeps it. Returns `false` if it is for another collector to trace.
    fn claim(&self, process: &Process) -> bool;

    /// Gives back a process that could not be traced.
    fn give_up(&self, pid: Pid);
}
