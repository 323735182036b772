//! Compares what NVML says a process holds with the process's ledger at the time of the sample.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::rounds::{Round, Rounds};
use crate::{
    model::{Gauge, Interval, Level, Merge, Meta, Parts, Process, Residency},
    samplers::Metric,
    target::{Pid, ProcessId},
    topics::memory::fold::Sites,
};

/// A round of samples is not compared with a ledger that is further ahead of it than this.
const MAX_SKEW_NS: u64 = 50_000_000;

/// What is remembered of a process from one round to the next.
#[derive(Default)]
struct ProcessHistory {
    /// The id that NVML has been seen to use for it.
    listed_as: Option<Pid>,
    /// It has a context, so NVML must list it under some id.
    has_context: bool,
    gone_ns: Option<u64>,
    gpus: BTreeSet<u32>,
    /// The estimated bytes from before the attach, or `None` until NVML's first figure.
    before_attach: Option<u64>,
    /// What the last figure had beyond the ledger.
    last_untraced: u64,
    last_ledger: BTreeMap<Option<u32>, u64>,
}

impl ProcessHistory {
    fn split(&mut self, nvml: u64, traced: u64, from_start: bool) -> Parts {
        let untraced = nvml.saturating_sub(traced);
        let estimate = self.before_attach.get_or_insert(if from_start { 0 } else { untraced });
        // Old blocks are freed unseen. It takes two samples to show that, since one can fall inside a call.
        *estimate = untraced.max(std::mem::replace(&mut self.last_untraced, untraced)).min(*estimate);
        let before_attach = untraced.min(*estimate);
        Parts {
            traced: Level::flat(traced),
            before_attach: Level::flat(before_attach),
            unexplained: Level::flat(untraced - before_attach),
            overcounted: Level::flat(traced.saturating_sub(nvml)),
        }
    }
}

#[derive(Default)]
pub struct Reconciler {
    pub rounds: Rounds,
    /// The GPUs that have no memory but the host's.
    pub sharing: BTreeSet<u32>,
    histories: FxHashMap<ProcessId, ProcessHistory>,
}

/// NVML usually lists a process by its PID on the host.
fn usual_id(process: &Process) -> Pid {
    process.host_pid.unwrap_or(process.pid)
}

/// Some drivers list a process by the PID that it has in its container.
fn inner_id(process: &Process) -> Pid {
    process.namespace_pid.unwrap_or(process.pid)
}

impl Reconciler {
    pub fn has_context(&mut self, process: ProcessId) {
        self.histories.entry(process).or_default().has_context = true;
    }

    pub fn forget(&mut self, process: ProcessId, at_ns: u64) {
        self.histories.entry(process).or_default().gone_ns = Some(at_ns);
    }

    /// Returns the GPUs that have listed the process.
    pub fn gpus_of(&self, process: ProcessId) -> Option<&BTreeSet<u32>> {
        self.histories.get(&process).map(|history| &history.gpus).filter(|gpus| !gpus.is_empty())
    }

    /// Records the rounds of samples up to `now_ns`. The ledger has the calls up to `ledger_ns`.
    pub fn settle(&mut self, now_ns: u64, ledger_ns: u64, meta: &Meta, sites: &Sites, interval: &mut Interval) {
        while let Some(round) = self.rounds.take_until(now_ns) {
            let sites = (ledger_ns <= round.time_ns.saturating_add(MAX_SKEW_NS)).then_some(sites);
            self.record_round(&round, meta, sites, interval);
        }
    }

    fn record_round(&mut self, round: &Round, meta: &Meta, sites: Option<&Sites>, interval: &mut Interval) {
        let lives = |id| self.histories.get(id).and_then(|it| it.gone_ns).is_none_or(|gone_ns| round.time_ns < gone_ns);
        let living: Vec<_> = meta.probed_processes().filter(|(id, _)| lives(*id)).collect();
        let silent: Vec<u32> =
            meta.gpus.iter().map(|gpu| gpu.index).filter(|it| !round.lists.contains_key(it)).collect();
        let mut together = BTreeMap::<u32, Option<u64>>::new();
        for &(id, process) in &living {
            let history = self.histories.entry(*id).or_default();
            let (usual, inner) = (usual_id(process), inner_id(process));
            // A stranger can have the same number, so the inner id counts only if nothing else can be meant.
            let is_only_claimant =
                || living.iter().filter(|(_, it)| [usual_id(it), inner_id(it)].contains(&inner)).count() == 1;
            if !round.find(usual).is_empty() {
                history.listed_as = Some(usual);
            } else if history.listed_as.is_none() && history.has_context && silent.is_empty() && inner != usual {
                history.listed_as = Some(inner).filter(|inner| !round.find(*inner).is_empty() && is_only_claimant());
            }
            let Some(found) = history.listed_as.map(|pid| round.find(pid)).filter(|found| !found.is_empty()) else {
                if silent.is_empty() && round.find(inner).is_empty() {
                    history.before_attach = Some(0);
                }
                continue;
            };
            for (gpu, bytes) in &found {
                let sum = together.entry(*gpu).or_insert(Some(0));
                *sum = sum.zip(*bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
            }
            let ledger = sites.filter(|_| !process.entry_only).map(|sites| {
                let own = sites.device_ledgers().filter(|(key, _)| key.process == *id);
                own.map(|(key, bytes)| (key.device, bytes)).collect()
            });
            let mut residency = sample(history, &found, &silent, ledger, process.from_start);
            // Which kinds of block NVML counts on such a GPU is not documented, so its figure is not split into parts.
            residency.parts.take_if(|_| found.keys().any(|gpu| self.sharing.contains(gpu)));
            interval.residency.entry(*id).or_default().absorb(&residency);
        }
        for (gpu, bytes) in together.into_iter().filter_map(|(gpu, bytes)| Some((gpu, bytes?))) {
            interval.gpus.absorb(&[((gpu, Metric::ProcessMemoryBytes), Gauge::of(bytes as f64))].into());
        }
    }
}

fn sample(
    history: &mut ProcessHistory,
    found: &BTreeMap<u32, Option<u64>>,
    silent: &[u32],
    ledger: Option<BTreeMap<Option<u32>, u64>>,
    from_start: bool,
) -> Residency {
    history.gpus.extend(found.keys());
    let is_whole = silent.iter().all(|gpu| !history.gpus.contains(gpu));
    let nvml = found.values().try_fold(0u64, |sum, bytes| Some(sum.saturating_add((*bytes)?))).filter(|_| is_whole);
    let without_figure = found.iter().filter(|(_, bytes)| bytes.is_none()).map(|(gpu, _)| gpu);
    let mut residency = Residency {
        nvml: nvml.map(Level::flat),
        gpus: found.iter().map(|(gpu, bytes)| (*gpu, bytes.map(Level::flat))).collect(),
        silent_gpus: silent.iter().chain(without_figure).map(|gpu| (*gpu, 1)).collect(),
        ..Residency::default()
    };
    let Some(ledger) = ledger else { return residency };
    let traced = ledger.values().copied().fold(0, u64::saturating_add);
    residency.parts = nvml.map(|nvml| history.split(nvml, traced, from_start));
    let earlier = std::mem::replace(&mut history.last_ledger, ledger);
    let kept =
        |(ordinal, bytes): (&Option<u32>, &u64)| Some((*ordinal, Level::flat(*bytes.min(earlier.get(ordinal)?))));
    residency.ordinals = history.last_ledger.iter().filter_map(kept).collect();
    residency
}
