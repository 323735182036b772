//! Folds the reports of PyTorch's allocator, which do not count as calls.

use super::count_short_stack;
use crate::{
    collect::event::{Action, Call, Note, TensorChange},
    model::{Fold, Interval, LedgerKey},
    probes::api::Space,
    target::ProcessId,
};

impl Fold {
    #[inline]
    pub(super) fn tensor(&mut self, call: &Call) {
        self.calls.costs.charge(call);
        if let (Action::Tensor(action), Some(state)) = (call.action, self.processes.get_mut(&call.process)) {
            count_short_stack(call, &self.truncations, &mut self.interval.quality);
            self.ran_out_of_memory |= matches!(action.change, TensorChange::OutOfMemory { .. });
            state.tensors.apply(call, action, self.origin_ns, &state.ledger.blocks, &mut self.sites);
        }
    }

    /// Records how the memory of a process that has just exited stood when its shutdown began.
    pub(super) fn shut_down(&mut self, process: ProcessId) {
        let exit_ns = self.origin_ns.saturating_add(self.interval.start_ns);
        self.sites.shut_down(process, exit_ns, self.origin_ns);
        let shutdown_ns =
            self.sites.work.shutdown_ns(LedgerKey { process, space: Space::Tensor, device: None }, exit_ns);
        self.processes.get_mut(&process).into_iter().for_each(|state| state.tensors.exit(shutdown_ns, self.origin_ns));
    }

    pub(super) fn close_tensors(&mut self, interval: &mut Interval) {
        let mut is_out_of_step = false;
        for (process, state) in &mut self.processes {
            state.tensors.close(*process, interval);
            is_out_of_step |= std::mem::take(&mut state.tensors.is_out_of_step);
        }
        // Lost events explain it, and have a note of their own.
        if is_out_of_step && !self.may_have_missed_calls() {
            let text = "PyTorch's own total of allocated bytes moved by more or less than the blocks that it reported, so \
                        some tensors are missing from the rows.";
            self.note(Note { text: text.into(), missed_calls: true });
        }
    }
}
