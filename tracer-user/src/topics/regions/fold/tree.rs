//! Keeps the nodes of the task tree and the regions that they lie in, with their figures for the current interval.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::names::RegionNames;
use crate::{
    model::{
        Function, Interval, MAX_REGIONS, Merge, Region, RegionCounts, RegionId, RegionKind, RegionTables, TaskKey,
        TaskStats,
    },
    probes::api::{Row, RowId},
    target::ProcessId,
};

/// The most nodes of regions and calls, over all processes and thread names.
const MAX_NODES: usize = 100_000;
/// The most pairs of process and thread name. A program may number its threads without end.
const MAX_ROOTS: usize = 10_000;
const OTHER_THREADS: &str = "(other threads)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    /// A step straight from a thread's own node to a region, however deep that lies.
    Region(RegionId),
    Call(RowId),
}

/// Sums squares exactly, in integers, where [`TaskStats`] would divide for every call.
#[derive(Default)]
struct OpenStats {
    stats: TaskStats,
    squares: u128,
}

impl OpenStats {
    #[inline]
    fn add(&mut self, duration_ns: Option<u64>, is_cut: bool) {
        let stats = &mut self.stats;
        stats.count += 1;
        stats.cut += u64::from(is_cut);
        let Some(ns) = duration_ns else { return };
        stats.min_ns = if stats.timed == 0 { ns } else { stats.min_ns.min(ns) };
        stats.max_ns = stats.max_ns.max(ns);
        stats.timed += 1;
        stats.total_ns.absorb(&ns);
        self.squares = self.squares.saturating_add(u128::from(ns).pow(2));
    }

    fn close(self) -> TaskStats {
        let (count, square) = (u128::from(self.stats.timed.max(1)), u128::from(self.stats.total_ns).pow(2));
        let spread = self.squares.saturating_sub(square / count) as f64 - (square % count) as f64 / count as f64;
        TaskStats { spread: spread.max(0.0), ..self.stats }
    }
}

#[derive(Default)]
pub struct Tree {
    nodes: Vec<(TaskKey, OpenStats)>,
    roots: FxHashMap<(ProcessId, Arc<str>), NodeId>,
    steps: FxHashMap<(NodeId, Step), NodeId>,
    changed: Vec<NodeId>,
    names: RegionNames,
    regions: Vec<Region>,
    /// A name is known by its address, which `names` makes unique.
    region_ids: FxHashMap<(Option<RegionId>, usize, RegionKind), RegionId>,
    /// The first region of each name and kind.
    first_ids: FxHashMap<(usize, RegionKind), RegionId>,
    /// The regions that are new or have changed in this interval.
    unsaved: Vec<RegionId>,
}

impl Tree {
    pub fn root(&mut self, process: ProcessId, thread: &str) -> NodeId {
        let mut name = (process, Arc::from(thread));
        if self.roots.len() >= MAX_ROOTS && !self.roots.contains_key(&name) {
            name.1 = OTHER_THREADS.into();
        }
        *self.roots.entry(name).or_insert_with_key(|(_, thread)| {
            let key = TaskKey { process, thread: thread.clone(), region: None, calls: Vec::new() };
            self.nodes.push((key, OpenStats::default()));
            NodeId(self.nodes.len() as u32 - 1)
        })
    }

    pub fn key(&self, node: NodeId) -> &TaskKey {
        &self.nodes[node.0 as usize].0
    }

    /// Returns the region of a pass that begins. `None` if it is new, and there is no room for more.
    pub fn region(
        &mut self,
        parent: Option<RegionId>,
        name: &str,
        kind: RegionKind,
        counts: &mut RegionCounts,
    ) -> Option<RegionId> {
        let (name, is_shared) = match kind {
            RegionKind::Function => (self.names.keep(name), false),
            _ => self.names.choose(name, self.regions.len()),
        };
        counts.renamed += u64::from(is_shared);
        self.place(parent, name, kind, counts)
    }

