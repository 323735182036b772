//! The traced processes, and what tells them apart.

pub mod children;
pub mod counters;
pub mod ranks;
pub mod shares;

use serde::Serialize;

use crate::{
    model::{self, LateLibrary, Library},
    report::Run,
    target::Pid,
    text,
};

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: Pid,
    /// The PID that it knows itself by, if it is in a container and gputrace outside.
    pub namespace_pid: Option<Pid>,
    /// Its PID on the host, if gputrace is in a container.
    pub host_pid: Option<Pid>,
    /// The PID of its parent, if it is traced as a child.
    pub parent: Option<Pid>,
    pub hostname: Option<String>,
    pub command: String,
    pub rank: Option<u32>,
    pub entry_only: bool,
    pub from_start: bool,
    /// The time from its fork until its probes were live.
    pub gap_ns: Option<u64>,
    pub libraries: Vec<Library>,
    pub late_libraries: Vec<LateLibrary>,
    /// The files whose heap functions have probes, and the helper of `--preload` if that has taken over.
    pub allocators: Vec<String>,
    /// Whether it is a fork of a process that had used CUDA. Such a process has no probes, and is only sampled.
    pub worker: bool,
    /// It was read by `gputrace dump`, and never probed.
    pub dumped: bool,
    /// The workers that had this row before it. Their samples are among its own.
    pub earlier_workers: u64,
    /// Whether it was probed before any of its code ran.
    #[serde(skip)]
    pub held: bool,
    #[serde(skip)]
    pub(crate) has_unprobed_cuda: bool,
}

impl Process {
    /// Says whether it can have blocks from before the attach in the spaces that `run` traces.
    pub fn is_late(&self, run: &Run) -> bool {
        !self.worker && (!self.from_start || (run.host && !self.held))
    }

    pub(crate) fn new(process: model::Process) -> Self {
        Self {
            pid: process.pid,
            namespace_pid: process.namespace_pid,
            host_pid: process.host_pid,
            parent: process.parent,
            hostname: process.hostname,
            command: process.command,
            rank: process.rank,
            entry_only: process.entry_only,
            dumped: process.is_dumped,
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

    /// Returns what tells it from other processes, besides its PID.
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
