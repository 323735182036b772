//! Each function's latencies in bins on a log scale: over the run, and over time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Block, Page};
use crate::{
    model::{Interval, Latency, Merge},
    report::{Call, HOST_TIME},
};

const BINS_PER_OCTAVE: u32 = 4;
const MAX_FUNCTIONS: usize = 300;
/// The functions with the most time have a heat map.
const MAX_HEAT_MAPS: usize = 20;
const MAX_HEAT_COLUMNS: usize = 90;

#[derive(Serialize)]
pub struct Latencies {
    functions: Vec<Function>,
    per_octave: u32,
    /// Of the heat maps' columns.
    edges: Vec<u64>,
    notes: [&'static str; 1],
}

#[derive(Serialize)]
struct Function {
    name: String,
    /// The bin and its calls, in ascending order.
    bins: Vec<(u32, u64)>,
    marks: Vec<(&'static str, u64)>,
    /// The column, the bin and its calls.
    heat: Vec<(usize, u32, u64)>,
}

impl Page<'_> {
    pub fn latency(&mut self) {
        let width = self.intervals.len().div_ceil(MAX_HEAT_COLUMNS).max(1);
        let stretches = self.intervals.chunk_by(|one, next| one.is_gap() == next.is_gap());
        let columns: Vec<_> = stretches.flat_map(|stretch| stretch.chunks(width)).collect();
        let timed = self.report.calls.iter().filter(|call| call.latency.count() > 0).take(MAX_FUNCTIONS);
        let functions = timed.enumerate().map(|(at, call)| {
            let marks = [("p50", call.p50_ns), ("p90", call.p90_ns), ("p99", call.p99_ns), ("max", call.max_ns)];
            Function {
                name: call.name.to_string(),
                bins: bins([&call.latency]).collect(),
                marks: marks.into_iter().filter_map(|(name, ns)| Some((name, ns?))).collect(),
                heat: if at < MAX_HEAT_MAPS { heat(call, &columns) } else { Vec::new() },
            }
        });
        let functions: Vec<_> = functions.collect();
        let starts = columns.iter().map(|column| column[0].start_ns);
        let edges = starts.chain(self.intervals.last().map(|last| last.end_ns)).collect();
        if !functions.is_empty() {
            self.add(Block::Latency(Latencies { functions, per_octave: BINS_PER_OCTAVE, edges, notes: [HOST_TIME] }));
        }
    }
}

fn heat(call: &Call, columns: &[&[&Interval]]) -> Vec<(usize, u32, u64)> {
    let cells = columns.iter().enumerate().flat_map(|(at, intervals)| {
        let all = intervals.iter().flat_map(|interval| &interval.calls);
        let own = all.filter(|((_, function), _)| function.layer == call.layer && function.name == call.name);
        bins(own.map(|(_, stats)| &stats.latency)).map(move |(bin, calls)| (at, bin, calls))
    });
    cells.collect()
}

fn bins<'a>(latencies: impl IntoIterator<Item = &'a Latency>) -> impl Iterator<Item = (u32, u64)> {
    let mut bins = BTreeMap::<u32, u64>::new();
    for (ns, calls) in latencies.into_iter().flat_map(Latency::buckets) {
        bins.entry(((ns as f64).log2() * f64::from(BINS_PER_OCTAVE)) as u32).or_default().absorb(&calls);
    }
    bins.into_iter()
}
