//! The tables of steps: their split, their histogram, and the slowest.

use std::cmp::Reverse;

use serde_json::json;

use super::rows::{SlowStep, Steps};
use crate::{
    report::{
        Bucket,
        tables::{column::*, *},
    },
    target::Pid,
    text::{self, duration},
};

/// The histograms of at most this many processes are shown.
const HISTOGRAMS: usize = 2;
const BAR_COLUMNS: u64 = 30;

fn share<'a>(row: &Steps, ns: u64) -> Value<'a> {
    (100.0 * ns as f64 / row.total_ns.max(1) as f64).into()
}

pub static STEPS: Table<Steps> = Table {
    about: About {
        key: "steps",
        title: "Steps",
        caption: "from one to the next, on the host",
        tab: Tab::Tasks,
        summary_rows: 2,
        ..About::DEFAULT
    },
    rows: |report| (&report.steps).into(),
    columns: &[
        (
            code("a step is", NAME).means(
                "An NVTX range or a function of --region that repeats, or else the calls that do. A step lasts until the next \
                 one begins.",
            ),
            |row| match row.source {
                "calls" => format!("calls that repeat (launches: {})", text::count(row.split.launches / row.count.max(1))).into(),
                source => format!("the {source} {}", row.name).into(),
            },
        ),
        (pid(5), |row| row.pid.into()),
        (count("steps", 1).means("How many steps have ended."), |row| row.count.into()),
        (time("p50", 1).main().means("The time that half of the steps stay within."), |row| row.p50_ns.into()),
        (time("p99", 4).means("The time that 99% of the steps stay within."), |row| row.p99_ns.into()),
        (time("max", 6).means("The time of the slowest step."), |row| row.max_ns.into()),
        (
            percent("launching", 3).key("launching_ns").means("The time in launches and other calls, and in pauses of under 3 ms between them."),
            |row| share(row, row.split.launching_ns),
        ),
        (percent("waiting", 2).key("waiting_ns").means("The time in which the host waited for the GPU, or polled it."), |row| {
            share(row, row.split.waiting_ns)
        }),
        (percent("copies", 3).key("copies_ns").means("The time in calls that copy. One that blocks includes its wait."), |row| {
            share(row, row.split.copies_ns)
        }),
        (percent("gaps", 2).key("gaps_ns").means("The time in pauses of 3 ms or more, in which no thread fed the GPU."), |row| {
            share(row, row.split.gaps_ns)
        }),
    ],
    csv: Csv::Members(|row| members(row, json!({"sizes": histogram_text(&row.histogram)}))),
    detail: |detail, row| detail.facts((row.source == "calls").then(|| format!("A step begins with {}.", row.name)), Tone::Plain),
    ..Table::DEFAULT
};

/// A bin of one process's histogram, with the count of its fullest.
type Bin = (Option<Pid>, Bucket, u64);

pub static HISTOGRAM: Table<Bin> = Table {
    about: About {
        key: "step_times",
        title: "Step times",
        short_title: Some("Times"),
        tab: Tab::Tasks,
        ..About::DEFAULT
    },
    rows: |report| {
        let bins = report.steps.iter().take(HISTOGRAMS).flat_map(|row| {
            let most = row.histogram.iter().map(|bin| bin.count).max().unwrap_or(0);
            row.histogram.iter().map(move |bin| (row.pid, *bin, most))
        });
        bins.collect()
    },
    columns: &[
        (
            label("step time", NAME).means("The shortest and the longest step of a bin. Empty bins are left out."),
            |(_, bin, _)| {
                let [min, max] = [bin.min, bin.max].map(duration);
                if min == max { min.into() } else { format!("{min} to {max}").into() }
            },
        ),
        (pid(5), |(pid, ..)| (*pid).into()),
        (count("steps", 1).main().means("How many steps took that long."), |(_, bin, _)| bin.count.into()),
        (status("share", 2).when(|_, medium| medium == Medium::Text).means("The same, as a bar."), |(_, bin, most)| {
            "#".repeat(bin.count.saturating_mul(BAR_COLUMNS).div_ceil(*most.max(&1)) as usize).into()
        }),
    ],
    csv: Csv::None,
    ..Table::DEFAULT
};

pub static SLOWEST: Table<SlowStep> = Table {
    about: About {
        key: "slow_steps",
        title: "Slowest steps",
        short_title: Some("Slow steps"),
        caption: "1.5 times the median or more",
        tab: Tab::Tasks,
        text_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| {
        let mut all: Vec<_> = report.steps.iter().flat_map(|row| row.slowest.iter().cloned()).collect();
        all.sort_by_key(|step| Reverse(step.duration_ns));
        all.into()
    },
    columns: &[
        (
            label("what was different", NAME)
                .long()
                .means("The parts of the step that took longer than in the others on average, and its longest gap."),
            |step| step.difference.as_str().into(),
        ),
        (pid(5), |step| step.pid.into()),
        (time("at", 2), |step| step.start_ns.into()),
        (time("took", 1).main().means("The time of this step."), |step| step.duration_ns.into()),
    ],
    csv: Csv::Members(|step| members(step, json!({"pid": step.pid, "note": step.difference}))),
    identity: Some(|step| identity_of((step.pid, step.start_ns))),
    detail: |detail, step| {
        Detail { title: format!("The step at {}", duration(step.start_ns)), ..detail }.fact(&step.difference)
    },
    ..Table::DEFAULT
};
