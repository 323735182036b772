//! Threads, regions and calls as they nest, how they wait, and what grew between marks.

use super::{calls::place, memory::origin};
use crate::{
    report::{HOST_TIME, Region, Task, html::page::Page},
    text::{self, bytes},
};

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    let outline: Vec<_> = Task::outline(&report.tree).collect();
    page.table("Task tree", &outline)
        .code("task", |(depth, task)| "  ".repeat(*depth) + &task.label())
        .tree(|(depth, _)| *depth)
        .count("count", |(_, task)| task.count)
        .count("open", |(_, task)| task.open)
        .optional()
        .time("inclusive", |(_, task)| task.inclusive_ns)
        .bar()
        .percent("share", |(_, task)| task.share_percent)
        .time("exclusive", |(_, task)| task.exclusive_ns)
        .time("min", |(_, task)| task.durations.min_ns)
        .time("mean", |(_, task)| task.durations.mean_ns)
        .time("max", |(_, task)| task.durations.max_ns)
        .time("stddev", |(_, task)| task.durations.stddev_ns)
        .showing(60)
        .note(HOST_TIME)
        .add();
    page.table("Regions", &report.regions)
        .code("region", |region| region.name.to_string())
        .text("kind", |region| region.kind.name().into())
        .count("count", |region| region.count)
        .count("open", |region| region.open)
        .optional()
        .time("total", |region| region.total_ns)
        .bar()
        .time("mean", |region| region.durations.mean_ns)
        .time("max", |region| region.durations.max_ns)
        .count("calls", |region| region.calls)
        .time("time in calls", |region| region.calls_ns)
        .bytes("live", |region| {
            region.memory.values().flatten().map(|memory| memory.live_bytes).reduce(u64::saturating_add)
        })
        .bytes("tensors held", |region| region.tensors.map(|tensors| tensors.live_bytes))
        .optional()
        .details(spaces)
        .add();
    page.table("Waits", &report.waits)
        .code("function", |wait| wait.name.to_string())
        .count("calls", |wait| wait.count)
        .time("total", |wait| wait.total_ns)
        .bar()
        .time("on CPU", |wait| wait.cpu_ns)
        .time("preempted", |wait| wait.preempted_ns)
        .time("asleep", |wait| wait.asleep_ns)
        .percent("awake", |wait| wait.awake_percent())
        .note(report.waits.iter().find_map(|wait| wait.caveat()).unwrap_or_default())
        .add();

    let growth =
        report.marks.iter().rev().flat_map(|mark| report.grown_rows(mark).into_iter().map(move |row| (mark, row)));
    let (growth, unlisted): (Vec<_>, _) =
        (growth.collect(), report.marks.iter().map(|mark| mark.unlisted).sum::<u64>());
    origin(page.table("What grew up to each mark", &growth), |(_, row)| &row.origin)
        .id("mark", |(mark, _)| Some(mark.number))
        .time("at", |(mark, _)| mark.at_ns)
        .bytes("grew", |(_, row)| row.bytes)
        .bar()
        .bytes("live", |(_, row)| row.live_bytes)
        .note(if unlisted > 0 {
            format!("Not listed: {} that grew less.", text::counted(unlisted, "site"))
        } else {
            String::new()
        })
        .add();
}

fn spaces(region: &Region) -> Vec<String> {
    let used = region.spaces().filter(|(_, memory)| memory.allocs > 0);
    let lines = used.map(|(space, memory)| {
        let [allocated, freed, live] = [memory.bytes_allocated, memory.bytes_freed, memory.live_bytes].map(bytes);
        format!("{} memory: {allocated} allocated, {freed} freed, {live} still held", space.name())
    });
    lines.collect()
}

pub fn in_flight(page: &mut Page<'_>) {
    let report = page.report;
    page.table("Calls that had not returned", &report.in_flight)
        .code("function", |call| call.name.to_string())
        .code("from", |call| place(call.stack.as_deref()))
        .pid(|call| call.pid)
        .text("thread", |call| format!("{} ({})", call.thread_name, call.thread))
        .figure("age", |call| (call.age_text(), Some(call.age_ns as f64)))
        .unexplained()
        .text("state", |call| call.state_text())
        .maybe("region", |call| call.region.clone())
        .optional()
        .stack(|call| call.stack.as_deref())
        .add();
}
