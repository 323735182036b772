//! Everything that is known of a run. The live view and a saved capture build it from the same deltas.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    CallRun, Edit, Function, FunctionId, GpuSpan, GpuWork, Interval, KernelFacts, LedgerKey, Merge, Meta, RegionTables,
    Saved, SingleCalls, Site, SiteId, Totals, edit::Validator, saved,
};
use crate::{
    collect::event::KernelId,
    probes::api::Space,
    symbols::{Location, LocationId, Stack, StackId},
    target::ProcessId,
    topics::{
        calls::saved::single_calls::Quota, census::saved::Census, communicators::saved::Member,
        gpu_timing::saved::keep_spans, threads::saved::Threads,
    },
};

/// Past this many intervals, or this much weight in them, old ones are merged.
const MAX_INTERVALS: usize = 720;
const MAX_WEIGHT: usize = 2_000_000;
/// The latest intervals, which are merged only if they are too heavy by themselves.
const RECENT_INTERVALS: usize = 240;

/// What changed since the last delta. Each map adds entries or replaces them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    /// The run's description, or `None` if it is unchanged.
    pub meta: Option<Meta>,
    pub tables: Tables,
    pub intervals: Vec<Interval>,
    /// Each run of calls follows the one before, after a gap if it has `dropped_before`.
    pub calls: Vec<CallRun>,
    #[serde(default)]
    pub gpu_spans: Vec<GpuSpan>,
}

impl Delta {
    /// Corrects or drops the values that no run can have produced. Single calls are checked as they are decoded.
    pub(crate) fn validate(&mut self, validator: &mut Validator) {
        let (Self { meta, tables, intervals, gpu_spans, calls: _ }, edit) = (self, &mut Edit::Validate(validator));
        meta.edit(edit);
        tables.edit(edit);
        intervals.edit(edit);
        gpu_spans.edit(edit);
    }
}

/// The keyed parts of a recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tables {
    pub locations: BTreeMap<LocationId, Location>,
    pub stacks: BTreeMap<StackId, Stack>,
    /// The demangled name of each kernel.
    pub kernels: BTreeMap<KernelId, String>,
    #[serde(default)]
    pub kernel_facts: BTreeMap<KernelId, KernelFacts>,
    /// The functions that single calls refer to.
    pub functions: BTreeMap<FunctionId, Function>,
    pub sites: BTreeMap<SiteId, Site>,
    pub ledgers: BTreeMap<LedgerKey, Totals>,
    /// The totals of each memory space over all processes and devices, with the peak of their sum.
    pub spaces: BTreeMap<Space, Totals>,
    #[serde(default)]
    pub regions: RegionTables,
    /// What a dump found of each process's tensors and Python objects.
    #[serde(default)]
    pub(crate) census: BTreeMap<ProcessId, Census>,
    /// What a dump found of each process's threads.
    #[serde(default)]
    pub(crate) threads: BTreeMap<ProcessId, Threads>,
    /// The NCCL communicators that a dump found in each process.
    #[serde(default)]
    pub(crate) communicators: BTreeMap<ProcessId, Vec<Member>>,
}

saved! {
    Tables {
        locations, stacks, kernels, kernel_facts, functions, sites, ledgers, spaces, regions, census, threads,
        communicators
    }
}

impl Tables {
    /// Adds the entries of `later`, or replaces those that have the same key.
    pub(super) fn extend(&mut self, later: Self) {
        let Self {
            locations,
            stacks,
            kernels,
            kernel_facts,
            functions,
            sites,
            ledgers,
            spaces,
            regions,
            census,
            threads,
            communicators,
        } = later;
        self.locations.extend(locations);
        self.stacks.extend(stacks);
        self.kernels.extend(kernels);
        self.kernel_facts.extend(kernel_facts);
        self.functions.extend(functions);
        self.sites.extend(sites);
        self.ledgers.extend(ledgers);
        self.spaces.extend(spaces);
        self.regions.extend(regions);
        self.census.extend(census);
        self.threads.extend(threads);
        self.communicators.extend(communicators);
    }
}

impl GpuWork {
    pub fn label(&self, tables: &Tables) -> String {
        match self {
            Self::Kernel(name, _) => {
                name.and_then(|name| tables.kernels.get(&name)).map_or("(unknown kernel)", String::as_str).into()
            }
            Self::Copy { direction, pageable } => {
                format!("copy {}{}", direction.name(), if *pageable { ", pageable" } else { "" })
            }
            Self::Memset => "memset".into(),
            Self::Migration(direction) => format!("unified memory {}", direction.name()),
            Self::CpuFault => "page faults on the CPU".into(),
            Self::GpuFault => "page faults on the GPU".into(),
        }
    }
}

/// A whole run. Its size is bounded by the number of distinct stacks and kernels, not by the length of the run.
///
/// Anyone can write a capture, so a view must allow for an id that is in no table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub meta: Meta,
    pub tables: Tables,
    /// Each interval begins where the one before ends. Old ones are longer.
    pub intervals: Vec<Arc<Interval>>,
    /// All the intervals merged.
    pub total: Interval,
    /// The run's first and latest spans of GPU work, in the order in which they were reported.
    pub gpu_spans: Vec<GpuSpan>,
    pub calls: SingleCalls,
}

