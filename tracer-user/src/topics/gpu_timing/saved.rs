//! Time on the GPU, which comes only from CUPTI. It is kept apart from the host's time in calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    collect::event::{KernelId, Shape},
    model::{Function, Merge, merge_fields},
    probes::api::Direction,
    symbols::StackId,
    target::ProcessId,
};

/// Single spans kept from the start of a run, and as many from its end.
pub const FIRST_SPANS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTiming {
    /// In the interval in which its record arrived, which can be later than the one in which it ran.
    pub work: BTreeMap<GpuKey, GpuStats>,
    /// Records that were lost. A process is listed, if only with 0, from when CUPTI records in it.
    pub lost: BTreeMap<ProcessId, u64>,
}

impl Merge for GpuTiming {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: work, lost);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GpuWork {
    /// Under the name that CUPTI gave. Each part is `None` past the number of them that is kept.
    Kernel(Option<KernelId>, Option<Shape>),
    Copy {
        direction: Direction,
        pageable: bool,
    },
    Memset,
    /// Of unified memory, like the next two.
    Migration(Direction),
    CpuFault,
    GpuFault,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuKey {
    pub process: ProcessId,
    /// The process's CUDA ordinal. A fault on the CPU has none.
    pub device: Option<u32>,
    pub work: GpuWork,
    /// The traced call that asked for the work, if one was found.
    pub call: Option<Function>,
    pub stack: Option<StackId>,
    /// The kernel as that call knew it, which may be without its name.
    pub launched: Option<KernelId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuStats {
    pub count: u64,
    pub bytes: u64,
    /// Of the records that have possible times.
    pub timed_bytes: u64,
    pub running: Durations,
    /// From entering the command buffer to its submission.
    pub queued: Durations,
    /// From there to the start.
    pub submitted: Durations,
    /// From the entry of the call to the start.
    pub since_call: Durations,
}

impl Merge for GpuStats {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: count, bytes, timed_bytes, running, queued, submitted, since_call);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    pub count: u64,
    pub total_ns: u64,
    /// The shortest and the longest.
    pub range_ns: Option<(u64, u64)>,
}

impl Durations {
    pub(crate) fn of(ns: Option<u64>) -> Self {
        ns.map_or_else(Self::default, |ns| Self { count: 1, total_ns: ns, range_ns: Some((ns, ns)) })
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count)
    }
}

impl Merge for Durations {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: count, total_ns);
        if let Some((min, max)) = later.range_ns {
            self.range_ns = Some(self.range_ns.map_or((min, max), |range| (range.0.min(min), range.1.max(max))));
        }
    }
}

/// One stretch of work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSpan {
    pub process: ProcessId,
    pub device: u32,
    /// CUPTI's number for it, not its handle. Unified memory has none.
    pub stream: Option<u32>,
    pub work: GpuWork,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub bytes: Option<u64>,
    /// The thread and the start of the [`SingleCall`](super::SingleCall) that asked for it.
    pub launch: Option<(u32, u64)>,
}

/// Appends spans, and drops those that are then neither among the first nor among the latest.
pub(crate) fn keep_spans(kept: &mut Vec<GpuSpan>, later: Vec<GpuSpan>) {
    kept.extend(later);
    if kept.len() > 2 * FIRST_SPANS {
        kept.drain(FIRST_SPANS..kept.len() - FIRST_SPANS);
    }
}
