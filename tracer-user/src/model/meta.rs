//! Facts about a run that are not measurements over time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Edit, ScanSummary,
    edit::{gpu, time},
    merge::highest,
    merge_fields, plain, saved,
};
use crate::{
    collect::{
        Shed,
        event::{Children, Note, Process},
    },
    probes::{Layers, Optional, ProbeCost},
    samplers::Gpu,
    target::ProcessId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub run: Run,
    pub processes: BTreeMap<ProcessId, Process>,
    #[serde(default)]
    pub children: Children,
    pub gpus: Vec<Gpu>,
    /// Why there are no GPU samples, or no more of them.
    pub nvml_absent: Option<String>,
    /// Things the reader should know that the counters do not show, in the order they came up.
    pub notes: Vec<Note>,
    /// What `--max-overhead` gave up, in order.
    #[serde(default)]
    pub shed: Vec<Shed>,
    /// The latest scan of each process.
    pub scans: BTreeMap<ProcessId, ScanSummary>,
    /// What merging and filtering have done. It is never saved.
    #[serde(skip)]
    pub combined: Combined,
}

saved! { Meta { run, processes, children, gpus, nvml_absent, notes, shed, scans, combined } }

saved! { Shed { what, at_ns as time, overhead_percent } }
plain!(Layers, Note, Optional, ProbeCost, Run);

/// How a recording was made from captures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Combined {
    /// In a merged recording, the capture that each process came from.
    pub(crate) sources: BTreeMap<ProcessId, Source>,
    /// The captures differ in `--layers`, so [`Run::layers`] holds for only some of them.
    pub(crate) has_mixed_layers: bool,
    /// The note of each filter that was applied.
    pub(crate) filters: Vec<String>,
}

saved! { Combined { sources, has_mixed_layers, filters } }

/// One of several merged captures.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub start_ns: u64,
    /// The indices of the GPUs that its NVML listed.
    pub gpus: Vec<u32>,
}

saved! { Source { start_ns as time, gpus as gpus } }

fn gpus(indices: &mut [u32], edit: &mut Edit) -> bool {
    indices.iter_mut().all(|index| gpu(index, edit))
}

impl Meta {
    /// Returns the GPUs that a process can have used. Those that only another capture saw are not among them.
    pub(crate) fn gpus_of(&self, process: ProcessId) -> impl Iterator<Item = &Gpu> {
        let source = self.combined.sources.get(&process);
        self.gpus.iter().filter(move |gpu| source.is_none_or(|source| source.gpus.contains(&gpu.index)))
    }

    /// Returns when the capture that holds a process began.
    pub(crate) fn start_ns_of(&self, process: ProcessId) -> u64 {
        self.combined.sources.get(&process).map_or(0, |source| source.start_ns)
    }

    /// Returns the processes that have probes, which leaves out workers. Several workers may share a number, and a
    /// worker that execs is listed again under the same PID.
    pub(crate) fn probed_processes(&self) -> impl DoubleEndedIterator<Item = (&ProcessId, &Process)> {
        self.processes.iter().filter(|(_, process)| !process.worker && !process.is_dumped)
    }

    /// Returns text such as `41, 42` for the processes that are wanted, if there are any.
    pub(crate) fn pids_text(&self, is_wanted: impl Fn(ProcessId, &Process) -> bool) -> Option<String> {
        let wanted = self.processes.iter().filter(|(id, process)| is_wanted(**id, process));
        let pids: Vec<_> = wanted.map(|(_, process)| process.pid.to_string()).collect();
        (!pids.is_empty()).then(|| pids.join(", "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The wall-clock time of time 0. All other times count from it.
    pub started_unix_ns: i64,
    /// The user's own words about the run.
    pub label: Option<String>,
    /// The heap and anonymous mappings were traced.
    pub host: bool,
    /// If `memcpy` and `memmove` were traced, the smallest size that was recorded.
    pub host_copies_min: Option<u64>,
    /// Launches had no probes. In a merged recording, that is so of at least one capture.
    #[serde(default)]
    pub no_launches: bool,
    /// Which of CUDA's layers had probes.
    #[serde(default)]
    pub layers: Layers,
    /// `--gpu-timing` was given.
    #[serde(default)]
    pub gpu_timing: bool,
    /// How many single calls to keep, if the user said.
    #[serde(default)]
    pub keep_calls: Option<u64>,
    /// It is of `gputrace dump`. A merged recording is a dump only if all of its parts are.
    #[serde(default)]
    pub is_dump: bool,
    /// Frequent calls are traced in windows now, or were at the end.
    #[serde(default)]
    pub is_sampled: bool,
    pub tracer_version: String,
    pub kernel_release: String,
    /// How the probes were attached: `uprobe_multi` or `perf`.
    pub links: String,
    /// What one probe costs, or `None` if that could not be measured.
    pub probe_cost: Option<ProbeCost>,
    /// Why the run ended, such as "the target exited". `None` while it goes on, and so in a capture cut short.
    pub ending: Option<String>,
}

impl Run {
    /// Adds the run of another capture. What only describes a run stays that of the first.
    pub(super) fn add(&mut self, other: &Self) {
        merge_fields!(self, other:
            host merged_by highest, host_copies_min merged_by highest, no_launches merged_by highest,
            gpu_timing merged_by highest, is_sampled merged_by highest;
            except is_dump, ending, probe_cost, started_unix_ns, label, layers, keep_calls, tracer_version, kernel_release, links
        );
        self.is_dump &= other.is_dump;
        self.ending = self.ending.take().and(other.ending.clone());
        self.probe_cost = self.probe_cost.filter(|_| other.probe_cost.is_some());
    }
}
