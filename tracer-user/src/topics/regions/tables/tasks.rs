//! The task tree: threads, regions and calls as they nest.

use std::io;

use serde_json::json;

use super::totals::{IN_REGION, allocated_in};
use crate::{
    report::{
        Report, Task, TaskKind,
        tables::{column::*, *},
    },
    text,
    topics::calls::tables::made_by,
};

/// A node of the tree, without its children.
#[derive(Clone)]
pub struct TaskRow {
    task: Task,
    depth: usize,
    identity: u64,
}

impl TaskRow {
    fn all(report: &Report) -> Vec<Self> {
        let mut path = Vec::new();
        let rows = Task::outline(&report.tree).map(|(depth, task)| {
            path.truncate(depth);
            let identity = identity_of((path.last(), &task.name, task.kind.name()));
            path.push(identity);
            Self { task: Task { name: task.name.clone(), children: Vec::new(), ..*task }, depth, identity }
        });
        rows.collect()
    }

    /// Threads and marks have no passes to time.
    fn of_passes<'a>(&self, ns: Option<u64>) -> Value<'a> {
        Value::from(ns).only_if(!matches!(self.task.kind, TaskKind::Thread | TaskKind::Mark))
    }
}

pub static TASKS: Table<TaskRow> = Table {
    about: About {
        key: "tree",
        title: "Task tree",
        caption: "host time; threads and processes merged by name",
        tab: Tab::Tasks,
        needs_every_site: true,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |_| "No call or region.".into(),
        text_rows: 100,
        ..About::DEFAULT
    },
    rows: |report| TaskRow::all(report).into(),
    columns: &[
        (code("task", NAME), |TaskRow { task, .. }| {
            Value::toned(task.label(), if task.kind == TaskKind::Call { Tone::Plain } else { Tone::Accent })
        }),
        (count("count", 3), |row| row.task.count.into()),
        (error(), |row| Value::error(row.task.error_percent)),
        (count("open", 5).unless_zero(), |row| row.task.open.into()),
        (time("inclusive", 1).main(), |row| {
            Value::from(row.task.inclusive_ns).only_if(row.task.kind != TaskKind::Mark)
        }),
        (time("exclusive", 4), |row| row.of_passes(row.task.exclusive_ns)),
        (percent("share", 2), |row| Value::from(row.task.share_percent).only_if(row.task.kind != TaskKind::Mark)),
        (time("min", 8).means(IN_REGION), |row| row.of_passes(row.task.durations.min_ns)),
        (time("mean", 6).means(IN_REGION), |row| row.of_passes(row.task.durations.mean_ns)),
        (time("max", 7).means(IN_REGION), |row| row.of_passes(row.task.durations.max_ns)),
        (time("stddev", 9), |row| row.of_passes(row.task.durations.stddev_ns)),
    ],
    csv: Csv::Rows(write_tree),
    depth: Some(|row| row.depth),
    identity: Some(|row| row.identity),
    detail: |detail, TaskRow { task, .. }| {
        let merged = (task.processes > 1).then(|| format!("Merged over {} processes.", text::count(task.processes)));
        detail.facts(merged, Tone::Dim)
    },
    related: |detail, TaskRow { task, .. }, report| match task.kind {
        TaskKind::Thread | TaskKind::Mark => detail,
        TaskKind::Call => made_by(detail, report, |name| name == &*task.name).hedged("Anywhere in the tree: "),
        _ => allocated_in(detail, &task.name, report),
    },
    choose: longest,
    ..Table::DEFAULT
};

/// The nodes with least time go first, and each takes its children with it.
fn longest(all: &[TaskRow], rows: &mut Vec<usize>, most: usize) {
    let mut times: Vec<_> = all.iter().map(|row| row.task.inclusive_ns).collect();
    times.sort_unstable_by(|one, other| other.cmp(one));
    let (least_ns, mut hidden_below) = (times.get(most - 1).copied().flatten(), usize::MAX);
    rows.retain(|row| {
        let TaskRow { task, depth, .. } = &all[*row];
        if *depth <= hidden_below {
            hidden_below = if task.inclusive_ns < least_ns { *depth } else { usize::MAX };
        }
        hidden_below == usize::MAX
    });
    rows.truncate(most);
}

fn write_tree(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    // The number and the name of each node around the one at hand.
    let (rows, mut around) = (TaskRow::all(report), Vec::<(usize, &str)>::new());
    for (node, TaskRow { task, depth, .. }) in rows.iter().enumerate() {
        around.truncate(*depth);
        let parent = around.last().map(|(node, _)| *node);
        around.push((node, &task.name));
        let path = around.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(" > ");
        sheet.row("tree", task, json!({"node": node, "parent": parent, "depth": depth, "path": path}))?;
    }
    Ok(())
}
