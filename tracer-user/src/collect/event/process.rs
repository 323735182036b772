//! What the collector reports about processes and their probes. A capture saves these types as they are.

use serde::{Deserialize, Serialize};

use crate::{
    probes::{Optional, api::Layer},
    target::Pid,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    /// The PID that it knows itself by, if it is in a container and gputrace outside.
    #[serde(default)]
    pub namespace_pid: Option<Pid>,
    /// Its PID on the host, if gputrace is in a container.
    #[serde(default)]
    pub host_pid: Option<Pid>,
    /// Its parent, if it is traced as a child.
    #[serde(default)]
    pub parent: Option<Pid>,
    #[serde(default)]
    pub rank: Option<u32>,
    /// `CUDA_VISIBLE_DEVICES` as it was started with it.
    #[serde(default)]
    pub visible_devices: Option<String>,
    #[serde(default)]
    pub hostname: Option<String>,
    /// The time from its fork until its probes were live, if it was forked during the run.
    #[serde(default)]
    pub gap_ns: Option<u64>,
    #[serde(default)]
    pub late_libraries: Vec<LateLibrary>,
    /// In a merged or filtered recording, the time at which its own capture ended. Its ledgers show that moment.
    #[serde(skip)]
    pub seen_until_ns: Option<u64>,
    pub command: String,
    /// It was probed before any of its code ran.
    pub held: bool,
    /// Its CUDA calls were seen from the first, so it has no CUDA blocks that gputrace does not know.
    pub from_start: bool,
    /// It has no return probes, so latency, errors and memory are unknown.
    pub entry_only: bool,
    /// The files with CUDA functions that it has mapped.
    pub libraries: Vec<Library>,
    /// With `--host`, the files whose heap functions have probes.
    pub allocators: Vec<String>,
    /// What is known of PyTorch's CUDA allocator, if it has mapped that.
    #[serde(default)]
    pub pytorch: Option<PyTorch>,
    /// It is a fork of a process that had used CUDA, and so has no probes. It is only sampled.
    #[serde(default)]
    pub worker: bool,
    /// How many workers had this row before it. Their samples are counted with its own.
    #[serde(default)]
    pub earlier_workers: u64,
    /// It has mapped a file with CUDA functions that was left without probes, since its code may be copied.
    #[serde(default)]
    pub has_unprobed_cuda: bool,
    /// It was read by `gputrace dump` and never probed, so its calls and allocations are unknown.
    #[serde(default)]
    pub is_dumped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    pub layer: Layer,
    pub probes: u32,
    /// How many of the probes are on an instruction that the kernel single-steps.
    pub stepped: u32,
}

/// A file that was loaded before it had probes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateLibrary {
    pub path: String,
    /// How long it was without probes, or `None` if it never got any.
    pub blind_ns: Option<u64>,
}

/// The descendants of the chosen processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Children {
    pub count: u64,
    /// How many of them lived long enough to be given probes.
    pub probed: u64,
    /// The longest time from a fork until the child's probes were live.
    pub longest_gap_ns: Option<u64>,
    /// The children that could have made a call before they had probes.
    pub doubtful: Pids,
    /// The children that `--no-children` left without probes.
    pub untraced: Pids,
    /// How many were forks that could not use CUDA, and so needed no probes.
    #[serde(default)]
    pub workers: u64,
}

/// Any number of processes, of which the first few are named.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pids {
    pub count: u64,
    pub first: Vec<Pid>,
}

impl Pids {
    pub const NAMED: usize = 8;

    pub fn add(&mut self, pid: Pid) {
        self.count = self.count.saturating_add(1);
        self.first.extend((self.first.len() < Self::NAMED).then_some(pid));
    }
}

/// PyTorch's CUDA allocator in one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PyTorch {
    pub tensors: TensorTracing,
    /// Whether the environment that the process was started with asks for expandable segments.
    pub expandable_segments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TensorTracing {
    Traced,
    /// `--no-tensors` was given.
    NotWanted,
    /// The allocator does not report its blocks to a function that gputrace knows and can probe.
    Unsupported,
}

/// Work that was given up for the rest of the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shed {
    pub what: Optional,
    pub at_ns: u64,
    /// The busiest thread's estimated overhead just before.
    pub overhead_percent: f64,
}
