//! Finds the waits in a thread's calls of `cudaEventQuery` and its kin.
//!
//! A thread waits from a poll that says "not ready" until its next poll returns, if that comes soon and it makes no
//! other CUDA call in between. The scheduler's clocks are not read for a poll, which would cost more than the poll does.

use crate::{
    collect::event::{Call, Outcome},
    model::Waited,
    probes::api::NOT_READY,
};

/// Linux's default timer slack lets a sleep run 50 µs over, so a thread that polls again sooner has not slept.
/// <https://github.com/torvalds/linux/blob/0214f46b3a0383d6e33c297e7706216b6a550e4b/init/init_task.c>
const SHORTEST_SLEEP_NS: u64 = 50_000;
/// A thread that polls less often than this is not waiting but monitoring, as a watchdog does.
const LONGEST_PAUSE_NS: u64 = 20_000_000;

/// A poll that found the work unfinished.
#[derive(Clone, Copy)]
pub(super) struct Unready {
    start_ns: u64,
    end_ns: u64,
    /// It is part of a wait that has been counted.
    is_counted: bool,
}

/// Returns what an outermost poll adds to the waits. `returned_ns` is when the thread's last outermost call began.
pub(super) fn wait_of(call: &Call, unready: &mut Option<Unready>, returned_ns: u64) -> Option<Waited> {
    let Outcome::Returned { end_ns, status } = call.outcome else { return None };
    let pause_ns = |last: &Unready| call.start_ns.saturating_sub(last.end_ns);
    let last = unready.filter(|last| last.start_ns == returned_ns && pause_ns(last) <= LONGEST_PAUSE_NS);
    *unready = (status == NOT_READY).then_some(Unready { start_ns: call.start_ns, end_ns, is_counted: last.is_some() });
    last.map(|last| Waited {
        count: (!last.is_counted).into(),
        total_ns: end_ns.saturating_sub(if last.is_counted { last.end_ns } else { last.start_ns }),
        asleep_ns: Some(pause_ns(&last)).filter(|ns| *ns >= SHORTEST_SLEEP_NS).unwrap_or(0),
        preempted_ns: 0,
    })
}
