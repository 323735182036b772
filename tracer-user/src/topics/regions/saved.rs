//! What a capture keeps of regions, the task tree, waits and marks. A *pass* is one entry into a region, until its end.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Amount, Edit, Function, Merge, Saved, SiteId, Totals,
        edit::{thread, time},
        edit_map, merge_fields, plain, saved, saved_ids,
    },
    symbols::StackId,
    target::ProcessId,
};

/// The most regions that can be open at once on one thread.
pub const MAX_REGION_DEPTH: usize = 48;
/// The most distinct regions in a run. One name under two different parents is two regions.
pub const MAX_REGIONS: usize = 10_000;
/// How many spans are kept from the start of a run, and how many from its end.
pub const KEPT_SPANS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionId(pub u16);

saved_ids! { RegionId: |id, ids| Self(*ids.regions.get(&id.0).unwrap_or(&id.0)); }

/// The role of the region that something happened in. A filter by region drops what happened in none.
pub(crate) fn region(id: &mut (impl Saved + Copy + Into<Option<RegionId>>), edit: &mut Edit) -> bool {
    let Edit::KeepRegions(kept) = edit else { return id.edit(edit) };
    (*id).into().is_some_and(|id| kept.contains(&id.0))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegionKind {
    /// From an NVTX push to its pop.
    Range,
    /// From an NVTX start to its end. It may overlap others, and end on another thread.
    Interval,
    /// An NVTX mark, which takes no time.
    Mark,
    /// A function named by `--region`.
    Function,
}

/// A named region, at one place in the tree of regions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The enclosing region, whose id is always lower.
    pub parent: Option<RegionId>,
    pub name: Arc<str>,
    pub kind: RegionKind,
    /// Some passes of this name, here or elsewhere in the tree, went past a limit and were not counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_missed_passes: bool,
}

saved! { Region { parent, name, kind, has_missed_passes } }

plain!(RegionKind);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegionTables {
    pub paths: BTreeMap<RegionId, Region>,
    /// The part of a site's blocks that was allocated with this region innermost, wherever they were freed.
    pub sites: BTreeMap<(RegionId, SiteId), Totals>,
    /// Single passes, numbered in the order in which they ended. A gap in the numbers stands for spans that were
    /// dropped.
    pub spans: BTreeMap<u64, Span>,
    pub underway: BTreeMap<ProcessId, Underway>,
    /// The user's marks, numbered from 1. An interval ends at each.
    pub marks: BTreeMap<u32, Mark>,
}

saved! { RegionTables { paths, sites as by_region, spans, underway, marks } }

fn by_region(sites: &mut BTreeMap<(RegionId, SiteId), Totals>, edit: &mut Edit) -> bool {
    edit_map(sites, edit, |(id, site), edit| region(id, edit) && site.edit(edit))
}

impl RegionTables {
    pub fn extend(&mut self, later: Self) {
        let Self { paths, sites, spans, underway, marks } = later;
        self.paths.extend(paths);
        self.sites.extend(sites);
        self.spans.extend(spans);
        self.underway.extend(underway);
        self.marks.extend(marks);
        if let excess @ 1.. = self.spans.len().saturating_sub(2 * KEPT_SPANS) {
            let middle: Vec<u64> = self.spans.keys().skip(KEPT_SPANS).take(excess).copied().collect();
            middle.iter().for_each(|number| _ = self.spans.remove(number));
        }
    }

    /// Adds the tables of another capture, whose ids have been remapped.
    pub(crate) fn add_capture(&mut self, Self { paths, sites, spans, underway, marks }: Self) {
        for (id, region) in paths {
            let has_missed_passes = region.has_missed_passes;
            self.paths.entry(id).or_insert(region).has_missed_passes |= has_missed_passes;
        }
        self.sites.extend(sites);
        self.underway.extend(underway);
        // A gap in the numbers stands for spans that were dropped.
        let first = self.spans.keys().next_back().map_or(0, |last| last.saturating_add(1));
        self.spans.extend(spans.into_iter().map(|(number, span)| (number.saturating_add(first), span)));
        for (number, Mark { at_ns, sites }) in marks {
            self.marks.entry(number).or_insert(Mark { at_ns, sites: BTreeMap::new() }).sites.extend(sites);
        }
    }

    pub fn entries(&self) -> usize {
        self.paths.len() + self.sites.len() + self.spans.len() + self.underway.len() + self.marks.len()
    }

    /// Returns a region and those around it, innermost first. It ends even if a corrupt capture has a cycle.
    pub fn lineage(&self, id: Option<RegionId>) -> impl Iterator<Item = &Region> {
        let get = |id: Option<RegionId>| self.paths.get(&id?);
        std::iter::successors(get(id), move |region| get(region.parent)).take(MAX_REGION_DEPTH + 1)
    }
}

/// One pass through a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub process: ProcessId,
    /// The thread on which the pass began.
    pub thread: u32,
    pub region: RegionId,
    pub start_ns: u64,
    pub duration_ns: u64,
}

saved! {
    Span { process, thread as thread, region as region, start_ns as time, duration_ns }
    keep = |span, edit| edit.keeps_span(span.start_ns, span.duration_ns);
}

/// What had begun and not ended when a process was last looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Underway {
    pub calls: Vec<OpenCall>,
    pub regions: Vec<OpenRegion>,
}

saved! { Underway { calls, regions } }

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCall {
    pub thread: u32,
    pub thread_name: Arc<str>,
    pub function: Function,
    pub age_ns: u64,
    /// Its entry was not seen, so `age_ns` counts from the attach.
    pub before_attach: bool,
    /// Whether its thread was running or ready to, and not asleep or stopped.
    pub running: Option<bool>,
    pub stack: Option<StackId>,
    pub region: Option<RegionId>,
}