impl Recording {
    pub fn elapsed_ns(&self) -> u64 {
        self.total.end_ns
    }

    pub fn apply(&mut self, delta: Delta) {
        let Delta { meta, tables, intervals, calls, gpu_spans } = delta;
        if let Some(meta) = meta {
            self.meta = meta;
        }
        let has_dump = !tables.threads.is_empty();
        self.tables.extend(tables);
        if has_dump {
            self.tables.threads.retain(|_, dumped| !dumped.threads.is_empty());
            self.tables.communicators.retain(|_, members| !members.is_empty());
        }
        for interval in intervals {
            self.total.absorb(&interval);
            self.intervals.push(Arc::new(interval));
        }
        self.coarsen();
        keep_spans(&mut self.gpu_spans, gpu_spans);
        calls.into_iter().for_each(|run| self.calls.add(run, Quota::of(self.meta.run.keep_calls)));
    }

    /// Remaps or filters everything in the recording.
    pub(super) fn edit(&mut self, mut edit: Edit) {
        let (Self { meta, tables, intervals, total, gpu_spans, calls }, edit) = (self, &mut edit);
        meta.edit(edit);
        tables.edit(edit);
        gpu_spans.edit(edit);
        // Intervals and single calls are shared with other recordings, so they are copied only if they can change.
        if !matches!(edit, Edit::KeepTime(_)) {
            intervals.iter_mut().map(Arc::make_mut).chain([total]).for_each(|interval| _ = interval.edit(edit));
        }
        if !matches!(edit, Edit::KeepDevices(_)) {
            *calls = calls.filter_map(|mut call| call.edit(edit).then_some(call));
        }
    }

    /// Replaces the intervals, and adds up their total anew.
    pub(super) fn set_intervals(&mut self, intervals: Vec<Arc<Interval>>) {
        self.total = Interval { start_ns: intervals.first().map_or(0, |first| first.start_ns), ..Interval::default() };
        intervals.iter().for_each(|interval| self.total.absorb(interval));
        self.intervals = intervals;
    }

    /// Returns the one delta that builds this recording from nothing.
    pub fn to_delta(&self) -> Delta {
        Delta {
            meta: Some(self.meta.clone()),
            tables: self.tables.clone(),
            intervals: self.intervals.iter().map(|interval| Interval::clone(interval)).collect(),
            gpu_spans: self.gpu_spans.clone(),
            calls: self.calls.to_runs(),
        }
    }

    fn coarsen(&mut self) {
        let mut weight: usize = self.intervals.iter().map(|interval| interval.weight()).sum();
        let marks: Vec<u64> = self.tables.regions.marks.values().map(|mark| mark.at_ns).collect();
        while self.intervals.len() > MAX_INTERVALS || (weight > MAX_WEIGHT && self.intervals.len() > 2) {
            let old = (self.intervals.len() - RECENT_INTERVALS.min(self.intervals.len() / 2)).max(2);
            let span = |at: &usize| self.intervals[at + 1].end_ns.saturating_sub(self.intervals[*at].start_ns);
            // The boundary at a mark goes last of all.
            let is_marked = |at: &usize| marks.binary_search(&self.intervals[*at].end_ns).is_ok();
            let at = (0..old - 1).min_by_key(|at| (is_marked(at), span(at))).unwrap_or(0);
            let later = self.intervals.remove(at + 1);
            let earlier = Arc::make_mut(&mut self.intervals[at]);
            weight -= earlier.weight() + later.weight();
            earlier.absorb(&later);
            weight += earlier.weight();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        probes::api::{Direction, Layer},
        target::ProcessId,
    };

    #[test]
    fn copies_and_waits_count_towards_the_bound_on_intervals() {
        let (mut interval, process) = (Interval::default(), ProcessId(0));
        interval.copies.entry((process, Direction::HtoD)).or_default();
        interval
            .waits
            .entry((process, Function { name: "cuCtxSynchronize".into(), layer: Layer::Driver }))
            .or_default();
        assert_eq!(interval.weight(), 8);
    }

    #[test]
    fn a_long_run_keeps_exact_totals_in_few_intervals() {
        let mut recording = Recording::default();
        recording.tables.regions.marks.insert(1, crate::model::Mark { at_ns: 30, sites: BTreeMap::new() });
        for tick in 0..5000 {
            let mut interval = Interval { start_ns: tick * 10, end_ns: (tick + 1) * 10, ..Interval::default() };
            interval.quality.unknown_frees = tick;
            recording.apply(Delta { intervals: vec![interval], ..Delta::default() });
        }
        let intervals = &recording.intervals;
        assert_eq!(intervals.len(), MAX_INTERVALS);
        assert!(intervals.iter().any(|interval| interval.end_ns == 30), "an interval ends at a mark");
        assert!(intervals.windows(2).all(|pair| pair[0].end_ns == pair[1].start_ns));
        assert!(intervals.iter().rev().take(RECENT_INTERVALS).all(|interval| interval.duration_ns() == 10));
        assert_eq!(intervals.iter().map(|interval| interval.quality.unknown_frees).sum::<u64>(), 4999 * 5000 / 2);
        assert_eq!(recording.total.quality.unknown_frees, 4999 * 5000 / 2);
    }
}
