//! Facts about a run that are not measurements over time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    probes::api::Layer,
    samplers::Gpu,
    target::{Pid, ProcessId},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub run: Run,
    pub processes: BTreeMap<ProcessId, Process>,
    pub gpus: Vec<Gpu>,
    /// Why there are no GPU samples, or no more of them.
    pub nvml_absent: Option<String>,
    /// Things the reader should know that the counters do not show, in the order they came up.
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The wall-clock time of time 0. All other times count from it.
    pub started_unix_ns: i64,
    /// The user's own words about the run.
    pub label: Option<String>,
    pub tracer_version: String,
    pub kernel_release: String,
    /// `uprobe_multi` or `perf`.
    pub links: String,
    /// `None` if it could not be measured.
    pub probe_cost: Option<ProbeCost>,
    /// Why the run ended, such as "the target exited". `None` while it goes on, and so in a capture cut short.
    pub ending: Option<String>,
}

pub use crate::probes::ProbeCost;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    pub command: String,
    /// Its calls were seen from the first, so it has no blocks that gputrace does not know.
    pub from_start: bool,
    /// It has no return probes, so latency, errors and memory are unknown.
    pub entry_only: bool,
    /// The files with CUDA functions that it has mapped.
    pub libraries: Vec<Library>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    pub layer: Layer,
    pub probes: u32,
    /// Of those, the ones on an instruction that the kernel single-steps.
    pub stepped: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
    /// Calls were, or may have been, missed.
    pub missed_calls: bool,
}
