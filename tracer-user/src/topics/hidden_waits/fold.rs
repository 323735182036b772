//! Recognises hidden waits among one process's calls, and measures how long the GPU then has nothing to do.

use rustc_hash::FxHashMap;

use super::saved::{WaitKey, WaitTotals};
use crate::{
    collect::event::{Call, ThreadId},
    model::Merge,
    probes::api::Direction,
    symbols::StackId,
};

/// A wait belongs to the copy before it if it begins within this time.
const PAIR_NS: u64 = 1_000_000;

/// Time that a wait may have cost.
pub type Loss = (WaitKey, u64);

#[derive(Default)]
pub struct HiddenWaits {
    pub totals: FxHashMap<WaitKey, WaitTotals>,
    /// The latest call, if it queued a copy between host and device: its thread, direction, own time and end.
    copy: Option<(ThreadId, Direction, u64, u64)>,
    /// The latest hidden wait with its own time and its end, until work is queued again.
    latest: Option<(WaitKey, u64, u64)>,
}

impl HiddenWaits {
    /// Records a call that queues work. Returns what the wait before it has cost, if the host was busy in between.
    #[inline]
    pub fn queued(&mut self, start_ns: u64) -> Option<Loss> {
        self.copy = None;
        let (key, waited_ns, end_ns) = self.latest.take()?;
        Some((key, waited_ns.min(start_ns.saturating_sub(end_ns))))
    }

    /// Records a copy, after [`Self::queued`].
    pub fn copy(&mut self, call: &Call, direction: Direction, [own_ns, end_ns]: [u64; 2], stack: Option<StackId>) {
        match (direction, call.row.queues) {
            (Direction::DtoH, false) => self.waited((call.process, direction, stack), own_ns, end_ns),
            (Direction::DtoH | Direction::HtoD, true) => self.copy = Some((call.thread, direction, own_ns, end_ns)),
            _ => {}
        }
    }

    /// Records a wait for a stream.
    pub fn synchronize(&mut self, call: &Call, [own_ns, end_ns]: [u64; 2], stack: Option<StackId>) {
        let follows = |it: &(ThreadId, Direction, u64, u64)| it.0 == call.thread && call.start_ns < it.3 + PAIR_NS;
        if let Some((_, direction, copy_ns, _)) = self.copy.take().filter(follows) {
            self.waited((call.process, direction, stack), copy_ns + own_ns, end_ns);
        }
    }

    pub fn lose(&mut self, (key, lost_ns): Loss) {
        self.totals.entry(key).or_default().lost_ns += lost_ns;
    }

    fn waited(&mut self, key: WaitKey, ns: u64, end_ns: u64) {
        self.totals.entry(key).or_default().absorb(&WaitTotals { count: 1, total_ns: ns, max_ns: ns, lost_ns: 0 });
        self.latest = Some((key, ns, end_ns));
    }
}
