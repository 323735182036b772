//! The report: the rows of every topic, and what can be said only from several of them together.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    BadFree, Call, CallStack, Churn, ClassTotal, Copies, CudaDevice, Events, Extent, Finding, Gpu, GpuTiming, Graph,
    Growth, Handles, Holder, InFlight, Kernel, Leak, Ledger, Mark, Memory, OutOfMemory, Overhead, Peak, Process,
    ProcessCounters, Quality, Ranks, Reconciliation, Region, Run, Scan, SlowCall, StreamCaptures, StreamPool,
    Suppressed, SuppressedHandles, Task, Tensors, Transfer, VirtualMemory, Wait,
};
use crate::{
    model::{Children, Interval},
    probes::api::{self, Layer, Space},
    target::{Pid, ProcessId},
    text,
    topics::{
        census::rows::Census,
        collectives::rows::Collectives,
        communicators::rows::Communicator,
        faults::rows::PageFaults,
        gaps::rows::{Gap, LongGap},
        hidden_waits::rows::HiddenWait,
        kernels::rows::totals::KernelTotal,
        processes::rows::shares::Share,
        profile::rows::Sampled,
        sampling::rows::Sampling,
        steps::rows::Steps,
        threads::rows::Thread,
    },
};

/// The version of the JSON. It is raised when a name in the JSON goes, or changes its meaning.
pub(super) const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub run: Run,
    pub processes: Vec<Process>,
    pub children: Children,
    pub ranks: Ranks,
    pub quality: Quality,
    /// This is `None` unless some figures are estimates from windows.
    pub(crate) sampling: Option<Sampling>,
    /// The finding with the most at stake comes first.
    pub findings: Vec<Finding>,
    /// Sorted by time, with the most first.
    pub calls: Vec<Call>,
    pub copies: Vec<Copies>,
    /// Sorted by bytes, with the most first.
    pub transfers: Vec<Transfer>,
    /// Sorted by launches, with the most first.
    pub kernels: Vec<Kernel>,
    /// The same launches over all the shapes of each kernel.
    pub(crate) kernel_totals: Vec<KernelTotal>,
    pub stream_captures: StreamCaptures,
    /// Sorted by replays, with the most first.
    pub graphs: Vec<Graph>,
    /// This is `None` without `--gpu-timing`.
    pub gpu_timing: Option<GpuTiming>,
    pub memory: Memory,
    pub ledgers: Vec<Ledger>,
    pub pools: Vec<StreamPool>,
    pub virtual_memory: Vec<VirtualMemory>,
    /// The latest comes first.
    pub out_of_memory: Vec<OutOfMemory>,
    pub bad_frees: Vec<BadFree>,
    pub scans: Vec<Scan>,
    pub leak_summary: Vec<ClassTotal>,
    pub suppressed: Vec<Suppressed>,
    /// The largest comes first; in a live report, lost rows come before the others.
    pub leaks: Vec<Leak>,
    /// The leaking rows come first, and then the largest.
    pub handles: Vec<Handles>,
    pub suppressed_handles: Vec<SuppressedHandles>,
    /// This is `None` if no framework's allocator was probed.
    pub tensors: Option<Tensors>,
    /// This is `None` where [`Self::leak_rows`] are [`Self::place_rows`].
    #[serde(skip)]
    pub(super) by_line: Option<Vec<Leak>>,
    /// This is `None` where [`Self::call_stack_rows`] are `call_stacks`.
    #[serde(skip)]
    pub(super) calls_by_line: Option<Vec<CallStack>>,
    /// This is `None` where [`Self::place_rows`] are `leaks`.
    #[serde(skip)]
    pub(super) by_place: Option<Vec<Leak>>,
    #[serde(skip)]
    pub(super) has_untraced_tensors: bool,
    /// Sorted by bytes allocated, with the most first. This, `peak` and `call_stacks` are empty in a live report.
    pub churn: Vec<Churn>,
    /// The largest comes first.
    pub peak: Vec<Peak>,
    /// Sorted by time, with the most first.
    pub call_stacks: Vec<CallStack>,
    /// The threads. They, `regions` and `waits` are sorted by time, with the most first.
    pub tree: Vec<Task>,
    pub regions: Vec<Region>,
    pub waits: Vec<Wait>,
    /// The oldest comes first.
    pub in_flight: Vec<InFlight>,
    /// Every thread of a dump.
    pub(crate) threads: Vec<Thread>,
    /// The NCCL communicators of a dump.
    pub(crate) communicators: Vec<Communicator>,
    /// The tensors and Python objects of a dump.
    pub(crate) census: Option<Census>,
    /// These three are sorted by time, with the most first.
    pub(crate) gaps: Vec<Gap>,
    pub(crate) longest_gaps: Vec<LongGap>,
    pub(crate) hidden_waits: Vec<HiddenWait>,
    pub(crate) steps: Vec<Steps>,
    /// NCCL's calls, by communicator.
    pub(crate) collectives: Vec<Collectives>,
    /// The samples of `--profile`. This and `gap_stacks` are empty in a live report.
    pub(crate) profile: Vec<Sampled>,
    #[serde(skip)]
    pub(crate) gap_stacks: Vec<Sampled>,
    #[serde(skip)]
    pub(crate) has_profile: bool,
    /// This is `None` without `--page-faults`.
    pub(crate) page_faults: Option<PageFaults>,
    pub marks: Vec<Mark>,
    pub gpus: Vec<Gpu>,
    pub nvml_absent: Option<String>,
    pub cuda_devices: Vec<CudaDevice>,
    pub reconciliation: Vec<Reconciliation>,
    /// The slowest comes first.
    pub slow_calls: Vec<SlowCall>,
    pub process_counters: Vec<ProcessCounters>,
    pub load_average: Option<Extent<f64>>,
    pub overhead: Option<Overhead>,
    pub events: Events,
    /// Whether the run still goes on.
    #[serde(skip)]
    pub(crate) is_live: bool,
    #[serde(skip)]
    pub(crate) shares: BTreeMap<ProcessId, Share>,
    #[serde(skip)]
    pub(crate) tensor_ledgers: Vec<Ledger>,
    /// What has grown since the last mark. This and the next are empty in a live report.
    #[serde(skip)]
    pub(crate) since_mark: Vec<Growth>,
    #[serde(skip)]
    pub(crate) region_holders: BTreeMap<Arc<str>, Vec<Holder>>,
    /// Whether text shows every frame of a stack, instead of folding those of frameworks.
    #[serde(skip)]
    pub(crate) all_frames: bool,
    /// The stretches of time that charts are drawn from.
    #[serde(skip)]
    pub intervals: Vec<Arc<Interval>>,
    /// The PID of each process that the intervals refer to.
    #[serde(skip)]
    pub pids: BTreeMap<ProcessId, Pid>,
}

