//! The measurements of all topics over one period. Intervals merge without loss, so the whole run is one too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AllocatorStats, CallStats, Counters, Edit, Function, Gauge, GpuTiming, GraphWork, HandleSite, HandleStats,
    Holdings, Incidents, LaunchKey, Launches, Level, Merge, Overhead, RegionCounts, Residency, SlowCall, TaskKey,
    TaskStats, TimeSpent, Traffic, TransferKey, Transfers, Waited,
    edit::time,
    merge::{highest, unchanged},
    saved,
};
use crate::{
    probes::api::{Direction, Layer, Row, Space, row_named},
    samplers::Metric,
    symbols::{Cut, StackId},
    target::ProcessId,
    topics::{
        collectives::saved::Collectives,
        devices::saved::by_gpu_and_metric,
        faults::saved::Faults,
        gaps::saved::Gaps,
        hidden_waits::saved::{WaitKey, WaitTotals},
        profile::saved::Profile,
        sampling::saved::Sampling,
        steps::saved::{Marker, Steps},
        tensors::saved::by_device,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The outermost calls of each function. A call inside another traced call is not counted.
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
    /// NVML's metrics, by [`Gpu::index`](crate::samplers::Gpu::index).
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
    /// The load average by host name. A merge of several machines' captures has this in place of `load`.
    #[serde(skip)]
    pub machine_loads: BTreeMap<String, Level>,
    /// In a merged recording, the time in it that no capture covers. A gap is an interval of its own.
    #[serde(skip)]
    pub untraced_ns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) gaps: Gaps,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hidden_waits: BTreeMap<WaitKey, WaitTotals>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) steps: BTreeMap<(ProcessId, Marker), Steps>,
    /// NCCL's calls, by a number that tells a process's communicators apart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) collectives: BTreeMap<(ProcessId, u32), Collectives>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) profile: Profile,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) faults: Faults,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sampling: BTreeMap<ProcessId, Sampling>,
    pub quality: Quality,
    pub overhead: Overhead,
}

saved! {
    Interval: Merge {
        start_ns as time merged_by unchanged, end_ns as time merged_by highest, calls, call_stacks, copies, transfers,
        holdings carried_by Holdings::clone, incidents, handles carried_by HandleStats::carried_over, launches, graphs,
        memory, allocators as by_device, gpus as by_gpu_and_metric, gpu_timing, tasks, waits, region_counts, residency,
        slow_calls, counters, load, machine_loads, untraced_ns, gaps, hidden_waits, steps, collectives, profile, faults,
        sampling, quality, overhead,
    }
    keep = Self::put_in_order;
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Interval {
    /// Whether any process gave a GPU something to do, or took its memory. Frees and waits that return do not count,
    /// since a hung job that is interrupted makes those as it exits. Nor do polls, with which its watchdog goes on.
    pub(crate) fn has_work(&self) -> bool {
        let is_work = |row: &Row| row.layer != Layer::Host && (row.queues_work() || row.allocates());
        self.allocators.values().any(|stats| stats.allocs != 0)
            || self.calls.keys().filter_map(|(_, function)| row_named(&function.name)).any(is_work)
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    /// Returns the time that was traced, which rates and shares refer to.
    pub(crate) fn traced_ns(&self) -> u64 {
        self.duration_ns().saturating_sub(self.untraced_ns)
    }

    /// Returns whether the interval lies between merged captures, so that nothing is known of it.
    pub(crate) fn is_gap(&self) -> bool {
        self.untraced_ns != 0 && self.traced_ns() == 0
    }

    /// Returns the load average of the machine that has this host name.
    pub(crate) fn load_on(&self, hostname: Option<&str>) -> Option<Level> {
        self.load.or_else(|| self.machine_loads.get(hostname?).copied())
    }

    /// Returns the calls of each function, over all processes.
    pub fn calls_by_function(&self) -> BTreeMap<Function, CallStats> {
        let mut functions = BTreeMap::<Function, CallStats>::new();
        for ((_, function), stats) in &self.calls {
            functions.entry(function.clone()).or_default().absorb(stats);
        }
        functions
    }

    /// Validation makes each interval begin no earlier than the one before ends, and end no earlier than it begins.
    fn put_in_order(&mut self, edit: &mut Edit) -> bool {
        if let Edit::Validate(validator) = edit {
            validator.has_repaired |= self.start_ns < validator.end_ns || self.end_ns < self.start_ns;
            self.start_ns = self.start_ns.max(validator.end_ns);
            self.end_ns = self.end_ns.max(self.start_ns);
            validator.end_ns = self.end_ns;
        }
        true
    }
}

/// Counts each way in which the figures can be incomplete.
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

saved! {
    Quality: Merge {
        lost_events, unknown_frees, missed_frees, abandoned_calls, unreadable_allocs, unsized_blocks,
        shapeless_launches, short_stacks,
    }
}
