//! What was traced, and what tracing cost.

use serde::Serialize;

use crate::{
    model::{self, Interval, LateLibrary, Library, ProbeCost, Recording},
    probes::Layers,
    target::{Pid, ProcessId},
    text,
};

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// RFC 3339, in UTC.
    pub started: Option<String>,
    /// The time that was traced.
    pub elapsed_ns: u64,
    /// The time between merged captures, which `elapsed_ns` leaves out.
    pub untraced_ns: u64,
    pub label: Option<String>,
    pub ending: Option<String>,
    /// The heap and anonymous mappings were traced.
    pub host: bool,
    /// If `memcpy` and `memmove` were traced, the smallest size that was recorded.
    pub host_copies_min: Option<u64>,
    /// Launches had no probes, so the kernels that ran are unknown.
    pub no_launches: bool,
    /// Which of CUDA's layers had probes. `None` if merged captures differ in that.
    pub layers: Option<Layers>,
    /// The note of each filter that was applied.
    #[serde(skip)]
    pub(crate) filters: Vec<String>,
    /// What `--max-overhead` gave up, in order.
    pub shed: Vec<crate::collect::Shed>,
    pub links: Option<String>,
    pub kernel_release: Option<String>,
    pub tracer_version: Option<String>,
}

impl Run {
    /// Whether it has anything to trace in a process without CUDA.
    pub fn traces_host(&self) -> bool {
        self.host || self.host_copies_min.is_some()
    }

    pub(super) fn new(recording: &Recording) -> Self {
        let run = &recording.meta.run;
        let known = |text: &String| (!text.is_empty()).then(|| text.clone());
        let started = jiff::Timestamp::from_second(run.started_unix_ns.div_euclid(1_000_000_000));
        Self {
            started: started.ok().filter(|_| run.started_unix_ns != 0).map(|time| time.to_string()),
            elapsed_ns: recording.total.traced_ns(),
            untraced_ns: recording.total.untraced_ns,
            label: run.label.clone(),
            ending: run.ending.clone(),
            host: run.host,
            host_copies_min: run.host_copies_min,
            no_launches: run.no_launches,
            layers: (!recording.meta.combined.has_mixed_layers).then_some(run.layers),
            filters: recording.meta.combined.filters.clone(),
            shed: recording.meta.shed.clone(),
            links: known(&run.links),
            kernel_release: known(&run.kernel_release),
            tracer_version: known(&run.tracer_version),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: Pid,
    /// The PID that it knows itself by, if it is in a container and gputrace outside.
    pub namespace_pid: Option<Pid>,
    /// Its PID on the host, if gputrace is in a container.
    pub host_pid: Option<Pid>,
    /// If it is traced as a child.
    pub parent: Option<Pid>,
    pub hostname: Option<String>,
    pub command: String,
    pub rank: Option<u32>,
    pub entry_only: bool,
    pub from_start: bool,
    /// From its fork until its probes were live.
    pub gap_ns: Option<u64>,
    pub libraries: Vec<Library>,
    pub late_libraries: Vec<LateLibrary>,
    /// The files whose heap functions have probes.
    pub allocators: Vec<String>,
    /// It is a fork of a process that had used CUDA, and so has no probes. It is only sampled.
    pub worker: bool,
    /// The workers that had this row before it. Their samples are among its own.
    pub earlier_workers: u64,
    /// It was probed before any of its code ran.
    #[serde(skip)]
    pub held: bool,
    #[serde(skip)]
    pub(crate) has_unprobed_cuda: bool,
}

impl Process {
    /// Whether it can have blocks from before the attach in the spaces that `run` traces.
    pub fn is_late(&self, run: &Run) -> bool {
        !self.worker && (!self.from_start || (run.host && !self.held))
    }

    pub(super) fn new(process: &model::Process) -> Self {
        let process = process.clone();
        Self {
            pid: process.pid,
            namespace_pid: process.namespace_pid,
            host_pid: process.host_pid,
            parent: process.parent,
            hostname: process.hostname,
            command: process.command,
            rank: process.rank,
            entry_only: process.entry_only,
            from_start: process.from_start,
            gap_ns: process.gap_ns,
            libraries: process.libraries,
            late_libraries: process.late_libraries,
            allocators: process.allocators,
            worker: process.worker,
            earlier_workers: process.earlier_workers,
            held: process.held,
            has_unprobed_cuda: process.has_unprobed_cuda,
        }
    }

    /// What tells it from other processes, besides its PID.
    pub fn remarks(&self) -> Vec<String> {
        let remarks = [
            self.rank.map(|rank| format!("rank {rank}")),
            self.namespace_pid.map(|pid| format!("pid {pid} in its container")),
            self.host_pid.map(|pid| format!("pid {pid} on the host")),
            self.parent.map(|pid| format!("child of {pid}")),
            self.worker.then(|| match self.earlier_workers {
                0 => "forked worker".into(),
                earlier => format!("forked worker, sampled with {} before it", text::count(earlier)),
            }),
        ];
        remarks.into_iter().flatten().collect()
    }
}

pub(super) fn pid(recording: &Recording, process: ProcessId) -> Option<Pid> {
    recording.meta.processes.get(&process).map(|process| process.pid)
}

pub(super) fn is_entry_only(recording: &Recording, process: ProcessId) -> bool {
    recording.meta.processes.get(&process).is_some_and(|process| process.entry_only)
}

/// Without the probes' share of a call, no call's own time is known.
pub(super) fn knows_own_times(recording: &Recording) -> bool {
    recording.meta.run.probe_cost.is_some_and(|cost| cost.inside_ns.is_some())
}

/// Time that the probes added to the target. Stack walks are extra.
#[derive(Clone, Debug, Serialize)]
pub struct Overhead {
    /// Always true: it is the number of calls times the measured cost of one.
    pub estimated: bool,
    #[serde(flatten)]
    pub cost: ProbeCost,
    pub total_ns: u64,
    pub busiest_thread_percent: Option<f64>,
    /// The same, in the last interval alone.
    #[serde(skip)]
    pub latest_percent: Option<f64>,
}

impl Overhead {
    pub(super) fn new(recording: &Recording) -> Option<Self> {
        let percent = |interval: &Interval| {
            let duration = interval.traced_ns();
            (duration > 0).then(|| 100.0 * interval.overhead.busiest_thread_ns as f64 / duration as f64)
        };
        Some(Self {
            estimated: true,
            cost: recording.meta.run.probe_cost?,
            total_ns: recording.total.overhead.total_ns,
            busiest_thread_percent: percent(&recording.total),
            latest_percent: recording.intervals.last().and_then(|interval| percent(interval)),
        })
    }
}
