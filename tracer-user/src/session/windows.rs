//! Carries out `--sampled`: opens each process's windows, has them closed, and tells the model what each stands for.

mod closer;
mod duty;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use anyhow::{Result, ensure};

use self::{
    closer::{Closed, Closer},
    duty::Duty,
};
use super::Session;
use crate::{
    collect::{
        event::{Event, Note},
        now_ns,
    },
    probes::LinkKind,
    target::{Process, ProcessId},
    topics::sampling::fold::{Stint, StintEnd},
};

/// The limit of `--sampled` without `--max-overhead`, in percent.
const DEFAULT_PERCENT: f64 = 1.0;
/// A window's length is reconsidered only once it is this old. Before that, its records may not have been read.
const REVIEW_NS: u64 = 150_000_000;
/// A window that lasts is evaluated in parts of at least this much CPU time.
const LEAST_PART_NS: u64 = 50_000_000;
/// A window that has been open for this long is searched for calls that began before it.
const SEARCH_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Windows {
    /// The limit that `--max-overhead` gave with `--sampled`. It then sheds nothing, so the settings do not have it.
    percent: Option<f64>,
    is_sampled: bool,
    /// The key has been pressed an odd number of times in this interval.
    pub is_switching: bool,
    processes: BTreeMap<ProcessId, Sampled>,
    has_noted_excess: bool,
}

struct Sampled {
    process: Arc<Process>,
    duty: Duty,
    phase: Phase,
    /// The wall clock and the process's CPU time, when they were last read.
    at_ns: u64,
    cpu_ns: u64,
    /// The CPU time at which the part of the window that has not been evaluated began, or else the rest.
    since_cpu_ns: u64,
    /// The CPU time of the rest before the window.
    rest_ns: u64,
    /// The CPU time, and the cost of frequent calls, up to which the duty knows of the window.
    observed: (u64, u64),
}

enum Phase {
    Resting,
    /// Without a closer, it stays open.
    Open {
        closer: Option<Closer>,
        opened_ns: u64,
        is_searched: bool,
    },
    Closed(Closed),
    /// The model has been given the process's last stint.
    Over,
}

impl Sampled {
    fn observe(&mut self, cpu_ns: u64, cost_ns: u64) {
        let (cpu_before, cost_before) = std::mem::replace(&mut self.observed, (cpu_ns, cost_ns));
        self.duty.observe(cost_ns - cost_before, cpu_ns.saturating_sub(cpu_before));
    }

    fn stint(&mut self, until_cpu_ns: u64, end: StintEnd) -> Stint {
        let ns = until_cpu_ns.saturating_sub(std::mem::replace(&mut self.since_cpu_ns, until_cpu_ns));
        let (rest_ns, threads) = (std::mem::take(&mut self.rest_ns), self.duty.threads());
        match end {
            StintEnd::Closed | StintEnd::Lasts => Stint { rest_ns, open_ns: ns, threads, end },
            _ if matches!(self.phase, Phase::Open { .. }) => Stint { rest_ns, open_ns: ns, threads, end },
            _ => Stint { rest_ns: rest_ns + ns, open_ns: 0, threads, end },
        }
    }

    /// Returns the stint of a process whose last window has been evaluated, or is still open.
    fn last_stint(&mut self, end: StintEnd) -> Stint {
        let is_enough =
            matches!(self.phase, Phase::Open { .. }) && self.cpu_ns >= self.since_cpu_ns + LEAST_PART_NS / 5;
        self.stint(self.cpu_ns, if is_enough { StintEnd::Lasts } else { end })
    }
}

impl Session {
    /// Says why the run cannot be sampled, if it cannot.
    pub(super) fn check_sampling(&mut self) -> Result<()> {
        ensure!(
            self.collector.tracer().programs.link_kind() == LinkKind::Multi,
            "sampling needs uprobe_multi links, which came with Linux 6.6, since a perf link takes too long to detach"
        );
        ensure!(self.fold.knows_probe_cost(), "sampling needs the cost of a probe, which could not be measured");
        ensure!(!self.collector.preloads(), "--preload traces every heap call");
        ensure!(self.settings.scan.is_none(), "--scan needs every allocation and free");
        Ok(())
    }

    /// Has the run start sampled. Call it before any process is attached.
    pub(crate) fn sample(&mut self, percent: Option<f64>) -> Result<()> {
        self.windows.percent = percent;
        self.check_sampling()?;
        self.windows.is_switching = true;
        self.switch_sampling();
        Ok(())
    }

