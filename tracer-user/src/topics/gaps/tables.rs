//! The tables of gaps: their totals, and the longest single ones.

use serde_json::json;

use super::rows::{Blocker, Doing, Gap, Idle, LongGap};
use crate::{
    report::tables::{column::*, *},
    samplers::Metric,
    target::Pid,
    text::duration,
};

/// A row is in the summary if it has this share of the run.
const NOTABLE_PERCENT: f64 = 5.0;
const CAUSE: &str = "Why the thread made no CUDA call: a lock or a queue, the GIL, garbage collection, I/O, sleep, its own \
                     computing, or preemption. It is unknown if the gap was over before gputrace looked.";
const WAITS_FOR: &str = "The thread that ended the wait, and what that one was doing meanwhile; or that the thread was only \
                         idle, which raises no finding.";

fn place_text(doing: &Doing) -> Value<'_> {
    doing.place_text().unwrap_or_else(|| "(anywhere)".into()).into()
}

fn waits_for<'a>(pid: Option<Pid>, idle: Option<Idle>, blocker: Option<&Blocker>) -> Value<'a> {
    match (idle, blocker) {
        (Some(idle), _) => Value::toned(idle.text(), Tone::Dim),
        (None, blocker) => Value::or_blank(blocker.map(|it| format!("{}, which {}", it.name(pid), it.doing.text()))),
    }
}

fn with_stacks(detail: Detail, pid: Option<Pid>, doing: &Doing, blockers: &[Blocker]) -> Detail {
    let caption =
        |it: &Blocker| format!("For {} of that, {} {}:", duration(it.total_ns), it.name(pid), it.doing.text());
    let own = if blockers.is_empty() { String::new() } else { format!("The thread {}:", doing.text()) };
    detail.stack(doing.stack.as_ref(), pid, own).stacks(blockers, |it| (it.doing.stack.as_ref(), Some(it.pid)), caption)
}

pub static GAPS: Table<Gap> = Table {
    about: About {
        key: "gaps",
        title: "Gaps",
        caption: "3 ms or more between a thread's CUDA calls; split by sampling",
        tab: Tab::Tasks,
        why_no_stack: "The gaps were over before gputrace looked at the thread.",
        opened_rows: 2,
        summary_rows: 3,
        ..About::DEFAULT
    },
    rows: |report| Gap::totalled(report.gaps.iter().cloned(), |row| (row.line(), row.idle)).into(),
    columns: &[
        (code("at", NAME).means("The line at which the thread was."), |row| place_text(&row.doing)),
        (pid(5), |row| row.pid.into()),
        (id("thread", 9).means("The thread's id. It is blank for a row of several."), |row| Value::or_blank(row.tid)),
        (label("cause", 1).means(CAUSE), |row| row.doing.cause.name().into()),
        (count("gaps", 3).means("How many gaps had this cause at this line."), |row| row.count.into()),
        (time("total", 1).main().means("The time of those gaps that had this cause at this line."), |row| row.total_ns.into()),
        (time("longest", 4).means("The most of that time in one gap."), |row| row.max_ns.into()),
        (
            time("unfed", 9).key("silent_ns").means(
                "The part of the total in which no thread of the process fed the GPU. Gaps that the GPU is known to have \
                 worked through are left out, but it may have had work in others.",
            ),
            |row| row.silent_ns.into(),
        ),
        (status("waits for", 2).long().means(WAITS_FOR), |row| waits_for(row.pid, row.idle, row.blockers.first())),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.gaps.iter().try_for_each(|row| {
            let note = Cell::new(waits_for(row.pid, row.idle, row.blockers.first()), Unit::Status).text().into_owned();
            sheet.row("gaps", row, json!({"thread": row.tid, "note": note, "stack": stack_text(row.doing.stack.as_deref())}))
        })
    }),
    stack: |row| row.doing.stack.as_ref(),
    identity: Some(|row| identity_of((row.line(), row.idle))),
    detail: |detail, row| with_stacks(detail, row.pid, &row.doing, &row.blockers),
    is_in_summary: |row| row.count > 1 && row.share_percent >= NOTABLE_PERCENT,
    ..Table::DEFAULT
};

fn utilization(gap: &LongGap) -> Option<f64> {
    gap.gpus.iter().filter_map(|gpu| *gpu.metrics.get(&Metric::UtilizationPercent)?).reduce(f64::max)
}

pub static LONGEST: Table<LongGap> = Table {
    about: About {
        key: "longest_gaps",
        title: "Longest gaps",
        short_title: Some("Longest"),
        caption: "with the GPU's state then",
        tab: Tab::Tasks,
        why_no_stack: GAPS.about.why_no_stack,
        ..About::DEFAULT
    },
    rows: |report| (&report.longest_gaps).into(),
    columns: &[
        (code("line", NAME).means("The line at which the thread was."), |gap| place_text(&gap.doing)),
        (pid(5), |gap| gap.pid.into()),
        (time("at", 4), |gap| gap.start_ns.into()),
        (label("cause", 1).means(CAUSE), |gap| gap.doing.cause.name().into()),
        (time("took", 1).main().means("The time of this gap that had this cause."), |gap| gap.duration_ns.into()),
        (percent("utilization", 3).when(|report, _| !report.gpus.is_empty()), |gap| utilization(gap).into()),
        (status("waits for", 2).long().means(WAITS_FOR), |gap| waits_for(gap.pid, gap.idle, gap.blocker.as_ref())),
    ],
    csv: Csv::Members(|gap| members(gap, json!({"thread": gap.tid, "gpus": null, "mean": utilization(gap)}))),
    stack: |gap| gap.doing.stack.as_ref(),
    identity: Some(|gap| identity_of((gap.pid, gap.tid, gap.start_ns))),
    detail: |detail, gap| {
        let states = gap.gpus.iter().map(|gpu| gpu.text("the gap"));
        with_stacks(detail.facts(states, Tone::Plain), gap.pid, &gap.doing, gap.blocker.as_slice())
    },
    ..Table::DEFAULT
};
