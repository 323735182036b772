//! Folds events into a [`Recording`]. It does no I/O, so its tests need no privileges.
//!
//! Each topic's saved types and fold are in `topics/`, and this module joins them. [`Fold`] gives out a [`Delta`] at
//! the end of each [`Interval`], and the deltas add up to the recording.
//!
//! A *space* is a kind of memory, such as device or heap. A *ledger* has the live blocks of one space, device and
//! process, and a *site* those that one stack allocated in a ledger. A *single call* is one that is kept as a raw
//! event, besides being counted. The *events' clock* is `CLOCK_MONOTONIC`, while saved times count from the start of
//! the run.

pub(crate) mod collections;
mod combine;
mod contexts;
pub(crate) mod edit;
mod fold;
mod interval;
pub(crate) mod merge;
mod meta;
mod process;
mod recording;
mod saved;
#[cfg(test)]
pub(crate) mod testing;
mod values;

pub use self::{
    combine::{Filter, FilterError, MergeError},
    fold::Fold,
    interval::{Interval, Quality},
    merge::Merge,
    meta::{Combined, Meta, Run},
    recording::{Delta, Recording, Tables},
    values::{Level, Log2Histogram},
};
pub(crate) use self::{
    contexts::{Current, Devices},
    edit::Edit,
    merge::merge_fields,
    process::ProcessState,
    saved::{Saved, edit_map, plain, saved, saved_ids, timed},
};
pub use crate::deprecated::model::*;
pub use crate::topics::{
    calls::saved::{
        CallStats, Caller, Function, FunctionId, Overhead, TimeSpent,
        latency::{Latency, SIGNIFICANT_DIGITS},
        packed::{PackedCalls, SingleCall},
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
