//! Folds the dumps that are taken during a trace.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    collect::event::{BlockId, TensorTracing},
    model::{Fold, Interval, LedgerKey, Merge, SiteId, Tables},
    probes::api::Space,
    target::{Pid, ProcessId},
    topics::{
        census::{
            fold::{Coverage, site_holders},
            saved::Census,
        },
        communicators::saved::Member,
        threads::saved::Threads,
    },
};

/// The threads and the communicators of one dump.
#[derive(Clone, Default)]
struct Picture {
    threads: BTreeMap<ProcessId, Threads>,
    communicators: BTreeMap<ProcessId, Vec<Member>>,
}

#[derive(Default)]
pub(super) struct Dumped {
    /// When the latest dump began, until the job is seen to go on.
    pending_ns: Option<u64>,
    /// The processes that the recording has threads of.
    listed: BTreeSet<ProcessId>,
    /// The latest dump that the user asked for. It stays, or comes back, when the job goes on.
    wanted: Picture,
    /// When the latest interval with work in it ended.
    worked_ns: Option<u64>,
    /// The processes whose census is whole, or has named the holder of a growing site.
    served: BTreeSet<ProcessId>,
}

impl Dumped {
    pub fn close(&mut self, interval: &Interval, may_work_unseen: bool, tables: &mut Tables) {
        if may_work_unseen || interval.has_work() {
            self.worked_ns = Some(interval.end_ns);
        }
        if self.worked_ns > self.pending_ns {
            self.resume(tables);
        }
    }

    fn resume(&mut self, tables: &mut Tables) {
        if self.pending_ns.take().is_some() {
            self.wanted.threads.values_mut().for_each(|threads| threads.has_resumed = true);
            self.show(self.wanted.clone(), tables);
        }
    }

    fn show(&mut self, Picture { threads, communicators }: Picture, tables: &mut Tables) {
        for process in std::mem::replace(&mut self.listed, threads.keys().copied().collect()) {
            tables.threads.insert(process, Threads::default());
            tables.communicators.insert(process, Vec::new());
        }
        tables.threads.extend(threads);
        tables.communicators.extend(communicators);
    }
}

impl Fold {
    /// Returns the run's time of a moment on the events' clock.
    pub(crate) fn run_ns(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.origin_ns)
    }

    /// Returns when the latest interval with [work](Interval::has_work) in it ended.
    pub(crate) fn worked_ns(&self) -> Option<u64> {
        self.dumped.worked_ns
    }

    /// Returns when the latest of the calls began that have been open since `ns`. Both are on the events' clock.
    pub(crate) fn latest_call_open_since(&self, ns: u64) -> Option<u64> {
        self.tasks.open_since().filter(|start_ns| *start_ns <= ns).max()
    }

    /// Returns the latest process to have had this PID, workers included.
    pub(crate) fn listed_process(&self, pid: Pid) -> Option<ProcessId> {
        let worker = || self.meta.processes.iter().find(|(_, process)| process.pid == pid).map(|(id, _)| *id);
        self.process_of(pid).or_else(worker)
    }

    /// Replaces the threads and the communicators of any earlier dump. This one began at `began_ns`, on the events' clock.
    pub(crate) fn add_threads(
        &mut self,
        mut threads: BTreeMap<ProcessId, Threads>,
        communicators: BTreeMap<ProcessId, Vec<Member>>,
        began_ns: u64,
        is_wanted: bool,
    ) {
        for (process, dumped) in &mut threads {
            dumped.at_ns = Some(self.run_ns(began_ns));
            for thread in &mut dumped.threads {
                thread.callers = self.tasks.callers_since(*process, thread.id, began_ns);
            }
        }
        let picture = Picture { threads, communicators };
        if is_wanted {
            self.dumped.wanted = picture.clone();
        }
        self.dumped.pending_ns = Some(self.run_ns(began_ns));
        self.dumped.show(picture, &mut self.tables);
    }

    /// Notes that the job has ended well, so that it was not stuck at the latest dump.
    pub(crate) fn job_succeeded(&mut self) {
        self.dumped.resume(&mut self.tables);
    }

    /// Replaces any earlier census of the process. Returns the growing sites that it names a holder of.
    pub(crate) fn add_census(
        &mut self,
        process: ProcessId,
        mut census: Census,
        began_ns: u64,
    ) -> BTreeMap<SiteId, Coverage> {
        let (blocks, growing) = (std::mem::take(&mut census.blocks), self.growing_tensors(process));
        if let Some(state) = self.processes.get(&process) {
            let tensors = state.tensors.ledger.blocks.iter().map(|(address, entry)| (*address, entry));
            let uncached = state.ledger.blocks.0.iter().filter_map(|(id, block)| match id {
                BlockId::Address(address) => Some((*address, &block.entry)),
                _ => None,
            });
            census.sites = site_holders(
                &blocks,
                tensors.chain(state.tensors.survivors()).chain(uncached),
                &growing.keys().copied().collect(),
                began_ns,
            );
        }
        let joined: BTreeSet<_> = census.sites.iter().filter(|it| it.held_by.is_some()).map(|it| it.site).collect();
        let mut seen = BTreeMap::<_, u64>::new();
        // One that was cut short may not have come to the blocks that have no holder.
        let looked_at = census.sites.iter().filter(|holder| holder.held_by.is_some() || !census.is_partial);
        looked_at.for_each(|holder| seen.entry(holder.site).or_default().absorb(&holder.bytes));
        let names_any = !joined.is_empty();
        // One that ran out of time before it came to the holders says less than an earlier one that did not.
        let serves = names_any || !census.is_partial;
        if serves || !self.dumped.served.contains(&process) {
            self.tables.census.insert(process, Census { at_ns: Some(self.run_ns(began_ns)), ..census });
        }
        self.dumped.served.extend(serves.then_some(process));
        // The few blocks that windows have met stand for all that are estimated.
        let is_sampled = self.sampling.has(process);
        let coverage = |(site, held)| (site, Coverage { held, seen: if is_sampled { held } else { seen[&site] } });
        growing.into_iter().filter(|(site, _)| joined.contains(site)).map(coverage).collect()
    }

    /// Returns the live bytes of each site of a process whose tensors were growing when the latest interval ended.
    pub(crate) fn growing_tensors(&self, process: ProcessId) -> BTreeMap<SiteId, u64> {
        let pytorch = self.meta.processes.get(&process).and_then(|process| process.pytorch.as_ref());
        if pytorch.is_none_or(|pytorch| pytorch.tensors == TensorTracing::NotWanted) {
            return BTreeMap::new();
        }
        // Without PyTorch's cache, each tensor is a block of CUDA's own.
        let is_cached = self.processes.get(&process).is_some_and(|state| state.tensors.has_reported());
        let space = if is_cached { Space::Tensor } else { Space::Device };
        let (_, held) = self.sites.holders(|ledger: LedgerKey| (ledger.process, ledger.space) == (process, space));
        let growing = held.into_iter().filter(|(site, _)| self.sites.growth(*site, self.interval.start_ns).is_some());
        growing.map(|(site, held)| (site, held.bytes)).collect()
    }
}
