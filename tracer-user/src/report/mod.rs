//! The one view derived from a recording, and the formats it is written in.
//!
//! Sizes are bytes and times nanoseconds. What is unknown is `None`, never 0. Names are as the target gave them:
//! whatever shows them passes them through [`crate::text::printable`].

mod blame;
mod by_place;
mod cache;
mod calls;
mod caveats;
mod children;
mod churn;
mod correlation;
mod counters;
mod csv;
pub mod diff;
mod findings;
#[cfg(test)]
pub(crate) mod fixture;
mod flame;
pub(crate) mod floor;
mod frame;
mod gpu_timing;
mod gpus;
mod graphs;
mod handles;
mod holders;
mod holdings;
mod html;
mod incidents;
mod json;
mod leaks;
mod marks;
mod memory;
mod ordinals;
mod owner;
mod place;
mod plain;
mod pools;
mod profile;
mod quality;
mod ranks;
mod regions;
mod resources;
mod run;
mod scan;
mod series;
mod short_names;
mod shown;
mod stack;
mod suppress;
pub(crate) mod table;
mod tensors;
#[cfg(test)]
mod tests;
mod transfers;
mod tree;
mod waits;
mod work;

use std::{
    cmp::Reverse,
    io::{self, BufWriter, Write},
    sync::Arc,
};

use serde::Serialize;

pub(crate) use self::shown::SEGMENTS;
pub use self::{
    cache::StackCache,
    calls::{Call, CallStack, ErrorCode, Event, Events},
    caveats::HOST_TIME,
    churn::{Bucket, Churn, Origin, Peak},
    correlation::{Balance, BalancePoint, DeviceState, Reconciliation, SlowCall},
    counters::{Activity, CountersPoint, Extent, ProcessCounters},
    csv::inert,
    findings::{Finding, FindingKind},
    flame::{Flame, FlameNode, FrameKind, Label},
    frame::Frame,
    gpu_timing::{GpuKind, GpuRow, GpuTiming},
    gpus::{Gpu, Reading, metric_label, metric_text},
    graphs::{Graph, Recorded, StreamCaptures},
    handles::{Handles, SuppressedHandles},
    holders::holders_by_region,
    holdings::{StreamPool, VirtualMemory},
    incidents::{BadFree, Failures, Holder, OutOfMemory},
    leaks::{Leak, LeakId},
    marks::{Growth, Mark, grown_since_mark},
    memory::{Ledger, Memory, Usage},
    ordinals::CudaDevice,
    place::Place,
    pools::Pool,
    profile::{Measure, Sample},
    quality::Quality,
    ranks::{Rank, Ranks, Standout},
    regions::{Region, RegionMemory},
    resources::Cubin,
    run::{Overhead, Process, Run},
    scan::{Class, ClassTotal, Scan, Skipped},
    series::{Point, Series, Subject, Unit, json_name},
    stack::{Shown, Stack},
    suppress::{Suppressed, Suppressions},
    tensors::{Allocator, Backend, Cause, Diagnosis, Picture, Tensors},
    transfers::{Transfer, bandwidth_text},
    tree::{Durations, Task, TaskKind},
    waits::{InFlight, Wait},
    work::{Copies, Kernel, StreamLaunches},
};
use crate::{
    model::{Children, Interval, Recording},
    probes::api::{Layer, Space},
};

/// Raised when a name in the JSON goes, or changes its meaning.
const SCHEMA: u32 = 1;

/// Stands for a value that is unknown.
pub const UNKNOWN: &str = "n/a";