    /// Switches between sampled and exact tracing if that has been asked for. Call it at the start of an interval.
    /// Returns whether it has.
    pub(super) fn switch_sampling(&mut self) -> bool {
        if !std::mem::take(&mut self.windows.is_switching) {
            return false;
        }
        let is_sampled = !self.windows.is_sampled;
        self.windows.is_sampled = is_sampled;
        self.collector.set_sampled(is_sampled, &mut |event: Event| self.fold.event(event));
        self.fold.set_sampled(is_sampled);
        if is_sampled {
            self.pause_gaps(true);
        }
        for sampled in self.windows.processes.values_mut() {
            if let Phase::Open { closer: Some(closer), .. } = &mut sampled.phase {
                closer.dismiss();
            }
        }
        true
    }

    /// Call it after each batch, and once before the first. All records up to `complete_to_ns` have been folded.
    pub(super) fn tend_windows(&mut self, complete_to_ns: u64) {
        if self.windows.is_sampled {
            let new = self.collector.traceable().filter(|(id, _)| !self.windows.processes.contains_key(id));
            for (id, process) in new.map(|(id, process)| (id, process.clone())).collect::<Vec<_>>() {
                self.add_sampled(id, process);
            }
        }
        let mut processes = std::mem::take(&mut self.windows.processes);
        let count = processes.len();
        for (id, sampled) in &mut processes {
            sampled.duty.processes = count;
            self.tend_window(*id, sampled, complete_to_ns);
        }
        let is_open = |sampled: &Sampled| matches!(sampled.phase, Phase::Open { closer: None, .. } | Phase::Over);
        if !self.windows.is_sampled && processes.values().all(is_open) {
            self.pause_gaps(false);
        }
        self.windows.processes = processes;
    }

    fn add_sampled(&mut self, id: ProcessId, process: Arc<Process>) {
        let Some(cpu_ns) = process.cpu_ns() else { return };
        self.fold.begin_sampling(id);
        self.fold.set_resting(id, true);
        let duty = Duty::new(
            self.windows.percent.or(self.settings.probes.max_overhead).unwrap_or(DEFAULT_PERCENT),
            self.fold.spent(id),
        );
        let (phase, at_ns, since_cpu_ns) = (Phase::Resting, now_ns(), cpu_ns);
        let sampled = Sampled { process, duty, phase, at_ns, cpu_ns, since_cpu_ns, rest_ns: 0, observed: (0, 0) };
        self.windows.processes.insert(id, sampled);
    }

    fn tend_window(&mut self, id: ProcessId, sampled: &mut Sampled, complete_to_ns: u64) {
        let (at_ns, spent) = (now_ns(), self.fold.spent(id));
        let cpu_ns = sampled.process.cpu_ns().unwrap_or(sampled.cpu_ns).max(sampled.cpu_ns);
        sampled.duty.pass(at_ns - sampled.at_ns, cpu_ns - sampled.cpu_ns, spent);
        (sampled.at_ns, sampled.cpu_ns) = (at_ns, cpu_ns);
        self.fold.take_fit(id).into_iter().for_each(|fit| sampled.duty.adapt(fit));
        let is_sampled = self.windows.is_sampled;
        match &mut sampled.phase {
            Phase::Resting if !is_sampled || sampled.duty.is_due() => self.open_window(id, sampled),
            Phase::Open { closer, opened_ns, is_searched } => {
                if let Some(closed) = closer.take_if(|closer| closer.is_finished()).and_then(Closer::finish) {
                    self.fold.set_resting(id, true);
                    return sampled.phase = Phase::Closed(closed);
                }
                if at_ns > *opened_ns + SEARCH_NS && !std::mem::replace(is_searched, true) {
                    self.collector.search_in_flight(id);
                }
                if closer.is_none() && is_sampled {
                    let window = self.collector.open_window(id, &mut |event: Event| self.fold.event(event));
                    *closer = window.and_then(|window| Closer::start(window, cpu_ns).ok());
                } else if complete_to_ns > *opened_ns + REVIEW_NS {
                    sampled.observe(cpu_ns, spent.frequent_ns);
                    if let Phase::Open { closer: Some(closer), .. } = &sampled.phase {
                        closer.set_limit(cpu_ns + sampled.duty.left_ns());
                    }
                }
            }
            _ => {}
        }
    }

