//! The steps of each process: their times, their split, and what was different in the slowest.

use std::cmp::Reverse;

use serde::Serialize;

use super::saved::{self, Marker, Split};
use crate::{
    model::{Merge, Recording},
    report::{Bucket, groups, pid, without_parameters},
    target::{Pid, ProcessId},
    text::{self, count, duration},
    topics::gaps::rows::LongGap,
};

const LEAST_STEPS: u64 = 2;
const BINS: u32 = 10;
/// A step is listed as slow if it takes this many times the median.
const SLOW: f64 = 1.5;
/// A part of a step is named if it has this share of the step's extra time.
const NOTABLE_SHARE: f64 = 0.2;
const PARTS: [&str; 4] = ["launching", "waiting for the GPU", "copies", "gaps"];

#[derive(Clone, Debug, Serialize)]
pub struct Steps {
    pub pid: Option<Pid>,
    /// `range`, `function` or `calls`.
    pub source: &'static str,
    /// The range, the function, or the kernel or call with which a step begins.
    pub name: String,
    pub count: u64,
    pub total_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// The sums over all the steps.
    #[serde(flatten)]
    pub split: Split,
    pub histogram: Vec<Bucket>,
    pub slowest: Vec<SlowStep>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SlowStep {
    #[serde(skip)]
    pub pid: Option<Pid>,
    pub start_ns: u64,
    pub duration_ns: u64,
    #[serde(flatten)]
    pub split: Split,
    /// What was different from the mean of the other steps.
    pub difference: String,
}

/// Each process has the row of the marker that covers most of its time. `gaps` are the single ones, longest first.
pub fn steps(recording: &Recording, gaps: &[LongGap]) -> Vec<Steps> {
    let all = recording.total.steps.iter().filter(|(_, steps)| steps.durations.count() >= LEAST_STEPS);
    let processes = groups(all, |((process, _), _)| Some(*process));
    let chosen = processes.into_iter().filter_map(|own| own.into_iter().max_by_key(|(_, it)| it.sum.total_ns()));
    let mut rows: Vec<_> =
        chosen.map(|((process, marker), steps)| row(recording, *process, marker, steps, gaps)).collect();
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

fn row(recording: &Recording, process: ProcessId, marker: &Marker, steps: &saved::Steps, gaps: &[LongGap]) -> Steps {
    let (source, name) = match marker {
        Marker::Range(name) => ("range", &**name),
        Marker::Function(name) => ("function", &**name),
        Marker::Call(name) => ("calls", &**name),
        Marker::Kernel(id) => {
            ("calls", recording.tables.kernels.get(id).map_or("a kernel", |it| without_parameters(it)))
        }
    };
    let (pid, durations) = (pid(recording, process), steps.durations.histogram());
    let p50_ns = durations.value_at_quantile(0.5);
    let slow: Vec<_> = steps.slowest.iter().filter(|it| it.split.total_ns() as f64 >= SLOW * p50_ns as f64).collect();
    let mut of_slow = Split::default();
    slow.iter().for_each(|step| of_slow.absorb(&step.split));
    let others = durations.len().saturating_sub(slow.len() as u64).max(1);
    let usual = |figure: &dyn Fn(&Split) -> u64| figure(&steps.sum).saturating_sub(figure(&of_slow)) / others;
    let slowest = slow.iter().map(|&&saved::Step { start_ns, split }| {
        let (duration_ns, end_ns) = (split.total_ns(), start_ns.saturating_add(split.total_ns()));
        let extra_ns = duration_ns.saturating_sub(usual(&Split::total_ns));
        let is_notable = |ns: u64| ns as f64 >= NOTABLE_SHARE * extra_ns as f64;
        let times = PARTS.iter().enumerate().map(|(at, part)| (part, split.times()[at], usual(&|it| it.times()[at])));
        let times = times.filter(|(_, own, usual)| own > usual && is_notable(own - usual));
        let times = times.map(|(part, own, usual)| format!("{part} {} against {}", duration(own), duration(usual)));
        let counts = [
            ("launches", split.launches, usual(&|it| it.launches)),
            ("allocations", split.allocations, usual(&|it| it.allocations)),
        ];
        let counts = counts.into_iter().filter(|(_, own, usual)| *own > usual.saturating_add(usual / 4));
        let counts = counts.map(|(noun, own, usual)| format!("{noun} {} against {}", count(own), count(usual)));
        let is_inside = |gap: &&LongGap| {
            gap.process == process && (start_ns..end_ns).contains(&gap.start_ns.saturating_add(gap.duration_ns / 2))
        };
        let gap = gaps.iter().find(is_inside).filter(|gap| is_notable(gap.duration_ns)).map(|gap| match &gap.blocker {
            Some(it) if gap.idle.is_none() => format!("it waits for {}, which {}", it.name(pid), it.doing.text()),
            _ => format!("it {}", gap.doing.text()),
        });
        let difference = times.chain(counts).chain(gap).collect::<Vec<_>>().join("; ");
        SlowStep { pid, start_ns, duration_ns, split, difference }
    });
    Steps {
        pid,
        source,
        name: text::elide(name, 60).into(),
        count: durations.len(),
        total_ns: steps.sum.total_ns(),
        p50_ns,
        p99_ns: durations.value_at_quantile(0.99),
        max_ns: durations.max(),
        split: steps.sum,
        histogram: histogram(&steps.durations.buckets().collect::<Vec<_>>()),
        slowest: slowest.collect(),
    }
}

/// Sorts times into bins whose widths grow by one factor. Each bin that has any goes from its least to its greatest.
fn histogram(times: &[(u64, u64)]) -> Vec<Bucket> {
    let log = |ns: u64| (ns.max(1) as f64).ln();
    let [least, most] = [times.first(), times.last()].map(|it| it.map_or(0.0, |(ns, _)| log(*ns)));
    // Times within 2% of each other are not worth telling apart.
    let width = ((most - least) / f64::from(BINS)).max(0.02);
    let bin = |(ns, _): &(u64, u64)| (((log(*ns) - least) / width) as u32).min(BINS - 1);
    let bins = times.chunk_by(|one, next| bin(one) == bin(next)).map(|own| {
        let count = own.iter().map(|(_, count)| *count).fold(0, u64::saturating_add);
        Bucket { min: own[0].0, max: own[own.len() - 1].0, count }
    });
    bins.collect()
}
