//! The calls of traced functions: totals by function and by stack, and the last single calls.

pub mod slow;

use std::{cmp::Reverse, sync::Arc};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{
    model::{CallStats, Function, Latency, Recording, SIGNIFICANT_DIGITS, merge_fields},
    probes::api::{self, Layer},
    report::{Stack, StackCache, bandwidth_text, joined, known_bytes, knows_own_times, pid, size_text},
    symbols::Cut,
    target::Pid,
    text,
};

/// How many single calls are shown from the end of a run.
const LAST_CALLS: usize = 5;

/// The outermost calls of one function, over all processes.
#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub name: Arc<str>,
    pub layer: Layer,
    pub count: u64,
    /// How many of `count` are missing from the percentiles, the extremes and `error_codes`.
    pub lost: u64,
    pub errors: Option<u64>,
    pub error_codes: Vec<ErrorCode>,
    /// The statuses other than 0 that are no errors: "not ready", and that the driver has shut down.
    pub answers: Vec<ErrorCode>,
    /// The bytes that were asked for, also by calls that failed.
    pub bytes: Option<u64>,
    pub failed_bytes: Option<u64>,
    pub unsized_calls: u64,
    pub total_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    /// The estimated part of `mean_ns` that is the probes' own.
    pub probe_ns: Option<u64>,
    /// The bandwidth of a host copy, without the probes' share of its time. This is `None` if that share is half or
    /// more.
    pub bytes_per_second: Option<f64>,
    pub min_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub p999_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    #[serde(skip)]
    pub latency: Latency,
}

impl Call {
    fn new(function: Function, stats: CallStats, probes_measured: bool) -> Self {
        let if_returned = |value: u64| (stats.returned > 0).then_some(value);
        let bytes = known_bytes(stats.bytes, stats.unsized_calls);
        // Each is the top of its bucket, as it is to whatever reads the exported histograms.
        let [p50_ns, p90_ns, p99_ns, p999_ns, max_ns] = quantiles(&stats.latency, [0.5, 0.9, 0.99, 0.999, 1.0]);
        let [error_codes, answers] = [&stats.error_codes, &stats.answers].map(|counts| {
            let named = |(&code, &count)| ErrorCode { code, name: api::error_name(function.layer, code), count };
            let mut codes: Vec<_> = counts.iter().map(named).collect();
            codes.sort_by_key(|status| Reverse(status.count));
            codes
        });
        Self {
            bytes_per_second: bandwidth(&stats)
                .filter(|_| probes_measured && is_host_copy(function.layer, &function.name)),
            name: function.name,
            layer: function.layer,
            count: stats.count,
            lost: stats.lost,
            errors: if_returned(stats.errors),
            error_codes,
            answers,
            bytes,
            failed_bytes: bytes.and(if_returned(stats.failed_bytes)),
            unsized_calls: stats.unsized_calls,
            total_ns: if_returned(stats.total_ns),
            mean_ns: stats.total_ns.checked_div(stats.returned),
            probe_ns: stats.probe_ns.checked_div(stats.returned).filter(|_| probes_measured),
            min_ns: stats.range_ns.map(|(min, _)| min),
            p50_ns,
            p90_ns,
            p99_ns,
            p999_ns,
            max_ns,
            error_percent: None,
            latency: stats.latency,
        }
    }

    pub fn is_host_copy(&self) -> bool {
        is_host_copy(self.layer, &self.name)
    }

    /// Returns text such as `3 × cudaErrorNotReady (600), which is no error`.
    pub(crate) fn answers_text(&self) -> impl Iterator<Item = String> {
        self.answers.iter().map(|answer| format!("{}, which is no error", answer.text()))
    }

    /// Returns text such as `9.3 GiB/s`; empty unless it is a host copy.
    pub fn bandwidth_text(&self) -> String {
        if self.is_host_copy() { bandwidth_text(self.bytes_per_second) } else { String::new() }
    }

    /// Spells its bytes. The text is empty for a function whose calls have no size.
    pub fn bytes_text(&self) -> String {
        size_text(self.bytes, self.unsized_calls)
    }

    /// Returns `probe_ns` as a share of the mean.
    pub fn probe_percent(&self) -> Option<f64> {
        let mean_ns = self.mean_ns.filter(|ns| *ns > 0)?;
        Some((100.0 * self.probe_ns? as f64 / mean_ns as f64).min(100.0))
    }
}

fn is_host_copy(layer: Layer, name: &str) -> bool {
    layer == Layer::Host && api::row_named(name).is_some_and(|row| row.kind == api::Kind::HostCopy)
}

