//! The slowest single calls, each with the state of the GPUs at that time.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    model::{self, Recording, STATE_METRICS},
    probes::api::Layer,
    report::{Call, Stack, StackCache, metric_label, metric_text, pid},
    samplers::Metric,
    symbols::Cut,
    target::Pid,
    text::duration,
};

const SLOW_CALLS: usize = 10;

/// The most calls of one function that are listed, so that it does not hide the others.
const SLOW_CALLS_PER_FUNCTION: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct SlowCall {
    pub pid: Option<Pid>,
    pub thread: u32,
    pub name: Arc<str>,
    pub layer: Layer,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// The median of all calls of the function, for comparison.
    pub p50_ns: Option<u64>,
    /// The state of each GPU that had a sample near the call.
    pub gpus: Vec<DeviceState>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DeviceState {
    pub index: u32,
    /// How far the sample is from the call. This is 0 if every metric was sampled during the call.
    pub sample_offset_ns: u64,
    pub metrics: BTreeMap<Metric, Option<f64>>,
}

impl DeviceState {
    pub(crate) fn new((index, state): (&u32, &model::DeviceState)) -> Self {
        let value = |metric| state.metrics.get(&metric).copied().filter(|value| value.is_finite());
        let metrics = STATE_METRICS.into_iter().map(|metric| (metric, value(metric))).collect();
        Self { index: *index, sample_offset_ns: state.offset_ns, metrics }
    }

    /// Spells the readings. `event` is what they were sampled for, such as `the call`.
    pub(crate) fn text(&self, event: &str) -> String {
        let reading = |(metric, value): (&Metric, &Option<f64>)| {
            Some(format!("{} {}", metric_label(*metric), metric_text(*metric, (*value)?)))
        };
        let when = match self.sample_offset_ns {
            0 => "during".into(),
            ns => format!("within {} of", duration(ns)),
        };
        let known: Vec<_> = self.metrics.iter().filter_map(reading).collect();
        format!("GPU {}, sampled {when} {event}: {}", self.index, known.join(", "))
    }
}

/// Lists them with the slowest first.
pub(crate) fn slow_calls(recording: &Recording, calls: &[Call], stacks: &mut StackCache) -> Vec<SlowCall> {
    let mut all: Vec<_> = recording.intervals.iter().flat_map(|interval| &interval.slow_calls).collect();
    all.sort_by_key(|(_, call)| Reverse(call.duration_ns));
    let mut taken = BTreeMap::<_, usize>::new();
    let chosen = all.into_iter().filter(|((_, function), _)| {
        let count = taken.entry(function).or_default();
        *count += 1;
        *count <= SLOW_CALLS_PER_FUNCTION
    });
    let rows = chosen.take(SLOW_CALLS).map(|((process, function), call)| {
        let stack = stacks.of(recording, call.stack);
        let row = calls.iter().find(|row| row.name == function.name && row.layer == function.layer);
        SlowCall {
            pid: pid(recording, *process),
            thread: call.thread,
            name: function.name.clone(),
            layer: function.layer,
            start_ns: call.start_ns,
            duration_ns: call.duration_ns,
            p50_ns: row.and_then(|row| row.p50_ns),
            gpus: call.gpus.iter().map(DeviceState::new).collect(),
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack,
        }
    });
    rows.collect()
}
