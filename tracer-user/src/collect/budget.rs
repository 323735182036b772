//! Enforces `--max-overhead`: estimates what tracing costs each thread, and gives up optional work when one pays too
//! much.

use std::thread::JoinHandle;

use gputrace_ebpf::meter::Spent;
use rustc_hash::FxHashMap;

use super::{
    Notes, Sink,
    event::{Event, Outcome, process::Shed},
    now_ns,
    roster::Roster,
};
use crate::probes::{Optional, ProbeCost};

/// The shortest window over which overhead is measured. In a shorter one, a single burst of calls would exceed the
/// limit.
const MIN_WINDOW_NS: u64 = 400_000_000;

pub struct Budget {
    percent: f64,
    cost: ProbeCost,
    /// The totals of each thread when the window began.
    before: FxHashMap<u32, Spent>,
    /// For each thread, whether it is polling, and the nanoseconds that its repeated polls have cost in this window.
    polls: FxHashMap<u32, (bool, u64)>,
    since_ns: u64,
    /// The thread that detaches the probes that were shed last. Until it is done, they still cost time, so nothing more
    /// is shed.
    detaching: Option<JoinHandle<()>>,
    has_run_out: bool,
}

impl Budget {
    pub fn new(percent: f64, cost: ProbeCost) -> Self {
        let (before, polls) = Default::default();
        Self { percent, cost, before, polls, since_ns: now_ns(), detaching: None, has_run_out: false }
    }

    /// Takes every call that is recorded, to find the polls that do not count.
    pub(super) fn see(&mut self, thread: u32, outcome: Outcome, is_stepped: bool) {
        let (is_polling, waiting_ns) = self.polls.entry(thread).or_default();
        if outcome.repeats_poll(is_polling) {
            *waiting_ns += cost_ns(self.cost, &Spent { entries: 1, steps: is_stepped.into(), returns: 1, walk_ns: 0 });
        }
    }

    /// Sheds the next optional part if the window that has just ended was over the limit.
    pub(super) fn enforce(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        let Roster { tracer, tracees, detacher, .. } = roster;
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
            return sink.note(format!(
                "Tracing cost a thread {overhead_percent:.1}% of its time, more than --max-overhead, with nothing left \
                 to shed. One CUDA layer (--layers) or --entry-only would cost less."
            ));
        };
        tracer.shed(what);
        self.detaching = detacher.detach(tracees.iter_mut().map(|tracee| tracee.shed(what)).collect());
        sink(Event::Shed(Shed { what, at_ns, overhead_percent }));
    }

    /// Ends the window, and returns the percentage of it that the busiest thread spent on probes.
    fn close_window(&mut self, totals: FxHashMap<u32, Spent>, now_ns: u64) -> f64 {
        let since_before = |(thread, total): (&u32, &Spent)| {
            let (total, before) =
                (cost_ns(self.cost, total), self.before.get(thread).map_or(0, |it| cost_ns(self.cost, it)));
            // If the total has shrunk, a new thread has the id of an old one.
            total.checked_sub(before).unwrap_or(total).saturating_sub(self.polls.get(thread).map_or(0, |it| it.1))
        };
        let busiest_ns = totals.iter().map(since_before).max().unwrap_or(0);
        self.before = totals;
        self.polls.clear();
        let window_ns = now_ns - std::mem::replace(&mut self.since_ns, now_ns);
        (100.0 * busiest_ns as f64 / window_ns as f64).min(100.0)
    }
}

fn cost_ns(ProbeCost { entry_ns, call_ns, step_ns, .. }: ProbeCost, spent: &Spent) -> u64 {
    let return_ns = call_ns.map_or(entry_ns, |call_ns| call_ns.saturating_sub(entry_ns));
    spent.entries * entry_ns + spent.steps * step_ns + spent.returns * return_ns + spent.walk_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    const COST: ProbeCost = ProbeCost { entry_ns: 100, call_ns: Some(300), inside_ns: None, step_ns: 1000 };

    #[test]
    fn the_busiest_thread_of_the_window_counts() {
        let mut budget = Budget { since_ns: 0, ..Budget::new(5.0, COST) };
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
        let mut budget = Budget { since_ns: 0, ..Budget::new(5.0, COST) };
        for status in [600, 600, 600, 0, 600] {
            budget.see(1, Outcome::Returned { end_ns: 0, status }, false);
        }
        let totals = [(1, Spent { entries: 5, steps: 0, returns: 5, walk_ns: 0 })];
        assert_eq!(budget.close_window(totals.into_iter().collect(), 30_000), 3.0);
    }
}
