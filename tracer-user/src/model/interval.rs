//! What happened in one stretch of time. Intervals merge without loss, so the whole run is one too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AllocatorStats, CallStats, Counters, Function, Gauge, GpuTiming, GraphWork, HandleSite, HandleStats, Holdings,
    Incidents, LaunchKey, Launches, Level, Merge, Overhead, RegionCounts, Residency, SlowCall, TaskKey, TaskStats,
    TimeSpent, Traffic, TransferKey, Transfers, Waited, merge_fields,
};
use crate::{
    probes::api::{Direction, Space},
    samplers::Metric,
    symbols::{Cut, StackId},
    target::ProcessId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    /// Outermost calls only.
    pub calls: BTreeMap<(ProcessId, Function), CallStats>,
    /// Calls by the stack that made them. Allocations have their sites instead.
    pub call_stacks: BTreeMap<(ProcessId, Function, StackId), TimeSpent>,
    pub copies: BTreeMap<(ProcessId, Direction), Traffic>,
    /// The copies that did not fail, in more detail.
    #[serde(default)]
    pub transfers: BTreeMap<TransferKey, Transfers>,
    #[serde(default)]
    pub holdings: BTreeMap<ProcessId, Holdings>,
    #[serde(default)]
    pub incidents: Incidents,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub handles: BTreeMap<HandleSite, HandleStats>,
    pub launches: BTreeMap<LaunchKey, Launches>,
    #[serde(default)]
    pub graphs: BTreeMap<ProcessId, GraphWork>,
    /// Live bytes over all processes. A space that has had no allocation yet is left out.
    pub memory: BTreeMap<Space, Level>,
    /// PyTorch's allocators, by CUDA ordinal, from their first report until their process exits.
    #[serde(default)]
    pub allocators: BTreeMap<(ProcessId, u32), AllocatorStats>,
    /// By [`Gpu::index`](crate::samplers::Gpu::index).
    pub gpus: BTreeMap<(u32, Metric), Gauge>,
    #[serde(default)]
    pub gpu_timing: GpuTiming,
    #[serde(default)]
    pub tasks: BTreeMap<TaskKey, TaskStats>,
    #[serde(default)]
    pub waits: BTreeMap<(ProcessId, Function), Waited>,
    #[serde(default)]
    pub region_counts: RegionCounts,
    #[serde(default)]
    pub residency: BTreeMap<ProcessId, Residency>,
    /// The slowest call of each function, if it was slow at all.
    #[serde(default)]
    pub slow_calls: BTreeMap<(ProcessId, Function), SlowCall>,
    #[serde(default)]
    pub counters: BTreeMap<ProcessId, Counters>,
    /// The machine's one-minute load average, in hundredths.
    #[serde(default)]
    pub load: Option<Level>,
    /// In a merge of several machines' captures, which has no `load`: that of each, by its host name.
    #[serde(skip)]
    pub machine_loads: BTreeMap<String, Level>,
    /// In a merged recording, the time in it that no capture covers. A gap is an interval of its own.
    #[serde(skip)]
    pub untraced_ns: u64,
    pub quality: Quality,
    pub overhead: Overhead,
}

impl Interval {
    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    /// The time that rates and shares are of.
    pub(crate) fn traced_ns(&self) -> u64 {
        self.duration_ns().saturating_sub(self.untraced_ns)
    }

    /// Whether it lies between merged captures, so that nothing is known of it.
    pub(crate) fn is_gap(&self) -> bool {
        self.untraced_ns != 0 && self.traced_ns() == 0
    }

    /// The load average of the machine that has this host name.
    pub(crate) fn load_on(&self, hostname: Option<&str>) -> Option<Level> {
        self.load.or_else(|| self.machine_loads.get(hostname?).copied())
    }

    /// Calls by function, over all processes.
    pub fn calls_by_function(&self) -> BTreeMap<Function, CallStats> {
        let mut functions = BTreeMap::<Function, CallStats>::new();
        for ((_, function), stats) in &self.calls {
            functions.entry(function.clone()).or_default().absorb(stats);
        }
        functions
    }

    /// Roughly how many numbers it holds.
    pub(super) fn weight(&self) -> usize {
        let buckets: usize = self.calls.values().map(|stats| 8 + stats.latency.buckets().len()).sum();
        let buckets = buckets + 16 * self.tasks.len();
        let buckets = buckets + 24 * self.gpu_timing.work.len();
        let buckets = buckets + self.transfers.values().map(|sum| 8 + sum.sizes.0.len()).sum::<usize>();
        let buckets = buckets + self.holdings.values().map(|held| 8 + 10 * held.pools.len()).sum::<usize>();
        let buckets = buckets + 32 * (self.incidents.out_of_memory.len() + self.incidents.bad_frees.len());
        let buckets = buckets + self.graphs.values().map(|work| 10 * work.replays.len()).sum::<usize>();
        let buckets = buckets + self.slow_calls.values().map(|call| 8 + 20 * call.gpus.len()).sum::<usize>();
        let failures = self.incidents.tensor_failures.values().map(|failed| 16 + 5 * failed.last.holders.len());
        let buckets = buckets + 16 * self.allocators.len() + failures.sum::<usize>();
        let buckets = buckets + 20 * self.handles.len() + 8 * self.incidents.failed_calls.len();
        let buckets = buckets + 32 * self.residency.len() + 80 * self.counters.len();
        buckets + 4 * (self.call_stacks.len() + self.launches.len() + self.gpus.len())
    }
}

impl Merge for Interval {
    fn absorb(&mut self, later: &Self) {
        self.end_ns = self.end_ns.max(later.end_ns);
        merge_fields!(self, later: tasks, waits, region_counts);
        self.graphs.absorb(&later.graphs);
        self.gpu_timing.absorb(&later.gpu_timing);
        merge_fields!(self, later: transfers, holdings, incidents, allocators, handles);
        merge_fields!(self, later: residency, slow_calls, counters, load, machine_loads, untraced_ns);
        merge_fields!(self, later: calls, call_stacks, copies, launches, memory, gpus, quality, overhead);
    }
}

/// A counter for each way in which the numbers can fall short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quality {
    /// Calls that found no room in the buffer, nested ones included.
    pub lost_events: u64,
    /// Frees of blocks that are in no ledger, as when they were allocated before the attach.
    pub unknown_frees: u64,
    /// Blocks whose address was handed out again with no free seen. They are counted as freed.
    pub missed_frees: u64,
    /// Calls that never returned.
    pub abandoned_calls: u64,
    /// Allocations that succeeded and are in no ledger, because their address could not be read.
    pub unreadable_allocs: u64,
    /// Blocks that are in a ledger with no bytes, such as arrays of a compressed format.
    pub unsized_blocks: u64,
    /// Launches counted without their shape, because the run has too many distinct ones.
    pub shapeless_launches: u64,
    /// Calls whose stack is not whole, by cause.
    pub short_stacks: BTreeMap<Cut, u64>,
}

impl Merge for Quality {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: lost_events, unknown_frees, missed_frees, abandoned_calls, unreadable_allocs);
        merge_fields!(self, later: unsized_blocks, shapeless_launches, short_stacks);
    }
}
