//! A row for each name of a region, such as an NVTX range, with the calls and the memory inside it.

pub mod marks;
pub mod tree;
pub mod waits;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    model::{Amount, MAX_REGION_DEPTH, MAX_REGIONS, Merge, Recording, RegionId, SiteId, TaskStats, Totals},
    probes::api::Space,
    report::{Durations, Holder, Memory, StackCache, TaskKind, counter_notes},
    text::count,
    topics::memory::rows::origin::join_holders,
};

/// All passes through the regions of one name, with the regions inside them. A pass inside another of the same name
/// adds to `count`, and not again to the time.
#[derive(Clone, Debug, Serialize)]
pub struct Region {
    pub name: Arc<str>,
    pub kind: TaskKind,
    /// Passes that have ended.
    pub count: u64,
    /// Whether some passes went past a limit and were not counted, so its figures are lower bounds.
    pub partial: bool,
    pub open: u64,
    /// How many of `count` are passes whose end was not seen.
    pub cut: u64,
    /// The time in all passes, including the open ones so far. This is `None` for a mark.
    pub total_ns: Option<u64>,
    #[serde(flatten)]
    pub durations: Durations,
    /// Outermost CUDA calls, and their time.
    pub calls: u64,
    pub calls_ns: Option<u64>,
    /// This is `None` for a space that was not traced.
    pub memory: BTreeMap<Space, Option<RegionMemory>>,
    /// Its tensors, which lie inside device memory. This is `None` if no allocator has reported any.
    pub tensors: Option<RegionMemory>,
}

/// The totals of the blocks that were allocated in a region, wherever they were freed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RegionMemory {
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub released_bytes: u64,
    pub live_bytes: u64,
}

impl Region {
    /// Returns its memory in each space that was traced, tensors included.
    pub fn spaces(&self) -> impl Iterator<Item = (Space, RegionMemory)> {
        let all = self.memory.iter().map(|(space, memory)| (*space, *memory)).chain([(Space::Tensor, self.tensors)]);
        all.filter_map(|(space, memory)| Some((space, memory?)))
    }
}

impl RegionMemory {
    fn add(&mut self, totals: &Totals) {
        self.allocs.absorb(&totals.allocated.blocks);
        self.frees.absorb(&totals.freed.blocks);
        self.bytes_allocated.absorb(&totals.allocated.bytes);
        self.bytes_freed.absorb(&totals.freed.bytes);
        self.released_bytes.absorb(&totals.released.bytes);
        self.live_bytes.absorb(&totals.live().bytes);
    }
}

#[derive(Default)]
struct Sums {
    passes: TaskStats,
    open: u64,
    total_ns: Option<u64>,
    calls: TaskStats,
    memory: BTreeMap<Space, RegionMemory>,
}

type Name<'a> = (&'a Arc<str>, TaskKind);

/// Returns the distinct names of a region and those around it, its own first, and whether its own comes again.
fn names(recording: &Recording, region: Option<RegionId>) -> (Vec<Name<'_>>, bool) {
    let (mut names, mut is_inside_itself) = (Vec::new(), false);
    for region in recording.tables.regions.lineage(region) {
        let name = (&region.name, region.kind.into());
        match names.iter().position(|other| *other == name) {
            Some(at) => is_inside_itself |= at == 0,
            None => names.push(name),
        }
    }
    (names, is_inside_itself)
}

/// Returns the names of which passes were left out.
fn partial(recording: &Recording) -> BTreeSet<Name<'_>> {
    let regions = recording.tables.regions.paths.values().filter(|region| region.has_missed_passes);
    regions.map(|region| (&region.name, region.kind.into())).collect()
}

