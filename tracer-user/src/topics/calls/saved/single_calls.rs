//! The calls that a recording keeps as raw events: the first ones, and the latest, since a failure comes at the end.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use serde::{Deserialize, Serialize};

use crate::model::{Merge, PackedCalls, SingleCall};

/// Single calls kept unless `--keep-calls` says otherwise.
pub const DEFAULT_KEPT_CALLS: u64 = 20_000;
/// The most single calls that can be kept. They take about a gigabyte.
pub const MAX_KEPT_CALLS: u64 = 100_000_000;
/// Calls are dropped from memory, and shared out among a capture's blocks, this many at a time.
const RUN_CALLS: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallRun {
    pub dropped_before: u64,
    /// The calls, in the order in which they ended.
    pub calls: PackedCalls,
}

impl CallRun {
    /// Splits calls into consecutive runs, the first of which follows `dropped_before` dropped calls.
    pub fn all(mut dropped_before: u64, calls: impl IntoIterator<Item = SingleCall>) -> Vec<Self> {
        let mut calls = calls.into_iter();
        let runs = std::iter::repeat_with(|| Self {
            dropped_before: std::mem::take(&mut dropped_before),
            calls: calls.by_ref().take(RUN_CALLS).collect(),
        });
        runs.take_while(|run| *run != Self::default()).collect()
    }
}

/// How many calls are kept from the start of a run, and from its end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub first: u64,
    pub latest: u64,
}

