//! Estimates what the probes cost each thread.

use rustc_hash::FxHashMap;

use crate::{
    collect::event::{Call, Outcome, ThreadId},
    model::{Overhead, ProbeCost, collections::grow_to},
    target::ProcessId,
};

/// The cost of a probe is measured in a tight loop. A thread that has done other work for this long since its last
/// trap has pushed the kernel's code and data out of the nearest caches, and its next trap costs [`COLD_PERCENT`] more.
const COLD_NS: u64 = 4096;
const COLD_PERCENT: u64 = 75;
/// PyTorch's code is so large that after this long the kernel's comes from far away. That adds [`EVICTED_TRAP_NS`] to a
/// trap instead, however fast the machine is at a warm one. `cargo xtask bench pytorch-step` checks it.
const EVICTED_NS: u64 = 8192;
const EVICTED_TRAP_NS: u64 = 1200;

/// What the helper of `--preload` takes over a call, besides its stack: mostly the clock, and the record.
const PRELOADED_NS: u64 = 50;

#[derive(Default)]
pub struct Costs {
    pub probe: ProbeCost,
    threads: FxHashMap<ThreadId, ThreadCost>,
    /// The running totals, indexed by process.
    spent: Vec<Spent>,
    has_pytorch: Vec<bool>,
}

/// Nanoseconds that the probes have cost a process.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub all_ns: u64,
    /// The part that went to frequent calls.
    pub frequent_ns: u64,
}

#[derive(Default)]
struct ThreadCost {
    interval_ns: u64,
    /// The probes' cost in the nested calls since the thread's last outermost one, with warm caches.
    nested_ns: u64,
    /// The time of stack walks that no call has been charged with yet.
    walks_ns: u64,
    /// When its last outermost call ended.
    ended_ns: u64,
    /// The thread's last call was a poll that found the work unfinished.
    is_polling: bool,
}

impl Costs {
    pub fn new(probe: ProbeCost) -> Self {
        Self { probe, ..Self::default() }
    }

    pub fn spent(&self, process: ProcessId) -> Spent {
        self.spent.get(usize::from(process.0)).copied().unwrap_or_default()
    }

    pub fn describe(&mut self, process: ProcessId, has_pytorch: bool) {
        *grow_to(&mut self.has_pytorch, process.0.into()) = has_pytorch;
    }

    pub fn nested_ns(&self, thread: ThreadId) -> u64 {
        self.threads.get(&thread).map_or(0, |thread| thread.nested_ns)
    }

    /// Adds a cost that is no call's.
    pub fn add(&mut self, process: ProcessId, thread: ThreadId, ns: u64) {
        self.threads.entry(thread).or_default().interval_ns += ns;
        grow_to(&mut self.spent, process.0.into()).all_ns += ns;
    }

    /// Adds traps that recorded nothing, and returns their cost. About half of them have a return probe.
    pub fn charge_idle(&mut self, process: ProcessId, traps: u64) -> u64 {
        let warm_ns = self.probe.entry_ns.midpoint(self.probe.call_ns.unwrap_or(self.probe.entry_ns));
        let ns = traps * warm_ns;
        self.add(process, ThreadId(0), ns);
        ns
    }

    /// The walks are charged with the thread's next call, which is the one whose stack was timed.
    pub fn walked(&mut self, thread: ThreadId, ns: u64) {
        self.threads.entry(thread).or_default().walks_ns += ns;
    }

    /// Adds the call's probes to its thread's overhead. Returns the cost of the calls nested in it.
    pub fn charge(&mut self, call: &Call) -> u64 {
        let ProbeCost { entry_ns, call_ns, step_ns, .. } = self.probe;
        let (probes_ns, traps, end_ns) = match call.outcome {
            _ if call.row.is_preloaded => return self.charge_preloaded(call),
            // The kernel single-steps a `ret`.
            Outcome::Returned { end_ns, .. } if call.row.is_followed_by_exits() => (2 * entry_ns + step_ns, 2, end_ns),
            Outcome::Returned { end_ns, .. } => (call_ns.unwrap_or(entry_ns), 2, end_ns),
            _ => (entry_ns, 1, call.start_ns),
        };
        let warm_ns = probes_ns + if call.stepped { step_ns } else { 0 };
        let thread = self.threads.entry(call.thread).or_default();
        let worked_ns = call.start_ns.saturating_sub(thread.ended_ns + 2 * entry_ns);
        let cold_ns = if self.has_pytorch.get(usize::from(call.process.0)) == Some(&true) {
            traps * EVICTED_TRAP_NS * worked_ns.min(EVICTED_NS) / EVICTED_NS
        } else {
            warm_ns * COLD_PERCENT * worked_ns.min(COLD_NS) / (100 * COLD_NS)
        };
        let ns = warm_ns + cold_ns + std::mem::take(&mut thread.walks_ns);
        // A thread that does other work between its polls is not only waiting.
        if !call.outcome.repeats_poll(&mut thread.is_polling) || worked_ns >= COLD_NS {
            thread.interval_ns += ns;
            let spent = grow_to(&mut self.spent, call.process.0.into());
            spent.all_ns += ns;
            spent.frequent_ns += if call.row.is_frequent() { ns } else { 0 };
        }
        if call.nested {
            thread.nested_ns += warm_ns;
            return 0;
        }
        thread.ended_ns = end_ns;
        std::mem::take(&mut thread.nested_ns)
    }

    fn charge_preloaded(&mut self, call: &Call) -> u64 {
        let thread = self.threads.entry(call.thread).or_default();
        thread.interval_ns += PRELOADED_NS + std::mem::take(&mut thread.walks_ns);
        0
    }

    pub fn close(&mut self, overhead: &mut Overhead) {
        self.threads.retain(|_, thread| {
            let ns = std::mem::take(&mut thread.interval_ns);
            overhead.total_ns += ns;
            overhead.busiest_thread_ns = overhead.busiest_thread_ns.max(ns);
            ns != 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{collect::event::Action, model::testing};

    #[test]
    fn polls_cost_a_thread_that_works_between_them_and_not_one_that_spins() {
        let charged_polls = |pause_ns: u64| {
            let mut costs = Costs::new(ProbeCost { entry_ns: 100, ..ProbeCost::default() });
            let is_charged = |number: &u64| {
                let (before, start_ns) = (costs.spent(ProcessId(0)).all_ns, number * pause_ns);
                let outcome = Outcome::Returned { end_ns: start_ns + 1, status: 600 };
                costs.charge(&Call { outcome, ..testing::call("cudaEventQuery", start_ns, Action::None) });
                costs.spent(ProcessId(0)).all_ns > before
            };
            (0..10).filter(is_charged).count()
        };
        assert_eq!((charged_polls(500), charged_polls(20_000)), (1, 10));
    }
}
