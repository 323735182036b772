//! What a capture keeps of time on the GPU. It comes only from CUPTI, and is kept apart from the host's time in calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    collect::event::{KernelId, Shape},
    model::{
        Edit, Function, Saved,
        edit::{device, extremes, thread, time},
        merge::widest,
        saved,
    },
    probes::api::Direction,
    symbols::StackId,
    target::ProcessId,
};

/// How many spans are kept from the start of a run, and how many from its end.
pub const FIRST_SPANS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuTiming {
    /// Work counts in the interval in which its record arrived, which can be later than the one in which it ran.
    pub work: BTreeMap<GpuKey, GpuStats>,
    /// Records that were lost. A process is listed, if only with 0, from when CUPTI records in it.
    pub lost: BTreeMap<ProcessId, u64>,
}

saved! { GpuTiming: Merge { work, lost carried_by none_lost } }

/// A process stays listed as one that CUPTI records in, but its earlier losses do not count.
fn none_lost(_: &u64) -> u64 {
    0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GpuWork {
    /// A kernel's name as CUPTI gave it, and its shape. Each is `None` once there are too many to keep.
    Kernel(Option<KernelId>, Option<Shape>),
    Copy {
        direction: Direction,
        pageable: bool,
    },
    Memset,
    /// A migration of unified memory. The page faults below are of unified memory too.
    Migration(Direction),
    CpuFault,
    GpuFault,
}

impl Saved for GpuWork {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        match self {
            Self::Kernel(kernel, _) => kernel.edit(edit),
            Self::Copy { .. } | Self::Memset | Self::Migration(_) | Self::CpuFault | Self::GpuFault => true,
        }
    }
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

saved! { GpuKey { process, device as device, work, call, stack, launched } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuStats {
    pub count: u64,
    pub bytes: u64,
    /// The bytes of the records whose timestamps are plausible.
    pub timed_bytes: u64,
    pub running: Durations,
    /// The time from entering the command buffer until its submission.
    pub queued: Durations,
    /// The time from submission until the start on the GPU.
    pub submitted: Durations,
    /// The time from the entry of the call until the start on the GPU.
    pub since_call: Durations,
}

saved! { GpuStats: Merge { count, bytes, timed_bytes, running, queued, submitted, since_call } weight = 24; }

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    pub count: u64,
    pub total_ns: u64,
    /// The shortest and the longest.
    pub range_ns: Option<(u64, u64)>,
}

saved! { Durations: Merge { count, total_ns, range_ns as extremes merged_by widest } }

impl Durations {
    pub(crate) fn of(ns: Option<u64>) -> Self {
        ns.map_or_else(Self::default, |ns| Self { count: 1, total_ns: ns, range_ns: Some((ns, ns)) })
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count)
    }
}

/// One stretch of work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSpan {
    pub process: ProcessId,
    pub device: u32,
    /// CUPTI's number for the stream, which is not its handle. Work on unified memory has none.
    pub stream: Option<u32>,
    pub work: GpuWork,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub bytes: Option<u64>,
    /// The thread and the start of the [`SingleCall`](crate::model::SingleCall) that asked for the work.
    pub launch: Option<(u32, u64)>,
}

saved! {
    GpuSpan { process, device as device, stream, work, start_ns as time, duration_ns, bytes, launch as launch }
    keep = |span, edit| edit.keeps_span(span.start_ns, span.duration_ns);
}

/// The role of [`GpuSpan::launch`]. A filter by thread drops a span whose call is unknown.
fn launch(launch: &mut Option<(u32, u64)>, edit: &mut Edit) -> bool {
    let Some((id, start_ns)) = launch else { return !matches!(edit, Edit::KeepThreads(_)) };
    thread(id, edit) && time(start_ns, edit)
}

/// Appends spans, and drops those that are then neither among the first nor among the latest.
pub(crate) fn keep_spans(kept: &mut Vec<GpuSpan>, later: Vec<GpuSpan>) {
    kept.extend(later);
    if kept.len() > 2 * FIRST_SPANS {
        kept.drain(FIRST_SPANS..kept.len() - FIRST_SPANS);
    }
}
