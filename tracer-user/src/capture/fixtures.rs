//! Small runs for tests.

use crate::{
    model::{CallRun, CallStats, Delta, Function, FunctionId, Interval, Meta, Recording},
    probes::api::Layer,
    symbols::{Location, LocationId},
    target::ProcessId,
};

/// Returns a finished run with a delta for each second, in which `cudaMalloc` has the given latencies.
pub fn run(ticks: &[Vec<u64>]) -> Vec<Delta> {
    let mut deltas: Vec<Delta> = (0..).zip(ticks).map(|(second, ns)| tick(second, "cudaMalloc", ns)).collect();
    let mut meta = Meta::default();
    meta.run.ending = Some("the target exited".into());
    deltas.last_mut().unwrap().meta = Some(meta);
    deltas
}

pub fn tick(second: u32, name: &str, latencies: &[u64]) -> Delta {
    let start_ns = u64::from(second) * 1_000_000_000;
    let mut interval = Interval { start_ns, end_ns: start_ns + 1_000_000_000, ..Interval::default() };
    let count = latencies.len() as u64;
    let latency = latencies.iter().map(|ns| (*ns, 1)).collect();
    interval.calls.insert(
        (ProcessId(0), Function { name: name.into(), layer: Layer::Runtime }),
        CallStats { count, returned: count, latency, ..CallStats::default() },
    );
    let call = |ns: &u64| (ProcessId(0), 1, FunctionId(0), false, start_ns, Some((*ns, 0)), None, None).into();
    let calls = CallRun { dropped_before: 0, calls: latencies.iter().map(call).collect() };
    let mut delta = Delta { intervals: vec![interval], calls: vec![calls], ..Delta::default() };
    delta.tables.locations.insert(LocationId(second), Location { offset: start_ns, ..Location::default() });
    delta
}

pub fn recording(deltas: &[Delta]) -> Recording {
    let mut recording = Recording::default();
    deltas.iter().for_each(|delta| recording.apply(delta.clone()));
    recording
}
