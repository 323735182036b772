//! Finds the slowest call of each function, and the state of the GPUs while it ran.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::{
    collect::event::Call,
    model::{Function, Interval, Merge, STATE_METRICS, SlowCall, collections::push_bounded},
    probes::api::{Row, RowId},
    samplers::{GpuSample, Metric},
    target::ProcessId,
};

/// The samples kept of each metric. For a call that outlasts them, they cover its end.
const MAX_SAMPLES: usize = 600;
/// A sample further from a call than this says nothing about it.
const MAX_OFFSET_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct SlowCalls {
    /// The slowest calls of the current interval, with times on the events' clock.
    slowest: FxHashMap<(ProcessId, RowId), (&'static Row, SlowCall)>,
    samples: BTreeMap<(u32, Metric), VecDeque<(u64, f64)>>,
}

impl SlowCalls {
    #[cold]
    pub fn call(&mut self, call: &Call, duration_ns: u64) {
        let (thread, start_ns, stack) = (call.thread.0, call.start_ns, call.stack);
        let slow = SlowCall { thread, start_ns, duration_ns, stack, gpus: BTreeMap::new() };
        let known = self.slowest.entry((call.process, call.row.id)).or_insert((call.row, slow.clone()));
        known.1.absorb(&slow);
    }

    pub fn sample(&mut self, sample: &GpuSample) {
        for (metric, value) in sample.values.iter().filter(|(metric, _)| STATE_METRICS.contains(metric)) {
            let samples = self.samples.entry((sample.gpu, *metric)).or_default();
            push_bounded(samples, MAX_SAMPLES, (sample.time_ns, *value));
        }
    }

    /// Notes the state of `gpus`, or else of all, during something whose time is on the events' clock.
    pub fn add_state(&self, call: &mut SlowCall, gpus: Option<&BTreeSet<u32>>) {
        for ((gpu, metric), samples) in
            self.samples.iter().filter(|((gpu, _), _)| gpus.is_none_or(|it| it.contains(gpu)))
        {
            let Some((value, offset_ns)) = during(samples, call.start_ns, call.duration_ns) else { continue };
            let state = call.gpus.entry(*gpu).or_default();
            state.metrics.insert(*metric, value);
            state.offset_ns = state.offset_ns.max(offset_ns);
        }
    }

    pub fn close<'a>(
        &mut self,
        origin_ns: u64,
        gpus_of: impl Fn(ProcessId) -> Option<&'a BTreeSet<u32>>,
        interval: &mut Interval,
    ) {
        for ((process, _), (row, mut call)) in std::mem::take(&mut self.slowest) {
            self.add_state(&mut call, gpus_of(process));
            call.start_ns = call.start_ns.saturating_sub(origin_ns);
            interval.slow_calls.absorb(&[((process, Function::of(row)), call)].into());
        }
    }
}

/// Returns the metric's value, and how far from the call it was sampled.
fn during(samples: &VecDeque<(u64, f64)>, start_ns: u64, duration_ns: u64) -> Option<(f64, u64)> {
    let end_ns = start_ns.saturating_add(duration_ns);
    let first = samples.partition_point(|(time, _)| *time < start_ns);
    let after = samples.partition_point(|(time, _)| *time <= end_ns);
    if first < after {
        return Some((samples.range(first..after).map(|(_, value)| value).sum::<f64>() / (after - first) as f64, 0));
    }
    let neighbours = [first.checked_sub(1), Some(after)].into_iter().filter_map(|at| samples.get(at?));
    let offsets =
        neighbours.map(|(time, value)| (*value, start_ns.saturating_sub(*time).max(time.saturating_sub(end_ns))));
    offsets.min_by_key(|(_, offset_ns)| *offset_ns).filter(|(_, offset_ns)| *offset_ns <= MAX_OFFSET_NS)
}