/// `value` as `show` spells it, or [`UNKNOWN`].
pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub run: Run,
    pub processes: Vec<Process>,
    pub children: Children,
    pub ranks: Ranks,
    pub quality: Quality,
    /// The most at stake first.
    pub findings: Vec<Finding>,
    /// Most time first.
    pub calls: Vec<Call>,
    pub copies: Vec<Copies>,
    /// Most bytes first.
    pub transfers: Vec<Transfer>,
    /// Most launches first.
    pub kernels: Vec<Kernel>,
    pub stream_captures: StreamCaptures,
    /// Most replays first.
    pub graphs: Vec<Graph>,
    /// `None` without `--gpu-timing`.
    pub gpu_timing: Option<GpuTiming>,
    pub memory: Memory,
    pub ledgers: Vec<Ledger>,
    pub pools: Vec<StreamPool>,
    pub virtual_memory: Vec<VirtualMemory>,
    /// Latest first.
    pub out_of_memory: Vec<OutOfMemory>,
    pub bad_frees: Vec<BadFree>,
    pub scans: Vec<Scan>,
    pub leak_summary: Vec<ClassTotal>,
    pub suppressed: Vec<Suppressed>,
    /// Largest first; in a live report, lost rows come before the others.
    pub leaks: Vec<Leak>,
    /// The leaking rows first, and then the largest.
    pub handles: Vec<Handles>,
    pub suppressed_handles: Vec<SuppressedHandles>,
    /// `None` if no framework's allocator was probed.
    pub tensors: Option<Tensors>,
    /// See [`Self::leak_rows`]. `None` where they are `leaks`.
    #[serde(skip)]
    by_place: Option<Vec<Leak>>,
    #[serde(skip)]
    has_untraced_tensors: bool,
    /// Most bytes allocated first. Empty in a live report, like the next two.
    pub churn: Vec<Churn>,
    /// Largest first.
    pub peak: Vec<Peak>,
    /// Most time first.
    pub call_stacks: Vec<CallStack>,
    /// The threads. These and the next two have most time first.
    pub tree: Vec<Task>,
    pub regions: Vec<Region>,
    pub waits: Vec<Wait>,
    /// Oldest first.
    pub in_flight: Vec<InFlight>,
    pub marks: Vec<Mark>,
    pub gpus: Vec<Gpu>,
    pub nvml_absent: Option<String>,
    pub cuda_devices: Vec<CudaDevice>,
    pub reconciliation: Vec<Reconciliation>,
    /// Slowest first.
    pub slow_calls: Vec<SlowCall>,
    pub process_counters: Vec<ProcessCounters>,
    pub load_average: Option<Extent<f64>>,
    pub overhead: Option<Overhead>,
    pub events: Events,
    /// For charts.
    #[serde(skip)]
    pub intervals: Vec<Arc<Interval>>,
    /// Of the processes that the intervals refer to.
    #[serde(skip)]
    pub pids: std::collections::BTreeMap<crate::target::ProcessId, crate::target::Pid>,
}

impl Report {
    /// [`Self::suppressing`] with the built-in rules alone.
    pub fn new(recording: &Recording) -> Self {
        Self::suppressing(recording, &Suppressions::default())
    }

    /// Of a run that is over. One with no ending was cut short, and so is incomplete.
    pub fn suppressing(recording: &Recording, suppressions: &Suppressions) -> Self {
        let stacks = &mut StackCache::for_one_report(suppressions.clone());
        Self {
            reconciliation: correlation::reconciliation(recording, true),
            process_counters: counters::process_counters(recording, true),
            ..Self::finished(recording, stacks).with_every_site(recording, stacks)
        }
    }

    /// [`Self::suppressing`] with only what [`write_summary`] shows.
    pub(crate) fn for_summary(recording: &Recording, suppressions: &Suppressions) -> Self {
        Self::finished(recording, &mut StackCache::for_summary(suppressions.clone()))
    }

    fn finished(recording: &Recording, stacks: &mut StackCache) -> Self {
        let mut report = Self::saved(recording, stacks);
        let unused = stacks.suppressions.unused([&report]);
        report.quality.notes.extend(unused);
        // The rows are large, and this sort moves each only once. It is stable, so ties stay in the order of their sites.
        report.leaks.sort_by_cached_key(|leak| Reverse((leak.bytes, leak.blocks)));
        report.by_place.iter_mut().for_each(|rows| rows.sort_by_cached_key(|leak| Reverse((leak.bytes, leak.blocks))));
        report
    }

