//! The task tree: threads, the regions and calls on them, and the calls inside those, merged by name.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    model::{Function, Merge, Recording, RegionId, RegionKind, TaskStats},
    probes::api::Layer,
    target::ProcessId,
};

/// The programs follow calls that nest this deep. A capture may claim more.
const MAX_CALL_DEPTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Thread,
    Range,
    Interval,
    Mark,
    Function,
    Call,
}

impl TaskKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Range => "range",
            Self::Interval => "interval",
            Self::Mark => "mark",
            Self::Function => "function",
            Self::Call => "call",
        }
    }
}

impl From<RegionKind> for TaskKind {
    fn from(kind: RegionKind) -> Self {
        match kind {
            RegionKind::Range => Self::Range,
            RegionKind::Interval => Self::Interval,
            RegionKind::Mark => Self::Mark,
            RegionKind::Function => Self::Function,
        }
    }
}

/// The durations of the calls or passes that have ended.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Durations {
    pub min_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub stddev_ns: Option<u64>,
}

impl From<&TaskStats> for Durations {
    fn from(stats: &TaskStats) -> Self {
        let timed = |ns| (stats.timed != 0).then_some(ns);
        Self {
            min_ns: timed(stats.min_ns),
            mean_ns: stats.total_ns.checked_div(stats.timed),
            max_ns: timed(stats.max_ns),
            stddev_ns: stats.deviation_ns(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub name: Arc<str>,
    pub kind: TaskKind,
    /// The layer of the function, if this is a call.
    pub layer: Option<Layer>,
    /// Calls, passes through a region, or threads. Those still open are not in it.
    pub count: u64,
    pub open: u64,
    /// How many of `count` are passes whose end was not seen.
    pub cut: u64,
    /// How many processes have this node.
    pub processes: u64,
    /// The time in it and below it, including what is still open. A thread's is that of its children.
    pub inclusive_ns: Option<u64>,
    /// This is `None` for a thread, and where a child's time is unknown.
    pub exclusive_ns: Option<u64>,
    #[serde(flatten)]
    pub durations: Durations,
    /// `inclusive_ns` against that of all threads.
    pub share_percent: Option<f64>,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    /// Sorted by time, with the most first.
    pub children: Vec<Task>,
}

impl Task {
    /// Returns every node in the order of an outline, each with its depth.
    pub fn outline(roots: &[Self]) -> impl Iterator<Item = (usize, &Self)> {
        let mut pending: Vec<_> = roots.iter().rev().map(|root| (0, root)).collect();
        std::iter::from_fn(move || {
            let (depth, task) = pending.pop()?;
            pending.extend(task.children.iter().rev().map(|child| (depth + 1, child)));
            Some((depth, task))
        })
    }

    /// Returns text such as `thread main` or `cudaMalloc`.
    pub fn label(&self) -> String {
        match self.kind {
            TaskKind::Call => self.name.to_string(),
            kind => format!("{} {}", kind.name(), self.name),
        }
    }

    fn set_share(&mut self, total_ns: u64) {
        self.share_percent = self.inclusive_ns.filter(|_| total_ns != 0).map(|ns| 100.0 * ns as f64 / total_ns as f64);
        self.children.iter_mut().for_each(|child| child.set_share(total_ns));
    }
}

type Name = (TaskKind, Arc<str>, Option<Layer>);

#[derive(Default)]
struct Node {
    stats: TaskStats,
    open: u64,
    open_ns: u64,
    processes: BTreeSet<ProcessId>,
    children: BTreeMap<Name, Node>,
}

impl Node {
    fn descend(
        &mut self,
        recording: &Recording,
        process: ProcessId,
        thread: &Arc<str>,
        region: Option<RegionId>,
        calls: &[Function],
    ) -> &mut Self {
        let regions: Vec<_> = recording.tables.regions.lineage(region).collect();
        let regions = regions.iter().rev().map(|region| (region.kind.into(), region.name.clone(), None));
        let calls = calls.iter().take(MAX_CALL_DEPTH).map(|call| (TaskKind::Call, call.name.clone(), Some(call.layer)));
        let path = [(TaskKind::Thread, thread.clone(), None)].into_iter().chain(regions).chain(calls);
        path.fold(self, |node, name| {
            let child = node.children.entry(name).or_default();
            child.processes.insert(process);
            child
        })
    }

    fn stays_open(&mut self, age_ns: u64) {
        self.open += 1;
        self.open_ns.absorb(&age_ns);
    }

    fn into_task(self, (kind, name, layer): Name) -> Task {
        let children = tasks(self.children);
        let inside_ns = sum(&children);
        let own_ns =
            (self.stats.timed != 0 || self.open != 0).then(|| self.stats.total_ns.saturating_add(self.open_ns));
        let is_all_timed = children.iter().all(|child| child.inclusive_ns.is_some() || child.kind == TaskKind::Mark);
        Task {
            name,
            kind,
            layer,
            count: self.stats.count,
            open: self.open,
            cut: self.stats.cut,
            processes: self.processes.len() as u64,
            inclusive_ns: own_ns.or(inside_ns),
            exclusive_ns: own_ns.filter(|_| is_all_timed).map(|ns| ns.saturating_sub(inside_ns.unwrap_or(0))),
            durations: Durations::from(&self.stats),
            share_percent: None,
            error_percent: None,
            children,
        }
    }
}

fn tasks(nodes: BTreeMap<Name, Node>) -> Vec<Task> {
    let mut tasks: Vec<_> = nodes.into_iter().map(|(name, node)| node.into_task(name)).collect();
    tasks.sort_by_key(|task| Reverse((task.inclusive_ns, task.count)));
    tasks
}

fn sum(tasks: &[Task]) -> Option<u64> {
    tasks.iter().filter_map(|task| task.inclusive_ns).reduce(u64::saturating_add)
}

pub(crate) fn tree(recording: &Recording) -> Vec<Task> {
    let mut root = Node::default();
    for (key, stats) in &recording.total.tasks {
        root.descend(recording, key.process, &key.thread, key.region, &key.calls).stats.absorb(stats);
    }
    for (process, underway) in &recording.tables.regions.underway {
        for open in &underway.regions {
            root.descend(recording, *process, &open.thread_name, Some(open.region), &[]).stays_open(open.age_ns);
        }
        for open in &underway.calls {
            let call = std::slice::from_ref(&open.function);
            root.descend(recording, *process, &open.thread_name, open.region, call).stays_open(open.age_ns);
        }
    }
    // A thread that has only used the heap.
    root.children.retain(|_, thread| !thread.children.is_empty());
    let mut threads = tasks(root.children);
    let total_ns = sum(&threads).unwrap_or(0);
    threads.iter_mut().for_each(|thread| thread.set_share(total_ns));
    threads
}