impl Quota {
    pub fn of(keep_calls: Option<u64>) -> Self {
        let total = keep_calls.unwrap_or(DEFAULT_KEPT_CALLS).min(MAX_KEPT_CALLS);
        Self { first: total / 2, latest: total - total / 2 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SingleCalls {
    first: Sequence,
    dropped: u64,
    latest: Sequence,
}

impl SingleCalls {
    pub fn kept(&self) -> u64 {
        self.first.len + self.latest.len
    }

    /// Returns how many calls were not kept. They are still in every total.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns the kept calls. Those of one process are in the order in which they ended.
    pub fn iter(&self) -> impl Iterator<Item = SingleCall> {
        self.first.iter().chain(self.latest.iter())
    }

    /// Returns the calls from the latest backwards, as far as the dropped ones if there are any.
    pub fn newest(&self) -> impl Iterator<Item = SingleCall> {
        self.latest.backwards().chain(self.first.backwards().take_while(|_| self.dropped == 0))
    }

    /// Returns the time in which the dropped calls ended. It is open at an end that has no call.
    pub fn gap_ns(&self) -> Option<Range<u64>> {
        (self.dropped != 0).then(|| {
            // Merged captures each have a gap, and this spans them all.
            let ends = |call: SingleCall| (call.process, call.end_ns());
            let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
            before.extend(self.first.iter().map(ends));
            after.extend(self.latest.backwards().map(ends));
            before.into_values().min().unwrap_or(0)..after.into_values().max().unwrap_or(u64::MAX)
        })
    }

    /// Changes or removes each call. The count of dropped calls stays, since `change` cannot be asked about them.
    #[must_use]
    pub fn filter_map(&self, mut change: impl FnMut(SingleCall) -> Option<SingleCall>) -> Self {
        let [first, latest] = [&self.first, &self.latest].map(|calls| calls.iter().filter_map(&mut change).collect());
        Self { first, dropped: self.dropped, latest }
    }

    /// Adds the calls of another capture.
    pub fn append(&mut self, other: Self) {
        self.first.append(&other.first);
        self.dropped.absorb(&other.dropped);
        self.latest.append(&other.latest);
    }

    pub(crate) fn add(&mut self, run: CallRun, quota: Quota) {
        if run.dropped_before != 0 {
            self.dropped.absorb(&run.dropped_before.saturating_add(self.latest.len));
            self.latest = Sequence::default();
        }
        let room = if self.dropped == 0 { quota.first.saturating_sub(self.first.len) } else { 0 };
        if room == 0 {
            self.latest.push(run.calls);
        } else if room >= run.calls.len() {
            self.first.push(run.calls);
        } else {
            let mut calls = run.calls.iter();
            self.first.push(calls.by_ref().take(room as usize).collect());
            self.latest.push(calls.collect());
        }
        let excess = self.latest.len.saturating_sub(quota.latest);
        self.latest.drop_oldest(excess);
        self.dropped.absorb(&excess);
    }

    /// Returns the runs that build it from nothing.
    pub(crate) fn to_runs(&self) -> Vec<CallRun> {
        let run = |calls| CallRun { dropped_before: 0, calls };
        let gap = CallRun { dropped_before: self.dropped, calls: PackedCalls::default() };
        self.first.parts().map(run).chain([gap]).chain(self.latest.parts().map(run)).collect()
    }
}

impl PartialEq for SingleCalls {
    fn eq(&self, other: &Self) -> bool {
        (self.first.len, self.dropped) == (other.first.len, other.dropped) && self.iter().eq(other.iter())
    }
}

/// Calls with none missing between them.
#[derive(Clone, Debug, Default)]
struct Sequence {
    parts: VecDeque<PackedCalls>,
    /// Calls at the start of the first part that have been dropped.
    skipped: u64,
    len: u64,
}

impl Sequence {
    fn push(&mut self, calls: PackedCalls) {
        self.len += calls.len();
        self.parts.extend((!calls.is_empty()).then_some(calls));
    }

    fn append(&mut self, other: &Self) {
        other.parts().for_each(|calls| self.push(calls));
    }

    fn drop_oldest(&mut self, count: u64) {
        (self.len, self.skipped) = (self.len - count, self.skipped + count);
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= self.skipped) {
            self.skipped -= part.len();
        }
    }

    fn iter(&self) -> impl Iterator<Item = SingleCall> {
        self.parts.iter().flat_map(PackedCalls::iter).skip(self.skipped as usize)
    }

    fn backwards(&self) -> impl Iterator<Item = SingleCall> {
        let parts = self.parts.iter().rev();
        parts.flat_map(|part| part.iter().collect::<Vec<_>>().into_iter().rev()).take(self.len as usize)
    }

    fn parts(&self) -> impl Iterator<Item = PackedCalls> {
        self.parts.iter().enumerate().map(|(at, part)| match (at, self.skipped) {
            (0, skipped @ 1..) => part.iter().skip(skipped as usize).collect(),
            _ => part.clone(),
        })
    }
}

impl FromIterator<SingleCall> for Sequence {
    fn from_iter<I: IntoIterator<Item = SingleCall>>(calls: I) -> Self {
        let mut sequence = Self::default();
        CallRun::all(0, calls).into_iter().for_each(|run| sequence.push(run.calls));
        sequence
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::FunctionId, target::ProcessId};

    fn call(number: u64) -> SingleCall {
        (ProcessId(0), 1, FunctionId(0), false, number, None, None, None).into()
    }

    fn kept(runs: impl IntoIterator<Item = CallRun>, keep: u64) -> SingleCalls {
        let mut calls = SingleCalls::default();
        runs.into_iter().for_each(|run| calls.add(run, Quota::of(Some(keep))));
        calls
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_first_and_latest_calls_stay_and_the_rest_are_counted(
            ticks in prop::collection::vec((prop_oneof![3 => Just(0u64), 1 => 1..50u64], 0..40u64), 1..8),
            keep in 0..200u64,
        ) {
            let (mut runs, mut made, mut unbroken) = (Vec::new(), 0, None);
            for (dropped_before, count) in ticks {
                unbroken = unbroken.or((dropped_before != 0).then_some(made));
                made += dropped_before + count;
                runs.extend(CallRun::all(dropped_before, (made - count..made).map(call)));
            }
            let calls = kept(runs, keep);
            let first = unbroken.unwrap_or(made).min(keep / 2);
            let resumes = first + calls.dropped();
            prop_assert!(calls.iter().map(|call| call.start_ns).eq((0..first).chain(resumes..made)));
            prop_assert_eq!(calls.kept() + calls.dropped(), made);
            prop_assert!(calls.kept() <= keep && (unbroken.is_some() || calls.kept() == keep.min(made)));
            let adjoining = if calls.dropped() == 0 { 0 } else { resumes };
            prop_assert!(calls.newest().map(|call| call.start_ns).eq((adjoining..made).rev()));
            prop_assert_eq!(&kept(calls.to_runs(), keep), &calls);
        }
    }

    #[test]
    fn the_gap_of_merged_captures_spans_both() {
        let mut calls = kept(CallRun::all(0, (0..100).map(call)), 10);
        assert_eq!(calls.gap_ns(), Some(4..95));
        calls.append(
            calls.filter_map(|call| Some(SingleCall { process: ProcessId(1), start_ns: call.start_ns + 50, ..call })),
        );
        assert_eq!((calls.kept(), calls.dropped(), calls.gap_ns()), (20, 180, Some(4..145)));
    }
}
