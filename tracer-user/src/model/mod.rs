//! A pure fold from events to histograms and ledgers. No I/O, no root.

mod backlog;
mod births;
mod calls;
mod combine;
mod copies;
mod counters;
mod devices;
mod driver_stacks;
mod fold;
mod gpu_timing;
mod graphs;
mod handle_ledger;
mod handles;
mod history;
mod incidents;
mod interval;
mod kernels;
mod latency;
mod ledger;
mod mappings;
mod memory;
mod meta;
mod occupancy;
mod packed;
mod pools;
mod process;
mod recording;
mod region_names;
mod region_sites;
mod regions;
mod residency;
mod rounds;
mod sampled;
mod shed;
mod shutdown;
mod singles;
mod sites;
mod slow;
mod snapshot;
mod stores;
mod tasks;
mod tensors;
mod tree;
mod trend;

use std::collections::BTreeMap;

pub use self::{
    combine::{Filter, FilterError, MergeError},
    copies::{BehindWork, HostMemory, TransferKey, TransferKind, Transfers},
    counters::Counters,
    fold::Fold,
    gpu_timing::{Durations, FIRST_SPANS, GpuKey, GpuSpan, GpuStats, GpuTiming, GpuWork},
    handle_ledger::{HandleSite, HandleStats, ReleasedHandles},
    handles::VirtualMemory,
    history::History,
    incidents::{BadFreeKind, Caller, Incidents, OutOfMemoryEvent, RefusedFree, Repeated},
    interval::{
        CallStats, Function, Gauge, Interval, LaunchKey, Launches, Level, Overhead, Quality, TimeSpent, Traffic,
    },
    kernels::{Gap, GraphWork, KernelFacts, NodeCounts, Nodes, Replays},
    latency::{Latency, SIGNIFICANT_DIGITS},
    memory::{Amount, Churn, Class, Holdings, LedgerKey, Log2Histogram, Site, SiteId, Totals},
    meta::{Combined, Meta, Run, ScanSummary},
    occupancy::{Limit, Occupancy},
    packed::PackedCalls,
    pools::{PoolOrigin, PoolUsage},
    recording::{Delta, FunctionId, Recording, SingleCall, Tables},
    regions::{
        KEPT_SPANS, MAX_REGION_DEPTH, MAX_REGIONS, Mark, OpenCall, OpenRegion, Region, RegionCounts, RegionId,
        RegionKind, RegionTables, Span, TaskKey, TaskStats, Underway, Waited,
    },
    residency::{Parts, Residency},
    shutdown::Shutdown,
    singles::{CallRun, DEFAULT_KEPT_CALLS, MAX_KEPT_CALLS, SingleCalls},
    slow::{DeviceState, SLOW_CALL_NS, STATE_METRICS, SlowCall},
    snapshot::{LiveBlock, Snapshot, Verdict},
    tensors::{AllocatorStats, AllocatorTotals, TensorFailure, TensorHolder},
    trend::Trend,
};
pub use crate::deprecated::model::*;

pub(crate) use self::trend::MIN_AGE_NS;
pub use crate::{
    collect::event::{Children, LateLibrary, Library, Note, Pids, Process},
    probes::ProbeCost,
};

/// Adds what came later. Sums saturate: a failed call can ask for any number of bytes.
pub trait Merge {
    fn absorb(&mut self, later: &Self);
}

impl Merge for u64 {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        *self = self.saturating_add(*later);
    }
}

impl<T: Merge + Clone> Merge for Option<T> {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        match (&mut *self, later) {
            (Some(value), Some(later)) => value.absorb(later),
            (None, _) => self.clone_from(later),
            (_, None) => {}
        }
    }
}

impl<K: Ord + Clone, V: Merge + Clone> Merge for BTreeMap<K, V> {
    fn absorb(&mut self, later: &Self) {
        for (key, later) in later {
            self.entry(key.clone()).and_modify(|value| value.absorb(later)).or_insert_with(|| later.clone());
        }
    }
}

macro_rules! merge_fields {
    ($earlier:ident, $later:ident: $($field:ident),+) => {
        $($earlier.$field.absorb(&$later.$field);)+
    };
}
pub(crate) use merge_fields;

/// An element of a list that grows to have it.
#[inline(always)]
fn place<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