fn bandwidth(stats: &CallStats) -> Option<f64> {
    let own_ns = stats.total_ns.checked_sub(stats.probe_ns).filter(|ns| *ns > stats.probe_ns)?;
    let sized = stats.count.checked_sub(stats.unsized_calls).filter(|calls| *calls > 0)?;
    // A call that never returned has bytes and no time.
    let timed_bytes = stats.bytes? as f64 * (stats.returned as f64 / sized as f64);
    Some(timed_bytes * 1e9 / own_ns as f64)
}

/// Returns what `latency.histogram().value_at_quantile` gives, without the dense histogram, which a live view would
/// otherwise build for every function twice a second.
fn quantiles<const N: usize>(latency: &Latency, quantiles: [f64; N]) -> [Option<u64>; N] {
    let scale = Histogram::<u8>::new(SIGNIFICANT_DIGITS).expect("three significant digits are within the limit");
    let total = latency.count();
    quantiles.map(|quantile| {
        let rank = ((quantile * total as f64).ceil() as u64).max(1);
        let mut seen = 0u64;
        let (ns, _) = latency.buckets().find(|(_, count)| {
            seen = seen.saturating_add(*count);
            seen >= rank
        })?;
        Some(scale.highest_equivalent(ns))
    })
}

#[derive(Clone, Debug, Serialize)]
pub struct ErrorCode {
    pub code: i32,
    pub name: Option<String>,
    pub count: u64,
}

impl ErrorCode {
    /// Returns text such as `3 × cudaErrorMemoryAllocation (2)`.
    pub fn text(&self) -> String {
        format!("{} × {} ({})", text::count(self.count), self.name.as_deref().unwrap_or("unnamed error"), self.code)
    }
}

pub(crate) fn calls(recording: &Recording) -> Vec<Call> {
    let measured = knows_own_times(recording);
    let functions = recording.total.calls_by_function().into_iter();
    let mut calls: Vec<_> = functions.map(|(function, stats)| Call::new(function, stats, measured)).collect();
    calls.sort_by_key(|call| Reverse((call.total_ns, call.count)));
    calls
}

/// The calls that one stack made to one function.
#[derive(Clone, Debug, Serialize)]
pub struct CallStack {
    pub pid: Option<Pid>,
    pub name: Arc<str>,
    pub layer: Layer,
    pub count: u64,
    pub total_ns: Option<u64>,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

pub(crate) fn call_stacks(recording: &Recording, stacks: &mut StackCache) -> Vec<CallStack> {
    let mut rows = Vec::with_capacity(recording.total.call_stacks.len());
    for ((process, function, stack), spent) in &recording.total.call_stacks {
        let stack = stacks.get(&recording.tables, *stack);
        rows.push(CallStack {
            pid: pid(recording, *process),
            name: function.name.clone(),
            layer: function.layer,
            count: spent.count,
            total_ns: spent.total_ns,
            error_percent: None,
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack,
        });
    }
    rows.sort_by_key(|row| Reverse((row.total_ns, row.count)));
    rows
}

/// Joins the rows whose stacks differ only in addresses. Returns `None` if there are none.
pub(crate) fn call_stacks_by_line(rows: &[CallStack]) -> Option<Vec<CallStack>> {
    let key = |row: &CallStack| Some((row.pid, row.name.clone(), row.layer, row.stack.as_ref()?.lines_hash));
    let mut sums = joined(rows.iter().cloned(), key, |sum, row| {
        merge_fields!(sum, row: count, total_ns; ..);
    });
    sums.sort_by_key(|row| Reverse((row.total_ns, row.count)));
    (sums.len() < rows.len()).then_some(sums)
}

/// The single calls in a capture, nested ones included. Those dropped to bound its size are still in every total.
#[derive(Clone, Debug, Serialize)]
pub struct Events {
    pub kept: u64,
    pub dropped: u64,
    /// The last outermost calls, in the order in which they ended.
    #[serde(skip)]
    pub last: Vec<Event>,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub pid: Option<Pid>,
    pub thread: u32,
    pub function: Option<Function>,
    pub start_ns: u64,
    /// The duration and the status.
    pub returned: Option<(u64, i32)>,
    pub bytes: Option<u64>,
}

impl Events {
    pub(crate) fn new(recording: &Recording) -> Self {
        let outermost = recording.calls.newest().filter(|call| !call.nested);
        let mut last: Vec<_> = (outermost.take(LAST_CALLS))
            .map(|call| Event {
                pid: pid(recording, call.process),
                thread: call.thread,
                function: recording.tables.functions.get(&call.function).cloned(),
                start_ns: call.start_ns,
                returned: call.returned,
                bytes: call.bytes,
            })
            .collect();
        last.reverse();
        Self { kept: recording.calls.kept(), dropped: recording.calls.dropped(), last }
    }
}