    /// Of a run that goes on, with only what the UI shows. With the same `stacks` each time, only new stacks are
    /// expanded.
    pub fn live(recording: &Recording, stacks: &mut StackCache) -> Self {
        Self::build(recording, stacks, false)
    }

    /// [`Self::live`] of a run that is over.
    pub fn saved(recording: &Recording, stacks: &mut StackCache) -> Self {
        Self::build(recording, stacks, recording.meta.run.ending.is_none())
    }

    /// Adds to [`Self::live`] the tables that have a row for every site or stack.
    pub fn with_every_site(mut self, recording: &Recording, stacks: &mut StackCache) -> Self {
        let (mut churn, mut peak) = (churn::churn(recording, stacks), churn::peak(recording, stacks));
        self.tensors.iter_mut().for_each(|tensors| tensors.take_from(&mut churn, &mut peak));
        Self { churn, peak, call_stacks: calls::call_stacks(recording, stacks), ..self }
    }

    fn build(recording: &Recording, stacks: &mut StackCache, cut_short: bool) -> Self {
        stacks.update(&recording.tables);
        let calls = calls::calls(recording);
        let copies = work::copies(recording);
        let (mut leaks, suppressed) = leaks::leaks(recording, stacks);
        leaks.sort_by_cached_key(Leak::urgency);
        let cuda_devices = ordinals::cuda_devices(recording);
        let (tensors, by_place) = by_place::tensors_and_rows(recording, &mut leaks, &cuda_devices, stacks);
        let (handles, suppressed_handles) = handles::handles(recording, stacks);
        let mut report = Self {
            schema: SCHEMA,
            run: Run::new(recording),
            processes: recording.meta.processes.values().map(Process::new).collect(),
            children: recording.meta.children.clone(),
            ranks: Ranks::new(recording),
            quality: Quality::new(recording, cut_short, &calls, &copies, &leaks),
            findings: Vec::new(),
            slow_calls: correlation::slow_calls(recording, &calls, stacks),
            calls,
            copies,
            transfers: transfers::transfers(recording, stacks),
            kernels: work::kernels(recording, stacks),
            stream_captures: StreamCaptures::new(recording),
            graphs: graphs::graphs(recording),
            gpu_timing: GpuTiming::new(recording, stacks),
            memory: Memory::new(recording),
            ledgers: memory::ledgers(recording),
            pools: holdings::pools(recording),
            virtual_memory: holdings::virtual_memory(recording),
            out_of_memory: incidents::out_of_memory(recording, stacks),
            bad_frees: incidents::bad_frees(recording, stacks),
            scans: scan::scans(recording),
            leak_summary: scan::leak_summary(&leaks),
            suppressed,
            has_untraced_tensors: tensors::are_untraced(recording, &leaks),
            leaks,
            handles,
            suppressed_handles,
            tensors,
            by_place,
            churn: Vec::new(),
            peak: Vec::new(),
            call_stacks: Vec::new(),
            tree: tree::tree(recording),
            regions: regions::regions(recording),
            waits: waits::waits(recording),
            in_flight: waits::in_flight(recording, stacks),
            marks: marks::marks(recording, stacks),
            gpus: gpus::gpus(recording),
            nvml_absent: recording.meta.nvml_absent.clone(),
            cuda_devices,
            reconciliation: correlation::reconciliation(recording, false),
            process_counters: counters::process_counters(recording, false),
            load_average: counters::load_average(recording),
            overhead: Overhead::new(recording),
            events: Events::new(recording),
            intervals: recording.intervals.clone(),
            pids: recording.meta.processes.iter().map(|(id, process)| (*id, process.pid)).collect(),
        };
        if let Some(timing) = &report.gpu_timing {
            report.quality.notes.extend(timing.annotate(recording, &mut report.kernels));
        }
        report.quality.notes.extend(incidents::retries_note(recording, stacks));
        report.findings = findings::findings(recording, &report, stacks);
        report
    }