impl Report {
    /// Returns the live blocks as people are shown them, in the order of `leaks`.
    ///
    /// The tensors and the leaks are together, without the segments of a cache whose tensors are traced. The sites of
    /// one line of Python are one row, and so are sites whose stacks differ only in addresses.
    pub fn leak_rows(&self) -> &[Leak] {
        self.by_line.as_deref().unwrap_or(self.place_rows())
    }

    /// Returns [`Self::leak_rows`], but with each native site on its own. Findings and `--fail-on-growth` judge these.
    pub(crate) fn place_rows(&self) -> &[Leak] {
        self.by_place.as_deref().unwrap_or(&self.leaks)
    }

    /// Says whether some process has a PyTorch cache inside which nothing was seen.
    pub(crate) fn has_untraced_tensors(&self) -> bool {
        self.has_untraced_tensors
    }

    /// Says whether the handles that a function creates were counted. They are not without return probes, nor in a
    /// capture from before the handle ledger, which has calls of such functions and no site.
    pub(super) fn counts_handles_of(&self, function: &str) -> bool {
        let row = |name: &str| api::row_for_symbol(name.as_bytes());
        let has_created =
            |call: &Call| row(&call.name).is_some_and(|row| row.creates_handle()) && call.errors == Some(0);
        let has_sites = self.intervals.iter().any(|interval| !interval.handles.is_empty());
        self.processes.iter().all(|process| !process.entry_only)
            && !(self.run.no_launches && row(function).is_some_and(|row| row.serves_launches()))
            && (has_sites || !self.calls.iter().any(has_created))
    }

    /// Says why there is no row of tensors, if there is none.
    pub(crate) fn why_no_tensors(&self) -> &'static str {
        match &self.tensors {
            None => "No framework's allocator was probed.",
            Some(_) if self.suppressed.iter().any(|row| row.space == Space::Tensor) => {
                "None but those that are suppressed."
            }
            Some(it) if it.allocators.is_empty() && self.census.is_some() => "No tensor was allocated or freed.",
            Some(it) if it.allocators.is_empty() => {
                "No tensor was allocated or freed, so PyTorch's totals are unknown too."
            }
            Some(_) => "None: every tensor whose allocation was seen has been freed.",
        }
    }

    /// Says whether any process has mapped a file with CUDA functions.
    pub fn has_cuda(&self) -> bool {
        self.calls.iter().any(|call| call.layer != Layer::Host)
            || self.processes.iter().any(|process| !process.libraries.is_empty() || process.has_unprobed_cuda)
    }

    /// Says whether there is nothing to trace until a CUDA library is mapped.
    pub fn is_waiting(&self) -> bool {
        !self.has_cuda() && !self.run.traces_host() && !self.run.dump
    }

    /// Says why the table of leaks is empty, if it is.
    pub fn why_no_leaks(&self) -> &'static str {
        let usages = || self.memory.spaces().filter_map(|(_, usage)| usage);
        if self.run.dump {
            "Unknown: a dump sees no allocations."
        } else if usages().next().is_none() {
            "Unknown: without return probes, allocations cannot be matched with frees."
        } else if !self.suppressed.is_empty() {
            "None but those that are suppressed."
        } else if self.tensors.as_ref().is_some_and(|tensors| !tensors.allocators.is_empty()) {
            "None outside PyTorch's allocator."
        } else if usages().all(|usage| usage.allocs == 0) {
            "No allocation was recorded."
        } else {
            "None: every allocation that was recorded has been freed."
        }
    }

    /// Returns the caveats that travel with every export, safe to print: the label, whether the run is complete, and
    /// the notes.
    pub fn caveats(&self) -> Vec<String> {
        let label = self.run.label.as_ref().map(|label| format!("Label: {label}"));
        let incomplete = self.quality.shortfall().map(|reason| format!("{reason}."));
        let all = label.into_iter().chain(incomplete).chain(self.quality.notes.iter().cloned());
        all.map(|caveat| text::printable(&caveat).into_owned()).collect()
    }

    /// Returns text such as `./train --epochs 3 (pid 4242) and 3 more processes`, printable.
    pub fn subject_text(&self) -> String {
        let Some((first, others)) = self.processes.split_first() else { return "no process".into() };
        let more = match others.iter().filter(|process| !process.worker).count() {
            0 => String::new(),
            1 => " and 1 more process".into(),
            more => format!(" and {more} more processes"),
        };
        format!("{} (pid {}){more}", text::elide(&text::printable(&first.command), 100), first.pid)
    }
}

pub const HOST_TIME: &str = "Call times are host time, not GPU time, and include some of the probes' own: an \
                             asynchronous call returns before its work is done.";