pub(crate) fn regions(recording: &Recording) -> Vec<Region> {
    let tables = &recording.tables;
    let mut sums = BTreeMap::<Name, Sums>::new();
    for (key, stats) in recording.total.tasks.iter().filter(|(key, _)| key.calls.len() <= 1) {
        let (names, is_inside_itself) = names(recording, key.region);
        if !key.calls.is_empty() {
            names.into_iter().for_each(|name| sums.entry(name).or_default().calls.absorb(stats));
        } else if let Some(name) = names.first() {
            let sums = sums.entry(*name).or_default();
            sums.passes.absorb(stats);
            sums.total_ns.absorb(&(stats.timed != 0 && !is_inside_itself).then_some(stats.total_ns));
        }
    }
    for open in tables.regions.underway.values().flat_map(|underway| &underway.regions) {
        let (names, is_inside_itself) = names(recording, Some(open.region));
        if let Some(name) = names.first() {
            let sums = sums.entry(*name).or_default();
            sums.open += 1;
            sums.total_ns.absorb(&(!is_inside_itself).then_some(open.age_ns));
        }
    }
    for ((region, site), totals) in &tables.regions.sites {
        let Some(site) = tables.sites.get(site) else { continue };
        for name in names(recording, Some(*region)).0 {
            sums.entry(name).or_default().memory.entry(site.ledger.space).or_default().add(totals);
        }
    }
    let (memory, partial) = (Memory::new(recording), partial(recording));
    let row = |((name, kind), sums): (Name, Sums)| Region {
        name: name.clone(),
        kind,
        count: sums.passes.count,
        partial: partial.contains(&(name, kind)),
        open: sums.open,
        cut: sums.passes.cut,
        total_ns: sums.total_ns,
        durations: Durations::from(&sums.passes),
        calls: sums.calls.count,
        calls_ns: (sums.calls.timed != 0 || sums.calls.count == 0).then_some(sums.calls.total_ns),
        memory: (memory.spaces())
            .map(|(space, usage)| (space, usage.map(|_| sums.memory.get(&space).copied().unwrap_or_default())))
            .collect(),
        tensors: (!recording.total.allocators.is_empty())
            .then(|| sums.memory.get(&Space::Tensor).copied().unwrap_or_default()),
    };
    let mut rows: Vec<_> = sums.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse((row.total_ns, row.count)));
    rows
}

/// Returns the notes on how regions and the task tree fall short.
pub(crate) fn notes(recording: &Recording) -> Vec<String> {
    let counts = &recording.total.region_counts;
    let cut = recording.total.tasks.values().fold(0u64, |sum, stats| sum.saturating_add(stats.cut));
    let too_deep =
        format!("lay too deep (at most {MAX_REGION_DEPTH} are open on a thread), and counted as the region around.");
    let too_many = format!("came after {} distinct ones, and counted as the region around.", count(MAX_REGIONS as u64));
    let mut notes = counter_notes([
        (counts.unmatched, "NVTX pop", "or end matched no open range, as when the range began before the attach."),
        (
            counts.guessed,
            "NVTX end",
            "could have been of several open ranges, and went to the latest. Without a tool, NVTX gives every range the \
             id 0; `run --nvtx` gives each its own.",
        ),
        (counts.too_deep, "region", &too_deep),
        (counts.too_many, "region", &too_many),
        (
            counts.renamed,
            "region",
            "had one of too many different names, and counted under the name with # for its numbers, or under \
             (other names). The regions inside are counted in full.",
        ),
        (
            counts.lost,
            "region event",
            "found no room in the buffer. Around that time, calls and blocks may be under the wrong region.",
        ),
        (
            counts.unattributed,
            "allocation",
            "or free went to no region: the run has too many pairs of region and site.",
        ),
        (counts.unplaced, "call", "could not be placed in the task tree."),
        (
            cut,
            "region",
            "ended unseen: by an exception, a tail call, a lost event or the end of the thread. Such a region \
             is timed up to the last thing seen inside it.",
        ),
    ]);
    notes.extend(partial_note(recording));
    notes
}

fn partial_note(recording: &Recording) -> Option<String> {
    const NAMED: usize = 5;
    let partial = partial(recording);
    let named: Vec<_> = partial.iter().take(NAMED).map(|(name, _)| format!("{name:?}")).collect();
    let more = (partial.len() > NAMED).then(|| format!(" and {} more", count((partial.len() - NAMED) as u64)));
    let more = more.unwrap_or_default();
    (!named.is_empty())
        .then(|| format!("Passes were left out of {}{more}, whose figures are lower bounds.", named.join(", ")))
}

/// Returns, for the name of each region, the sites that allocated in it or in one inside it. What still holds most
/// comes first.
pub fn holders_by_region(recording: &Recording, stacks: &mut StackCache) -> BTreeMap<Arc<str>, Vec<Holder>> {
    let (regions, mut held) = (&recording.tables.regions, BTreeMap::<Arc<str>, BTreeMap<SiteId, Amount>>::new());
    for ((region, site), totals) in &regions.sites {
        let mut names: Vec<_> = regions.lineage(Some(*region)).map(|region| &region.name).collect();
        // A region that is inside itself holds its bytes once.
        names.sort();
        names.dedup();
        for name in names {
            held.entry(name.clone()).or_default().entry(*site).or_default().absorb(&totals.live());
        }
    }
    let holders = held.into_iter().map(|(name, sites)| {
        let mut holders: Vec<_> = sites.into_iter().filter_map(|site| Holder::new(recording, stacks, site)).collect();
        holders.sort_by_cached_key(|holder| Reverse(holder.bytes));
        (name, join_holders(holders))
    });
    holders.collect()
}
