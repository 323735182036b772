//! The task tree, regions, and what grew between marks.

use super::{
    Detail, Table, Value,
    calls::made_by,
    key_of,
    memory::{origin_key, site},
};
use crate::{
    probes::api::Space,
    report::{Durations, Growth, Region, RegionMemory, Report, Task, TaskKind, or_unknown},
    text::{bytes, count, counted, duration},
    tui::{
        style::{CYAN, DIM, PLAIN},
        view::{Origin, View},
    },
};

/// A node of the tree, without its children.
pub struct TaskRow {
    task: Task,
    depth: usize,
    key: u64,
}

impl TaskRow {
    pub fn all(report: &Report) -> Vec<Self> {
        let mut path = Vec::new();
        let rows = Task::outline(&report.tree).map(|(depth, task)| {
            path.truncate(depth);
            let key = key_of((path.last(), &task.name, task.kind.name()));
            path.push(key);
            Self { task: Task { name: task.name.clone(), children: Vec::new(), ..*task }, depth, key }
        });
        rows.collect()
    }
}

pub static TASKS: Table<TaskRow> = Table {
    caption: "host time; Space folds",
    rows: |view| &view.tasks,
    why_empty: |_| "No call or region.".into(),
    columns: &[
        ("task", 0, |TaskRow { task, .. }| {
            Value::Text(task.label().into(), if task.kind == TaskKind::Call { PLAIN } else { CYAN })
        }),
        ("count", 3, |row| Value::Count(Some(row.task.count))),
        ("open", 5, |row| unless_zero(row.task.open)),
        ("inclusive", 1, |row| Value::Time(row.task.inclusive_ns)),
        ("exclusive", 4, |row| timed(&row.task, row.task.exclusive_ns)),
        ("share", 2, |row| Value::Percent(row.task.share_percent)),
        ("min", 8, |row| timed(&row.task, row.task.durations.min_ns)),
        ("mean", 6, |row| timed(&row.task, row.task.durations.mean_ns)),
        ("max", 7, |row| timed(&row.task, row.task.durations.max_ns)),
        ("deviation", 9, |row| timed(&row.task, row.task.durations.stddev_ns)),
    ],
    main: "inclusive",
    key: |row| row.key,
    depth: Some(|row| row.depth),
    stack: |_| None,
    detail: |TaskRow { task, .. }, view| {
        let [inclusive, exclusive] = [task.inclusive_ns, task.exclusive_ns].map(|ns| or_unknown(ns, duration));
        let detail = Detail::new(task.label())
            .fact(format!("count {}, inclusive {inclusive}, exclusive {exclusive}", count(task.count)))
            .facts((task.kind != TaskKind::Thread).then(|| spread(&task.durations)), PLAIN)
            .facts((task.processes > 1).then(|| format!("Merged over {} processes.", count(task.processes))), DIM);
        match task.kind {
            TaskKind::Thread | TaskKind::Mark => detail,
            TaskKind::Call => {
                let detail = detail.facts(["Stacks are those of this function anywhere in the tree.".into()], DIM);
                made_by(detail, view, |name| name == &*task.name)
            }
            _ => allocated_in(detail, &task.name, view),
        }
    },
};

fn unless_zero<'a>(number: u64) -> Value<'a> {
    if number == 0 { Value::Blank } else { Value::Count(Some(number)) }
}

/// Threads and marks have no passes to time.
fn timed<'a>(task: &Task, ns: Option<u64>) -> Value<'a> {
    if matches!(task.kind, TaskKind::Thread | TaskKind::Mark) { Value::Blank } else { Value::Time(ns) }
}

fn spread(durations: &Durations) -> String {
    let times = [durations.min_ns, durations.mean_ns, durations.max_ns, durations.stddev_ns];
    let [min, mean, max, deviation] = times.map(|ns| or_unknown(ns, duration));
    format!("min {min}, mean {mean}, max {max}, deviation {deviation}")
}

fn allocated_in(detail: Detail, region: &str, view: &View) -> Detail {
    let detail = detail.stacks(
        view.region_holders.get(region).into_iter().flatten().filter(|holder| !view.report.is_segment(&holder.origin)),
        |holder| (holder.origin.stack.as_ref(), holder.origin.pid),
        |holder| format!("Still holds {} of {} memory", bytes(holder.bytes), holder.origin.space.name()),
    );
    detail.or_else("No stack allocated in it.")
}