    /// Returns the region of the same name under another parent.
    pub fn moved(&mut self, id: RegionId, parent: Option<RegionId>, counts: &mut RegionCounts) -> Option<RegionId> {
        let Region { name, kind, .. } = self.regions[usize::from(id.0)].clone();
        self.place(parent, name, kind, counts)
    }

    fn place(
        &mut self,
        parent: Option<RegionId>,
        name: Arc<str>,
        kind: RegionKind,
        counts: &mut RegionCounts,
    ) -> Option<RegionId> {
        let key = (parent, name.as_ptr().addr(), kind);
        if let Some(id) = self.region_ids.get(&key) {
            return Some(*id);
        }
        if self.regions.len() == MAX_REGIONS {
            counts.too_many += 1;
            self.miss_named(&name, kind);
            return None;
        }
        let id = RegionId(self.regions.len() as u16);
        self.region_ids.insert(key, id);
        self.first_ids.entry((key.1, kind)).or_insert(id);
        self.regions.push(Region { parent, name, kind, has_missed_passes: false });
        self.unsaved.push(id);
        Some(id)
    }

    /// Notes that a pass through a region was not counted.
    pub fn miss(&mut self, id: RegionId) {
        if !std::mem::replace(&mut self.regions[usize::from(id.0)].has_missed_passes, true) {
            self.unsaved.push(id);
        }
    }

    /// Notes that a pass was not counted, if any region has its name.
    pub fn miss_named(&mut self, name: &str, kind: RegionKind) {
        if let Some(id) = self.names.get(name).and_then(|name| self.first_ids.get(&(name.as_ptr().addr(), kind))) {
            self.miss(*id);
        }
    }

    pub fn in_region(&mut self, root: NodeId, region: Option<RegionId>) -> Option<NodeId> {
        region.map_or(Some(root), |region| self.step(root, Step::Region(region), |key| key.region = Some(region)))
    }

    #[inline]
    pub fn call(&mut self, parent: NodeId, row: &Row) -> Option<NodeId> {
        self.step(parent, Step::Call(row.id), |key| key.calls.push(Function::of(row)))
    }

    #[inline]
    fn step(&mut self, from: NodeId, step: Step, extend: impl FnOnce(&mut TaskKey)) -> Option<NodeId> {
        self.steps.get(&(from, step)).copied().or_else(|| self.grow(from, step, extend))
    }

    #[cold]
    fn grow(&mut self, from: NodeId, step: Step, extend: impl FnOnce(&mut TaskKey)) -> Option<NodeId> {
        if self.steps.len() == MAX_NODES {
            return None;
        }
        let (id, mut key) = (NodeId(self.nodes.len() as u32), self.key(from).clone());
        extend(&mut key);
        self.nodes.push((key, OpenStats::default()));
        self.steps.insert((from, step), id);
        Some(id)
    }

    /// Counts one call, pass or thread. `is_cut` says that its end was not seen.
    #[inline]
    pub fn add(&mut self, node: NodeId, duration_ns: Option<u64>, is_cut: bool) {
        let open = &mut self.nodes[node.0 as usize].1;
        if open.stats.count == 0 {
            self.changed.push(node);
        }
        open.add(duration_ns, is_cut);
    }

    pub fn close(&mut self, interval: &mut Interval, tables: &mut RegionTables) {
        for node in self.changed.drain(..) {
            let (key, stats) = &mut self.nodes[node.0 as usize];
            interval.tasks.entry(key.clone()).or_default().absorb(&std::mem::take(stats).close());
        }
        tables.paths.extend(self.unsaved.drain(..).map(|id| (id, self.regions[usize::from(id.0)].clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_deviation_of_long_times_is_kept() {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let mut open = OpenStats::default();
        [2, 4, 4, 4, 5, 5, 7, 9].into_iter().for_each(|ns| open.add(Some(HOUR_NS + ns), false));
        open.add(None, false);
        let stats = open.close();
        assert_eq!((stats.count, stats.timed, stats.min_ns, stats.max_ns), (9, 8, HOUR_NS + 2, HOUR_NS + 9));
        assert_eq!((stats.spread, stats.deviation_ns()), (32.0, Some(2)));
    }
}
