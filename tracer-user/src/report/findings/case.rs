//! What the rules that raise findings read, and the wording that they share.

use std::sync::Arc;

use crate::{
    model::Recording,
    report::{Report, Stack, StackCache, pid},
    symbols::StackId,
    target::{Pid, ProcessId},
    text,
};

/// The least time for which a state must have lasted.
pub(crate) const SETTLED_NS: u64 = 2_000_000_000;

/// What the rules read.
pub(crate) struct Case<'a> {
    pub recording: &'a Recording,
    pub report: &'a Report,
    pub stacks: &'a mut StackCache,
}

impl Case<'_> {
    pub fn pid(&self, process: ProcessId) -> Option<Pid> {
        pid(self.recording, process)
    }

    pub fn stack(&mut self, id: Option<StackId>) -> Option<Arc<Stack>> {
        self.stacks.of(self.recording, id)
    }

    /// Returns text such as ` in pid 42`, if there is more than one process.
    pub fn in_pid(&self, pid: Option<Pid>) -> String {
        pid.filter(|_| self.report.processes.len() > 1).map(|pid| format!(" in pid {pid}")).unwrap_or_default()
    }

    /// Returns what PyTorch's cache on a device has reserved beyond its tensors. A device that is unknown can be its
    /// only one.
    pub fn cache_free_bytes(&self, process: ProcessId, device: Option<u32>) -> Option<u64> {
        let mut own = self.report.tensors.as_ref()?.gpu_memory.iter().filter(|row| row.process == process);
        let picture = match device {
            Some(device) => own.find(|row| row.devices == [device]),
            None => own.next().filter(|_| own.next().is_none()),
        };
        picture?.cache_free_bytes
    }

    /// Returns a time as a share of the run, which for one thread is from 0 to 1.
    pub fn share_of_run(&self, ns: u64) -> f64 {
        ns as f64 / self.report.run.elapsed_ns.max(1) as f64
    }

    /// Returns text such as `1.20 s, 12% of the run`.
    pub fn time_text(&self, ns: u64) -> String {
        format!("{}, {} of the run", text::duration(ns), text::percent(100.0 * self.share_of_run(ns)))
    }
}

/// Returns the stack from which the process spent most time in the functions whose names have `part`.
pub(crate) fn costliest_stack(case: &Case, process: ProcessId, part: &str) -> Option<StackId> {
    let rows = case.recording.total.call_stacks.iter();
    let own = rows.filter(|((of, function, _), _)| *of == process && function.name.contains(part));
    own.max_by_key(|(_, spent)| (spent.total_ns, spent.count)).map(|((.., stack), _)| *stack)
}

/// A loss of less time than this is not worth a finding, however short the run.
pub(crate) const LEAST_NS: u64 = 50_000_000;

/// Says how to get a stack, where there is none.
pub(crate) fn with_hint(advice: &str, stack: Option<&Stack>) -> String {
    format!("{advice}{}", if stack.is_some() { "" } else { " --stacks all shows where the calls are made." })
}
