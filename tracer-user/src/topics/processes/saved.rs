//! What a capture keeps of processes, and of their counters from `/proc`.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    collect::event::{Children, LateLibrary, Library, Pids, Process, PyTorch},
    model::{Level, Merge, edit::optional_time, merge::highest, merge_fields, plain, saved},
    samplers::{ProcSample, Spent, ThreadSample},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Each `Vm` and `Rss` line of its status, in bytes.
    pub memory: BTreeMap<Arc<str>, Level>,
    pub threads: Option<Level>,
    pub spent: Option<Spent>,
    pub by_thread: Option<ThreadSample>,
}

saved! { Counters: Merge { memory, threads, spent, by_thread } weight = 80; }

impl Counters {
    pub(crate) fn of(sample: ProcSample) -> Self {
        Self {
            memory: sample.memory.into_iter().map(|(name, bytes)| (name, Level::flat(bytes))).collect(),
            threads: Some(Level::flat(sample.threads)),
            spent: sample.spent,
            by_thread: sample.by_thread,
        }
    }

    /// Returns user and system time together, where one core is 100.
    pub fn cpu_percent(&self) -> Option<f64> {
        let spent = self.spent?;
        percent(spent.user_ns.saturating_add(spent.system_ns), spent.elapsed_ns)
    }

    /// Returns the share of the time in which the busiest thread had a CPU or waited for one.
    pub fn busiest_thread_percent(&self) -> Option<f64> {
        let threads = self.by_thread?;
        // The kernel books a wait for a CPU when it ends, which can be in a later sample.
        Some(percent(threads.busiest_ns?, threads.elapsed_ns)?.min(100.0))
    }
}

fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

saved! { Spent: Merge { elapsed_ns, user_ns, system_ns, minor_faults, major_faults } }
saved! { ThreadSample: Merge { elapsed_ns, voluntary_switches, involuntary_switches, busiest_ns } }
saved! {
    Process {
        pid, namespace_pid, host_pid, parent, rank, visible_devices, hostname, gap_ns, late_libraries,
        seen_until_ns as optional_time, command, held, from_start, entry_only, libraries, allocators, pytorch, worker,
        earlier_workers, has_unprobed_cuda, is_dumped,
    }
}
plain!(Children, LateLibrary, Library, PyTorch);

impl Children {
    /// Adds the children of another capture.
    pub(crate) fn add(&mut self, other: &Self) {
        merge_fields!(self, other:
            count, probed, workers, longest_gap_ns merged_by highest,
            doubtful merged_by add_pids, untraced merged_by add_pids
        );
    }
}

fn add_pids(all: &mut Pids, Pids { count, first }: &Pids) {
    all.count.absorb(count);
    all.first.extend(first);
    all.first.truncate(Pids::NAMED);
}
