//! Folds the windows of `--sampled`. They are evaluated when an interval ends, so there is at most one in each.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Fold, Interval},
    probes::api::Space,
    target::ProcessId,
    topics::{
        calls::fold::cost::Spent,
        sampling::fold::{Estimator, Stint, StintEnd},
        tensors::fold::windows::Fit,
    },
};

#[derive(Default)]
pub(super) struct Sampling {
    estimators: BTreeMap<ProcessId, Estimator>,
    due: Vec<(ProcessId, Stint)>,
    /// The processes whose frequent calls have no probes now.
    resting: BTreeSet<ProcessId>,
    fits: BTreeMap<ProcessId, Fit>,
}

impl Sampling {
    /// Whether a process may be giving its GPU work unseen.
    pub fn may_work(&self) -> bool {
        self.resting.iter().any(|process| self.estimators.get(process).is_none_or(Estimator::has_worked))
    }

    pub fn has(&self, process: ProcessId) -> bool {
        self.estimators.contains_key(&process)
    }
}

impl Fold {
    pub(crate) fn knows_probe_cost(&self) -> bool {
        self.meta.run.probe_cost.is_some()
    }

    /// Notes whether the run is sampled from now on.
    pub(crate) fn set_sampled(&mut self, is_sampled: bool) {
        self.meta_mut().run.is_sampled = is_sampled;
    }

    /// Begins to sample a process. Call it at the start of an interval, or before the process has made a frequent call.
    pub(crate) fn begin_sampling(&mut self, process: ProcessId) {
        let estimator = Estimator::new(self.interval.start_ns, self.spent(process).frequent_ns);
        self.sampling.estimators.insert(process, estimator);
        self.sites.count_window(process, true);
        self.processes.get_mut(&process).into_iter().for_each(|state| state.sample_until(u64::MAX));
    }

    /// Ends that. The process's last window must be one that lasts, or the process must have exited.
    pub(crate) fn end_sampling(&mut self, process: ProcessId) {
        self.sampling.estimators.remove(&process);
        self.sampling.resting.remove(&process);
        self.sampling.fits.remove(&process);
        let now_ns = self.origin_ns + self.interval.start_ns;
        self.processes.get_mut(&process).into_iter().for_each(|state| state.sample_until(now_ns));
    }

    /// Notes whether a process is between windows.
    pub(crate) fn set_resting(&mut self, process: ProcessId, is_resting: bool) {
        _ = if is_resting { self.sampling.resting.insert(process) } else { self.sampling.resting.remove(&process) };
    }

    /// Has a window evaluated at the end of this interval.
    pub(crate) fn add_stint(&mut self, process: ProcessId, stint: Stint) {
        self.sampling.due.push((process, stint));
    }

    /// Says how the length of the process's last window suited its tensors, once.
    pub(crate) fn take_fit(&mut self, process: ProcessId) -> Option<Fit> {
        self.sampling.fits.remove(&process)
    }

    pub(crate) fn spent(&self, process: ProcessId) -> Spent {
        self.calls.costs.spent(process)
    }

    /// Adds the cost of traps that recorded nothing, while a window's probes were being set or removed, and returns it.
    pub(crate) fn charge_idle_traps(&mut self, process: ProcessId, traps: u64) -> u64 {
        self.calls.costs.charge_idle(process, traps)
    }

    /// Call it when `interval` has all that was seen, and before the sites are written out.
    pub(super) fn close_sampling(&mut self, now_ns: u64, interval: &mut Interval) {
        let Sampling { estimators, due, fits, .. } = &mut self.sampling;
        estimators.iter_mut().for_each(|(process, estimator)| estimator.see(*process, interval));
        for (process, stint) in due.drain(..) {
            let (Some(estimator), Some(state)) = (estimators.get_mut(&process), self.processes.get_mut(&process))
            else {
                continue;
            };
            let cost_ns = self.calls.costs.spent(process).frequent_ns;
            let (has_sample, times) = estimator.settle(process, stint, cost_ns, interval);
            if stint.end.has_window() {
                self.sites.count_window(process, has_sample);
            }
            self.sites.repeat_window(process, times);
            let fit = state.tensors.settle(process, stint.end, has_sample, times, &mut self.sites, interval);
            fits.extend(fit.map(|fit| (process, fit)));
            if stint.end == StintEnd::Closed {
                state.mark_all_uncertain(Space::Heap, now_ns, &mut self.sites);
                state.heap.expect_no_frees();
            }
        }
    }
}