    fn open_window(&mut self, id: ProcessId, sampled: &mut Sampled) {
        let Some(window) = self.collector.open_window(id, &mut |event: Event| self.fold.event(event)) else { return };
        let cpu_ns = sampled.process.cpu_ns().unwrap_or(sampled.cpu_ns);
        window.gates.set_open(id, true);
        let opened_ns = now_ns();
        self.fold.set_resting(id, false);
        sampled.rest_ns += cpu_ns.saturating_sub(std::mem::replace(&mut sampled.since_cpu_ns, cpu_ns));
        sampled.observed = (cpu_ns, self.fold.spent(id).frequent_ns);
        let chance = RandomState::new().hash_one(opened_ns) as f64 / u64::MAX as f64;
        let limit_ns = cpu_ns + sampled.duty.open(chance);
        // If there is no thread to be had, the next batch tries again.
        let closer = self.windows.is_sampled.then(|| Closer::start(window, limit_ns).ok()).flatten();
        sampled.phase = Phase::Open { closer, opened_ns, is_searched: false };
    }

    /// Hands the model the windows that can be evaluated. Call it just before an interval ends.
    pub(super) fn settle_windows(&mut self, complete_to_ns: u64) {
        let Self { windows, fold, .. } = self;
        windows.processes.retain(|id, sampled| {
            let is_kept = match sampled.phase {
                Phase::Over => false,
                // Its last stint, for the rest before this window, was evaluated with the interval before.
                Phase::Open { closer: None, .. } => windows.is_sampled || sampled.rest_ns != 0,
                _ => true,
            };
            if !is_kept {
                fold.end_sampling(*id);
            }
            is_kept
        });
        for (id, sampled) in &mut windows.processes {
            let stint = match sampled.phase {
                Phase::Closed(closed) if closed.at_ns < complete_to_ns => {
                    sampled.observe(closed.cpu_ns, fold.spent(*id).frequent_ns);
                    sampled.duty.pay(fold.charge_idle_traps(*id, closed.idle_traps));
                    sampled.phase = Phase::Resting;
                    sampled.stint(closed.cpu_ns, StintEnd::Closed)
                }
                Phase::Resting | Phase::Open { closer: None, .. } if sampled.process.has_exited() => {
                    let stint = sampled.last_stint(StintEnd::Exited);
                    sampled.phase = Phase::Over;
                    stint
                }
                Phase::Open { opened_ns, .. }
                    if complete_to_ns > opened_ns + SEARCH_NS
                        && sampled.observed.0 >= sampled.since_cpu_ns + LEAST_PART_NS =>
                {
                    sampled.stint(sampled.observed.0, StintEnd::Lasts)
                }
                _ => continue,
            };
            log::debug!("process {}: {stint:?}", id.0);
            fold.add_stint(*id, stint);
        }
        let excess = windows.processes.values().find_map(|sampled| sampled.duty.excess_percent());
        if let Some(percent) =
            excess.filter(|_| windows.is_sampled && !std::mem::replace(&mut windows.has_noted_excess, true))
        {
            let text = format!(
                "The calls that are traced between windows too, such as allocations, waits and regions, cost {percent:.1}% by \
                 themselves, which is more than --sampled may. One CUDA layer (--layers) would cost less."
            );
            self.note(Note { text, missed_calls: false });
        }
    }

    /// Leaves the windows as they are, and notes the processes' clocks. Call it when recording stops.
    pub(super) fn stop_windows(&mut self) {
        for sampled in self.windows.processes.values_mut() {
            sampled.cpu_ns = sampled.process.cpu_ns().unwrap_or(sampled.cpu_ns);
            if let Phase::Open { closer, .. } = &mut sampled.phase
                && let Some(closed) = closer.take().and_then(Closer::finish)
            {
                sampled.phase = Phase::Closed(closed);
            }
        }
    }

    /// Hands the model the last windows, and the rests after them. Call it after the last batch.
    pub(super) fn finish_windows(&mut self) {
        for (id, mut sampled) in std::mem::take(&mut self.windows.processes) {
            match sampled.phase {
                Phase::Over => continue,
                Phase::Closed(closed) => self.fold.add_stint(id, sampled.stint(closed.cpu_ns, StintEnd::Closed)),
                _ => {}
            }
            let end = if sampled.process.has_exited() { StintEnd::Exited } else { StintEnd::RunOver };
            self.fold.add_stint(id, sampled.last_stint(end));
        }
    }
}