saved! { OpenCall { thread as thread, thread_name, function, age_ns, before_attach, running, stack, region as region } }

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRegion {
    pub thread: u32,
    pub thread_name: Arc<str>,
    pub region: RegionId,
    pub start_ns: u64,
    pub age_ns: u64,
}

saved! { OpenRegion { thread as thread, thread_name, region as region, start_ns as time, age_ns } }

/// A moment that the user chose.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub at_ns: u64,
    /// What each site held. One that held nothing is left out.
    pub sites: BTreeMap<SiteId, Amount>,
}

// What was live at a mark is not kept by region.
saved! { Mark { at_ns as time, sites } keep = |_, edit| !matches!(edit, Edit::KeepRegions(_)); }

/// A node of the task tree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskKey {
    pub process: ProcessId,
    /// Threads of one name share their nodes.
    pub thread: Arc<str>,
    pub region: Option<RegionId>,
    /// The calls that lead to the node, outermost first. With none, the node is the region, or without that the thread.
    pub calls: Vec<Function>,
}

saved! { TaskKey { process, thread, region as region, calls } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskStats {
    /// Calls, passes through a region, or threads.
    pub count: u64,
    /// The part of `count` that has a duration. The other fields cover these.
    pub timed: u64,
    /// The passes whose end was not seen. Each is taken to end at the last event inside it.
    pub cut: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    /// The sum of the squared differences from the mean.
    pub spread: f64,
}

saved! { TaskStats { count, timed, cut, total_ns, min_ns, max_ns, spread } weight = 16; }

impl TaskStats {
    #[cfg(test)]
    pub fn of(duration_ns: Option<u64>) -> Self {
        let ns = duration_ns.unwrap_or(0);
        Self { count: 1, timed: duration_ns.is_some().into(), total_ns: ns, min_ns: ns, max_ns: ns, ..Self::default() }
    }

    /// Returns the population standard deviation.
    pub fn deviation_ns(&self) -> Option<u64> {
        (self.timed != 0).then(|| (self.spread / self.timed as f64).sqrt().round() as u64)
    }
}

impl Merge for TaskStats {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        if self.timed == 0 {
            (self.min_ns, self.max_ns, self.spread) = (later.min_ns, later.max_ns, later.spread);
        } else if later.timed != 0 {
            // Chan's formula. A sum of squares would lose a small deviation of long times.
            let (ours, theirs) = (self.timed as f64, later.timed as f64);
            let apart = later.total_ns as f64 / theirs - self.total_ns as f64 / ours;
            self.spread += later.spread + apart * apart * ours * theirs / (ours + theirs);
            (self.min_ns, self.max_ns) = (self.min_ns.min(later.min_ns), self.max_ns.max(later.max_ns));
        }
        merge_fields!(self, later: count, timed, cut, total_ns; except min_ns, max_ns, spread);
    }
}

/// Outermost synchronising calls. What is left of their time was on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waited {
    pub count: u64,
    pub total_ns: u64,
    pub asleep_ns: u64,
    /// The time in which the thread was ready to run, but had no CPU.
    pub preempted_ns: u64,
}

saved! { Waited: Merge { count, total_ns, asleep_ns, preempted_ns } weight = 4; }

/// Counts each way in which regions and the task tree can be incomplete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegionCounts {
    /// Pops and ends of no open range.
    pub unmatched: u64,
    /// Ends whose id several open ranges had.
    pub guessed: u64,
    pub too_deep: u64,
    pub too_many: u64,
    /// Passes that count under a name which they share with others, such as `step #`.
    pub renamed: u64,
    /// Beginnings and ends that found no room in the buffer.
    pub lost: u64,
    /// Calls that are in no node of the tree.
    pub unplaced: u64,
    /// Allocations and frees that are missing from their region.
    pub unattributed: u64,
}

saved! { RegionCounts: Merge { unmatched, guessed, too_deep, too_many, renamed, lost, unplaced, unattributed } }

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merged_parts_have_the_deviation_of_the_whole(
            base in prop_oneof![Just(0u64), Just(3_600_000_000_000)],
            parts in prop::collection::vec(prop::collection::vec(0..100_000u64, 1..20), 1..6),
        ) {
            let mut whole = TaskStats::of(None);
            for part in &parts {
                let mut stats = TaskStats::default();
                part.iter().for_each(|ns| stats.absorb(&TaskStats::of(Some(base + ns))));
                whole.absorb(&stats);
            }
            let all = parts.concat();
            let mean = all.iter().sum::<u64>() as f64 / all.len() as f64;
            let deviation = (all.iter().map(|ns| (*ns as f64 - mean).powi(2)).sum::<f64>() / all.len() as f64).sqrt();
            prop_assert!((whole.deviation_ns().unwrap() as f64 - deviation).abs() <= 1.0);
            prop_assert_eq!((whole.count - 1, whole.timed), (all.len() as u64, all.len() as u64));
            prop_assert_eq!(whole.min_ns - base, *all.iter().min().unwrap());
        }
    }

    #[test]
    fn a_lineage_that_loops_still_ends() {
        let region =
            Region { parent: Some(RegionId(0)), name: "a".into(), kind: RegionKind::Range, has_missed_passes: false };
        let tables = RegionTables { paths: [(RegionId(0), region)].into(), ..RegionTables::default() };
        assert_eq!(tables.lineage(Some(RegionId(0))).count(), MAX_REGION_DEPTH + 1);
    }
}
