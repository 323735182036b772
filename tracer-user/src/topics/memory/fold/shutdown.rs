//! Where a Python program's work ends and its shutdown begins.
//!
//! An interpreter takes seconds to exit, and frees what the program kept as it does. Judged at its exit, a program that
//! leaked throughout would look steady and empty. So it is judged as it stood after its last work: an allocation from
//! Python or of a tensor, a launch or a copy.

use crate::{
    model::{LedgerKey, collections::grow_to},
    probes::api::Space,
    symbols::{Location, LocationId, PYTHON_MODULE, Stack, StackId},
    target::ProcessId,
};

/// A process that exits later than this after its last work was doing something else meanwhile.
const MAX_SHUTDOWN_NS: u64 = 10_000_000_000;

/// When each process last worked.
#[derive(Default)]
pub struct LastWork {
    /// By process, the time of the latest work on the GPU and on the host, or 0. A shutdown allocates on the host too.
    latest_ns: Vec<[u64; 2]>,
    /// By id, whether each location is a line of Python, and whether each stack has one.
    python_locations: Vec<bool>,
    python_stacks: Vec<bool>,
}

impl LastWork {
    pub fn location(&mut self, id: LocationId, location: &Location) {
        if location.module.as_deref() == Some(PYTHON_MODULE) {
            *grow_to(&mut self.python_locations, id.0 as usize) = true;
        }
    }

    pub fn stack(&mut self, id: StackId, stack: &Stack) {
        if stack.locations.iter().any(|id| self.python_locations.get(id.0 as usize) == Some(&true)) {
            *grow_to(&mut self.python_stacks, id.0 as usize) = true;
        }
    }

    /// Notes an allocation that has just been added to its site.
    #[inline]
    pub fn allocated(&mut self, ledger: LedgerKey, stack: Option<StackId>, at_ns: u64) {
        if ledger.space == Space::Tensor || stack.is_some_and(|id| self.python_stacks.get(id.0 as usize) == Some(&true))
        {
            grow_to(&mut self.latest_ns, ledger.process.0.into())[usize::from(ledger.space.is_host())] = at_ns;
        }
    }

    /// Notes a launch or a copy. It counts only in a process whose allocations do.
    #[inline]
    pub fn queued(&mut self, process: ProcessId, at_ns: u64) {
        if let Some([on_gpu, _]) = self.latest_ns.get_mut(usize::from(process.0)).filter(|it| it[0] != 0) {
            *on_gpu = at_ns;
        }
    }

    /// Returns the time of the latest work that bears on a ledger, or 0.
    #[inline]
    pub fn latest_ns(&self, ledger: LedgerKey) -> u64 {
        self.latest_ns.get(usize::from(ledger.process.0)).map_or(0, |it| it[usize::from(ledger.space.is_host())])
    }

    /// Returns when the shutdown began, of a process that exited at `exit_ns`.
    pub fn shutdown_ns(&self, ledger: LedgerKey, exit_ns: u64) -> Option<u64> {
        Some(self.latest_ns(ledger)).filter(|ns| *ns != 0 && exit_ns.saturating_sub(*ns) <= MAX_SHUTDOWN_NS)
    }
}
