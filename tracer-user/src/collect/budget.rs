//! `--max-overhead`: watches what tracing costs each thread, and sheds optional work when one pays too much.

use std::thread::JoinHandle;

use gputrace_ebpf::meter::Spent;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{
    Sink,
    detacher::Detacher,
    event::{Event, Note, Outcome},
    now_ns,
    tracee::Tracee,
};
use crate::probes::{Optional, ProbeCost, Tracer};

/// Over less time than this, a moment's burst would look like a habit.
const MIN_WINDOW_NS: u64 = 400_000_000;

/// Work that was given up for the rest of the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shed {
    pub what: Optional,
    pub at_ns: u64,
    /// The busiest thread's estimated overhead just before.
    pub overhead_percent: f64,
}

pub struct Budget {
    percent: f64,
    cost: ProbeCost,
    /// The totals of each thread when the window began.
    before: FxHashMap<u32, Spent>,
    /// What each thread has paid in the window for polls that only repeated "not ready". Those hold up no work.
    waiting_ns: FxHashMap<u32, u64>,
    /// The threads whose last call found work unfinished.
    polling: FxHashSet<u32>,
    since_ns: u64,
    /// It detaches what was shed last. Until that is done, its traps say nothing about what is left.
    detaching: Option<JoinHandle<()>>,
    has_run_out: bool,
}

impl Budget {
    pub fn new(percent: f64, cost: ProbeCost) -> Self {
        let (before, waiting_ns, polling) = Default::default();
        Self { percent, cost, before, waiting_ns, polling, since_ns: now_ns(), detaching: None, has_run_out: false }
    }

    /// Takes every call that is recorded.
    pub(super) fn see(&mut self, thread: u32, outcome: Outcome, is_stepped: bool) {
        if !outcome.is_not_ready() {
            self.polling.remove(&thread);
        } else if !self.polling.insert(thread) {
            let ns = self.ns(&Spent { entries: 1, steps: is_stepped.into(), returns: 1, walk_ns: 0 });
            *self.waiting_ns.entry(thread).or_default() += ns;
        }
    }

    pub(super) fn enforce(
        &mut self,
        tracer: &mut Tracer,
        tracees: &mut [Tracee],
        detacher: &mut Detacher,
        sink: &mut impl Sink,
    ) {
        let at_ns = now_ns();
        if self.has_run_out || at_ns - self.since_ns < MIN_WINDOW_NS {
            return;
        }
        let overhead_percent = self.close_window(tracer.maps.spent().collect(), at_ns);
        if self.detaching.is_some() {
            self.detaching.take_if(|thread| thread.is_finished());
            return;
        }
        if overhead_percent <= self.percent {
            return;
        }
        let is_left = |part: &Optional| part.is_wanted(&tracer.options) && !tracer.has_shed(*part);
        let Some(what) = Optional::ALL.into_iter().find(is_left) else {
            self.has_run_out = true;
            let text = format!(
                "Tracing cost a thread {overhead_percent:.1}% of its time, more than --max-overhead, with nothing left \
                 to shed. One CUDA layer (--layers) or --entry-only would cost less."
            );
            return sink(Event::Note(Note { text, missed_calls: false }));
        };
        tracer.shed(what);
        self.detaching = detacher.detach(tracees.iter_mut().map(|tracee| tracee.shed(what)).collect());
        sink(Event::Shed(Shed { what, at_ns, overhead_percent }));
    }

    /// The busiest thread's share of the time since the last call, in percent.
    fn close_window(&mut self, totals: FxHashMap<u32, Spent>, now_ns: u64) -> f64 {
        let since_before = |(thread, total): (&u32, &Spent)| {
            let (total, before) = (self.ns(total), self.before.get(thread).map_or(0, |before| self.ns(before)));
            // If it has shrunk, a new thread has the id of an old one.
            total.checked_sub(before).unwrap_or(total).saturating_sub(self.waiting_ns.get(thread).copied().unwrap_or(0))
        };
        let busiest_ns = totals.iter().map(since_before).max().unwrap_or(0);
        self.before = totals;
        self.waiting_ns.clear();
        self.polling.clear();
        let window_ns = now_ns - std::mem::replace(&mut self.since_ns, now_ns);
        (100.0 * busiest_ns as f64 / window_ns as f64).min(100.0)
    }

    fn ns(&self, spent: &Spent) -> u64 {
        let ProbeCost { entry_ns, call_ns, step_ns, .. } = self.cost;
        let return_ns = call_ns.map_or(entry_ns, |call_ns| call_ns.saturating_sub(entry_ns));
        spent.entries * entry_ns + spent.steps * step_ns + spent.returns * return_ns + spent.walk_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_thread_of_the_window_counts() {
        let cost = ProbeCost { entry_ns: 100, call_ns: Some(300), inside_ns: None, step_ns: 1000 };
        let mut budget = Budget { since_ns: 0, ..Budget::new(5.0, cost) };
        let mut window = |threads: &[(u32, [u64; 4])], now_ns| {
            budget.close_window(threads.iter().map(|(id, spent)| (*id, bytemuck::cast(*spent))).collect(), now_ns)
        };
        assert_eq!(window(&[(1, [10, 2, 5, 1000]), (2, [30, 0, 0, 0])], 100_000), 5.0);
        assert_eq!(window(&[(1, [10, 2, 5, 1000]), (2, [40, 0, 0, 0])], 200_000), 1.0);
        assert_eq!(window(&[(2, [20, 0, 0, 0])], 300_000), 2.0, "another thread 2");
        assert_eq!(window(&[], 400_000), 0.0);
    }

    #[test]
    fn polls_that_repeat_not_ready_do_not_count() {
        let cost = ProbeCost { entry_ns: 100, call_ns: Some(300), inside_ns: None, step_ns: 1000 };
        let mut budget = Budget { since_ns: 0, ..Budget::new(5.0, cost) };
        for status in [600, 600, 600, 0, 600] {
            budget.see(1, Outcome::Returned { end_ns: 0, status }, false);
        }
        let totals = [(1, Spent { entries: 5, steps: 0, returns: 5, walk_ns: 0 })];
        assert_eq!(budget.close_window(totals.into_iter().collect(), 30_000), 3.0);
    }
}