    /// The live blocks as people are shown them: the tensors and the leaks together, the sites of one line of Python
    /// joined, and without the segments of a cache whose tensors are traced. They are in the order of `leaks`.
    pub fn leak_rows(&self) -> &[Leak] {
        self.by_place.as_deref().unwrap_or(&self.leaks)
    }

    /// Whether some process has a PyTorch cache inside which nothing was seen.
    pub(crate) fn has_untraced_tensors(&self) -> bool {
        self.has_untraced_tensors
    }

    /// Whether the handles that a function creates were counted. They are not without return probes, nor in a capture
    /// from before the handle ledger, which has calls of such functions and no site.
    fn counts_handles_of(&self, function: &str) -> bool {
        let row = |name: &str| crate::probes::api::row_for_symbol(name.as_bytes());
        let has_created =
            |call: &Call| row(&call.name).is_some_and(|row| row.creates_handle()) && call.errors == Some(0);
        let has_sites = self.intervals.iter().any(|interval| !interval.handles.is_empty());
        self.processes.iter().all(|process| !process.entry_only)
            && !(self.run.no_launches && row(function).is_some_and(|row| row.serves_launches()))
            && (has_sites || !self.calls.iter().any(has_created))
    }

    /// Why there is no row of tensors, if there is none.
    pub(crate) fn why_no_tensors(&self) -> &'static str {
        match &self.tensors {
            None => "No framework's allocator was probed.",
            Some(_) if self.suppressed.iter().any(|row| row.space == Space::Tensor) => {
                "None but those that are suppressed."
            }
            Some(it) if it.allocators.is_empty() => {
                "No tensor was allocated or freed, so PyTorch's totals are unknown too."
            }
            Some(_) => "None: every tensor whose allocation was seen has been freed.",
        }
    }

    /// Whether any process has mapped a file with CUDA functions.
    pub fn has_cuda(&self) -> bool {
        self.calls.iter().any(|call| call.layer != Layer::Host)
            || self.processes.iter().any(|process| !process.libraries.is_empty() || process.has_unprobed_cuda)
    }

    /// Whether there is nothing to trace until a CUDA library is mapped.
    pub fn is_waiting(&self) -> bool {
        !self.has_cuda() && !self.run.traces_host()
    }

    /// Why the table of leaks is empty, if it is.
    pub fn why_no_leaks(&self) -> &'static str {
        let usages = || self.memory.spaces().filter_map(|(_, usage)| usage);
        if usages().next().is_none() {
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tables for people
    #[default]
    Text,
    /// Everything, for scripts
    Json,
    /// One table, whose first column says what each row is
    Csv,
    /// One page with charts and flame graphs, which needs no network
    Html,
}

pub fn write(report: &Report, format: Format, out: &mut dyn Write) -> io::Result<()> {
    write_fitted(report, format, table::FILE_WIDTH, out)
}

/// As [`write()`], with text in lines of at most `width` columns.
pub(crate) fn write_fitted(report: &Report, format: Format, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Text => plain::write(report, &mut table::Lines { out: &mut out, width }),
        Format::Json => json::write(report, &mut out),
        Format::Html => html::write(report, &mut out),
        Format::Csv => csv::write(report, &mut out),
    }?;
    out.flush()
}

/// A digest of about one screen, for the end of a live run.
pub fn write_summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_fitted_summary(report, table::FILE_WIDTH, out)
}

pub(crate) fn write_fitted_summary(report: &Report, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    plain::write_summary(report, &mut table::Lines { out: &mut out, width })?;
    out.flush()
}