pub static REGIONS: Table<Region> = Table {
    caption: "bytes still held",
    rows: |view| &view.report.regions,
    why_empty: |_| "No region. They come from NVTX ranges, and from --region FUNCTION.".into(),
    columns: &[
        ("region", 0, |region| Value::text(&*region.name)),
        ("count", 3, |region| Value::Count(Some(region.count))),
        ("open", 7, |region| unless_zero(region.open)),
        ("total", 1, |region| Value::Time(region.total_ns)),
        ("mean", 6, |region| Value::Time(region.durations.mean_ns)),
        ("calls", 5, |region| Value::Count(Some(region.calls))),
        ("device held", 2, |region| held(region, Space::Device)),
        ("tensors held", 2, |region| held(region, Space::Tensor)),
        ("managed held", 4, |region| held(region, Space::Managed)),
        ("pinned held", 4, |region| held(region, Space::Pinned)),
        ("heap held", 4, |region| held(region, Space::Heap)),
        ("mapped held", 8, |region| held(region, Space::Mapped)),
    ],
    main: "total",
    key: |region| key_of((&region.name, region.kind.name())),
    depth: None,
    stack: |_| None,
    detail: |region, view| {
        let spaces = Space::WITH_TENSORS.into_iter().filter_map(|space| {
            let memory = used(region, space)?;
            let [allocated, freed, live] = [memory.bytes_allocated, memory.bytes_freed, memory.live_bytes].map(bytes);
            Some(format!("{} memory: {allocated} allocated, {freed} freed, {live} still held", space.name()))
        });
        let calls = format!("{} in {}", counted(region.calls, "CUDA call"), or_unknown(region.calls_ns, duration));
        let detail = Detail::new(&*region.name).facts(spaces, PLAIN).fact(spread(&region.durations)).fact(calls);
        allocated_in(detail, &region.name, view)
    },
};

fn used(region: &Region, space: Space) -> Option<RegionMemory> {
    region.spaces().find(|(own, memory)| *own == space && memory.allocs > 0).map(|(_, memory)| memory)
}

fn held<'a>(region: &Region, space: Space) -> Value<'a> {
    used(region, space).map_or(Value::Blank, |memory| Value::Bytes(Some(memory.live_bytes)))
}

/// What a site gained from one mark to the next, or from the last to now.
pub struct GrowthRow {
    /// 0 is the start of the run.
    from: u32,
    to: Option<u32>,
    /// Sites that grew less in this stretch, and have no row.
    unlisted: u64,
    growth: Growth,
}

impl GrowthRow {
    /// The latest stretch first.
    pub fn all(report: &Report, since_mark: Vec<Growth>) -> Vec<Self> {
        let last = report.marks.last().map_or(0, |mark| mark.number);
        let since_mark = since_mark.into_iter().filter(|growth| !report.is_segment(&growth.origin));
        let mut rows: Vec<_> = since_mark.map(|growth| Self { from: last, to: None, unlisted: 0, growth }).collect();
        for (at, mark) in report.marks.iter().enumerate().rev() {
            let from = report.marks[..at].last().map_or(0, |before| before.number);
            let (to, unlisted) = (Some(mark.number), mark.unlisted);
            rows.extend(report.grown_rows(mark).into_iter().map(|growth| Self {
                from,
                to,
                unlisted,
                growth: growth.clone(),
            }));
        }
        rows
    }

    fn stretch(&self) -> String {
        match (self.from, self.to) {
            (from, None) => format!("since mark {from}"),
            (0, Some(to)) => format!("before mark {to}"),
            (from, Some(to)) => format!("mark {from} to {to}"),
        }
    }
}

pub static GROWTH: Table<GrowthRow> = Table {
    caption: "between marks",
    rows: |view| &view.growth,
    why_empty: |view| {
        match (view.report.marks.is_empty(), view.origin) {
            (true, Origin::Live) => "Press m to set a mark. The sites that grow from then on appear here.",
            (true, Origin::Saved) => "No mark was set. While tracing, m or SIGUSR1 sets one.",
            (false, _) => "No site has grown.",
        }
        .into()
    },
    columns: &[
        ("marks", 1, |row| Value::Text(row.stretch().into(), if row.to.is_none() { CYAN } else { DIM })),
        ("allocated at", 0, |row| Value::text(row.growth.origin.place_text())),
        ("space", 2, |row| Value::dim(row.growth.origin.space.name())),
        ("pid", 5, |row| Value::id(row.growth.origin.pid.map(|pid| pid.0))),
        ("grew", 1, |row| Value::worded(Some(row.growth.bytes as f64), format!("+{}", bytes(row.growth.bytes)))),
        ("blocks", 3, |row| Value::worded(Some(row.growth.blocks as f64), format!("{:+}", row.growth.blocks))),
        ("live", 4, |row| Value::Bytes(Some(row.growth.live_bytes))),
    ],
    main: "grew",
    key: |row| key_of((row.from, origin_key(&row.growth.origin))),
    depth: None,
    stack: |row| row.growth.origin.stack.as_deref(),
    detail: |row, _| {
        let Growth { bytes: gained, live_bytes, origin, .. } = &row.growth;
        let unlisted =
            (row.unlisted > 0).then(|| format!("Not listed: {} that grew less.", counted(row.unlisted, "site")));
        site(origin, format!("{}: grew by {}, to {}", row.stretch(), bytes(*gained), bytes(*live_bytes)))
            .facts(unlisted, DIM)
    },
};
