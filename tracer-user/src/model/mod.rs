//! A pure fold from events to histograms and ledgers. No I/O, no root.

mod combine;
mod contexts;
mod fold;
mod interval;
mod meta;
mod process;
mod recording;
mod values;

use std::collections::BTreeMap;

pub use self::{
    combine::{Filter, FilterError, MergeError},
    fold::Fold,
    interval::{Interval, Quality},
    meta::{Combined, Meta, Run},
    recording::{Delta, Recording, Tables},
    values::{Level, Log2Histogram},
};
pub(crate) use self::{
    contexts::{Current, Devices},
    process::ProcessState,
};
pub use crate::deprecated::model::*;
pub use crate::topics::{
    calls::saved::{
        CallStats, Caller, Function, FunctionId, Overhead, SingleCall, TimeSpent,
        latency::{Latency, SIGNIFICANT_DIGITS},
        packed::PackedCalls,
        single_calls::{CallRun, DEFAULT_KEPT_CALLS, MAX_KEPT_CALLS, SingleCalls},
    },
    copies::saved::{BehindWork, HostMemory, Traffic, TransferKey, TransferKind, Transfers},
    devices::saved::{DeviceState, Gauge, Parts, Residency, SLOW_CALL_NS, STATE_METRICS, SlowCall},
    failures::saved::{BadFreeKind, Incidents, OutOfMemoryEvent, RefusedFree, Repeated},
    gpu_timing::saved::{Durations, FIRST_SPANS, GpuKey, GpuSpan, GpuStats, GpuTiming, GpuWork},
    handles::saved::{HandleSite, HandleStats, ReleasedHandles},
    kernels::saved::{
        Gap, GraphWork, KernelFacts, LaunchKey, Launches, NodeCounts, Nodes, Replays,
        occupancy::{Limit, Occupancy},
    },
    memory::{
        fold::snapshot::{LiveBlock, Snapshot, Verdict},
        saved::{
            Amount, Churn, Class, LedgerKey, ScanSummary, Shutdown, Site, SiteId, Totals, history::History,
            trend::Trend,
        },
    },
    pools::saved::{Holdings, PoolOrigin, PoolUsage, VirtualMemory},
    processes::saved::Counters,
    regions::saved::{
        KEPT_SPANS, MAX_REGION_DEPTH, MAX_REGIONS, Mark, OpenCall, OpenRegion, Region, RegionCounts, RegionId,
        RegionKind, RegionTables, Span, TaskKey, TaskStats, Underway, Waited,
    },
    tensors::saved::{AllocatorStats, AllocatorTotals, TensorFailure, TensorHolder},
};

pub(crate) use crate::topics::memory::saved::trend::MIN_AGE_NS;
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
pub(crate) fn place<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
