//! The [`Collector`] hands each record and each periodic job to the part that deals with it.
//!
//! - [`Roster`] holds the traced processes, and attaches and detaches their probes.
//! - [`Children`] follows forks, execs and exits, and has the roster attach to new processes.
//! - [`Decoder`] turns the other records into events.
//! - [`Losses`] reports what the ring buffer had no room for.
//! - [`Budget`] gives up optional probes when tracing costs too much.

mod blind_window;
mod children;
mod decoder;
mod preloading;
mod windows;
mod worker_rows;
mod workers;

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use gputrace_ebpf::{
    record::{self, kind},
    unwind::End,
};
use rustc_hash::FxHasher;

pub(crate) use self::windows::Opened;
use self::{children::Children, decoder::Decoder, preloading::Preloading};
use super::{
    Batch, Budget, PaceRecord, Sink, Subject,
    context::Context,
    event::{self, Event},
    losses::Losses,
    now_ns,
    ownership::Ownership,
    python::Step,
    reader::Record,
    roster::Roster,
    tracee::Arrival,
};
use crate::{
    probes::{Links, Tracer},
    samplers::socket::Socket,
    symbols::{Cut, Frame, Location, StackId},
    target::{Pid, Process, ProcessId},
};

pub struct Collector {
    roster: Roster,
    children: Children,
    decoder: Decoder,
    losses: Losses,
    /// Only `run --host --preload` has this.
    preloading: Option<Preloading>,
    /// The limit of `--max-overhead`, if that was given.
    pub budget: Option<Budget>,
}

impl Collector {
    pub fn new(tracer: Tracer) -> Result<Self> {
        let (children, losses, preloading, budget) = Default::default();
        Ok(Self { roster: Roster::new(tracer), children, decoder: Decoder::new()?, losses, preloading, budget })
    }

    /// Has the heap traced by the helpers that connect to `socket`.
    pub(crate) fn preload(&mut self, socket: Socket) {
        self.preloading = Some(Preloading::new(socket));
    }

    pub(crate) fn preloads(&self) -> bool {
        self.preloading.is_some()
    }

    /// Starts tracing a process. `held` says that none of its code has run yet.
    pub fn attach(&mut self, process: Process, held: bool, sink: &mut impl Sink) -> Result<&event::Process> {
        let id = self.roster.admit(Arc::new(process), if held { Arrival::Held } else { Arrival::Chosen }, sink)?;
        Ok(&self.roster.tracees[usize::from(id.0)].description)
    }

    /// Has it trace only the processes that `ownership` grants it. Call it before any is attached.
    pub(crate) fn share(&mut self, ownership: Arc<dyn Ownership>) {
        self.children.ownership = Some(ownership);
    }

    /// Returns whether a process is this collector's to trace, and stops following it if it is not.
    pub(crate) fn claim(&mut self, process: &Process, sink: &mut impl Sink) -> bool {
        self.children.claim(process, &mut self.roster, sink)
    }

    /// Traces the descendants that the traced processes have by now.
    pub fn attach_descendants(&mut self, sink: &mut impl Sink) {
        self.children.attach_descendants(&mut self.roster, sink);
    }

    /// Turns the records of a batch into events, and acts on the forks, execs and exits among them.
    pub fn batch(&mut self, batch: &Batch, sink: &mut impl Sink) {
        let Self { roster, children, decoder, budget, preloading, .. } = self;
        preloading.iter_mut().for_each(Preloading::accept);
        for record @ Record { bytes, call, .. } in batch.records() {
            if preloading.as_mut().is_some_and(|it| !it.precede(record, roster, decoder, sink)) {
                continue;
            }
            match call.header.kind {
                kind::FORK | kind::EXEC | kind::EXIT => children.record(&record::read(bytes), roster, sink),
                _ if children.released.contains(&ProcessId(call.header.process)) => {}
                kind::CALL => decoder.call(call, roster, budget, sink),
                kind::CALL_PAIR => {
                    let pair = record.inner_call().into_iter().chain([call]);
                    pair.for_each(|call| decoder.call(call, roster, budget, sink));
                }
                _ => decoder.other(call.header, bytes, roster, sink),
            }
        }
        children.advance(batch.complete_to_ns, roster, sink);
        if let Some(preloading) = preloading {
            let is_pending = |pid| children.unprobed().any(|other| other == pid);
            preloading.advance(batch.complete_to_ns, is_pending, roster, decoder, sink);
        }
        roster.tidy(batch.complete_to_ns);
        children.released.retain(|id| !roster.tracees[usize::from(id.0)].is_retired);
    }

    /// Lists the processes that the model has been told of.
    pub fn processes(&self) -> impl Iterator<Item = (ProcessId, &Arc<Process>)> {
        self.roster.tracees.iter().filter(|tracee| tracee.introduced).map(|tracee| (tracee.id, &tracee.process))
    }

    /// Lists the processes that still run, and that were chosen or have something to trace.
    pub fn busy(&self) -> impl Iterator<Item = Pid> {
        self.roster.busy()
    }

    /// Lists every process that is followed, whether or not it has probes or anything to trace.
    pub(crate) fn followed(&self) -> impl Iterator<Item = Pid> {
        let running = self.roster.tracees.iter().filter(|tracee| tracee.ended_ns.is_none());
        running.map(|tracee| tracee.process.pid()).chain(self.children.unprobed())
    }

    /// Counts the processes that have ended and keep their id.
    pub(crate) fn ended(&self) -> usize {
        self.roster.tracees.iter().filter(|tracee| tracee.introduced && tracee.ended_ns.is_some()).count()
    }

    /// Returns a process that a signal has ended since the last call, with that signal.
    pub(crate) fn take_killed(&mut self) -> Option<(Pid, i32)> {
        self.roster.killed.take()
    }

    /// Takes the workers that have been listed since the last call, each with the id of its row.
    pub(crate) fn new_workers(&mut self) -> impl Iterator<Item = (ProcessId, Arc<Process>)> {
        self.children.workers.unsampled.drain(..)
    }

    /// Gives an id to a stack that a dump has read and named.
    pub(crate) fn import_stack(&mut self, locations: Vec<Location>, cut: Option<Cut>, sink: &mut impl Sink) -> StackId {
        self.decoder.stacks.import(locations, cut, sink)
    }

    /// Gives an id to a sample of a thread, whose native frames lie in the files of `owner`. Returns `None` if those
    /// have been given up.
    pub(crate) fn import_sample(
        &mut self,
        owner: ProcessId,
        steps: Vec<Step<Frame>>,
        end: End,
        sink: &mut impl Sink,
    ) -> Option<StackId> {
        let (Roster { tracer, tracees, .. }, Decoder { stacks, symbolizer, .. }) =
            (&mut self.roster, &mut self.decoder);
        let tracee = tracees.get_mut(usize::from(owner.0)).filter(|tracee| !tracee.is_retired)?;
        Some(stacks.of_sample(steps, end, &mut Context { tracee, tracer, symbolizer, sink }))
    }

    /// Takes the records of gaps and wake-ups that the batches have had since the last call.
    pub(crate) fn take_pace_records(&mut self) -> Vec<PaceRecord> {
        std::mem::take(&mut self.decoder.pace)
    }

    /// Lists the processes that still run, workers included, unless `version` says that the caller has that list.
    pub(crate) fn subjects(&self, version: &mut u64) -> Option<Vec<Subject>> {
        let tracees = || self.roster.tracees.iter().filter(|tracee| tracee.ended_ns.is_none());
        let mut hasher = FxHasher::default();
        for tracee in tracees() {
            let files = (tracee.space.modules().count(), tracee.generation, tracee.python.interpreter().is_some());
            (tracee.process.pid(), tracee.introduced, files).hash(&mut hasher);
        }
        self.children.workers.opened().for_each(|(_, row, worker)| (row, worker.pid()).hash(&mut hasher));
        if std::mem::replace(version, hasher.finish()) == *version {
            return None;
        }
        let probed = tracees().map(|tracee| Subject {
            process: tracee.process.clone(),
            row: tracee.introduced.then_some(tracee.id),
            owner: tracee.id,
            parent: tracee.description.parent,
            space: Arc::new(tracee.space.clone()),
            python: tracee.python.interpreter().cloned().map(Arc::new),
        });
        let probed: Vec<_> = probed.collect();
        let workers = self.children.workers.opened().filter_map(|(worker, row, process)| {
            let ancestor = probed.iter().find(|it| it.owner == worker.ancestor.id)?;
            Some(Subject { process: process.clone(), row, parent: Some(worker.parent), ..ancestor.clone() })
        });
        Some(workers.chain(probed.iter().cloned()).collect())
    }

    /// Tells the model of the ranks that have loaded CUDA and made no call yet, as those that wait for the others to start.
    pub(crate) fn introduce_ranks(&mut self, sink: &mut impl Sink) {
        let is_rank = |it: &event::Process| it.rank.is_some() && !it.libraries.is_empty();
        let ranks = self.roster.tracees.iter_mut().filter(|it| !it.is_retired && is_rank(&it.description));
        ranks.for_each(|tracee| tracee.introduce(sink));
    }

    pub(crate) fn tracer(&mut self) -> &mut Tracer {
        &mut self.roster.tracer
    }

    pub fn missing_regions(&self) -> impl Iterator<Item = &str> {
        self.roster.tracer.missing_regions()
    }

    pub fn is_moving_a_block(&self, process: ProcessId) -> bool {
        let helper = self.roster.tracees.get(usize::from(process.0)).and_then(|tracee| tracee.heap_helper.as_ref());
        helper.map_or_else(|| self.roster.tracer.maps.is_moving_a_block(process), |it| it.memory.is_moving_a_block())
    }

    /// Whether `--preload` has missed heap calls of the program that a process runs. The note comes only when that ends.
    pub(crate) fn misses_heap_calls(&self, process: ProcessId) -> bool {
        self.roster.tracees.get(usize::from(process.0)).is_some_and(|tracee| {
            tracee.heap_helper.as_ref().map_or(tracee.began_without_heap_probes, |it| it.memory.is_bypassed())
        })
    }

    /// Reports what does not come through the ring buffer: lost calls, open calls and names. It also enforces the
    /// budget.
    pub fn poll(&mut self, sink: &mut impl Sink) {
        let Self { roster, children, decoder, losses, budget, .. } = self;
        let began_ns = now_ns();
        let notices_lost = losses.poll(&roster.tracer, &mut |event: Event| {
            if let Event::Lost { process, .. } = event {
                roster.tracees.get_mut(usize::from(process.0)).into_iter().for_each(|tracee| tracee.introduce(sink));
            }
            sink(event);
        });
        if notices_lost {
            children.find_again(roster, sink);
        }
        children.report(sink);
        roster.poll(notices_lost, sink);
        if let Some(budget) = budget.as_mut().filter(|_| !roster.tracer.is_sampled) {
            budget.enforce(roster, sink);
        }
        decoder.poll(roster, sink);
        roster.tracer.flush_log();
        roster.polled_ns = began_ns;
    }

    /// Passes on names as they are found. Returns how many are still being looked up after `timeout`.
    pub fn await_names(&mut self, timeout: Duration, sink: &mut impl Sink) -> usize {
        self.decoder.await_names(timeout, sink)
    }

    /// Stops recording new calls of the given process, or of all.
    pub fn stop(&mut self, only: Option<ProcessId>) {
        self.roster.stop(only);
    }

    /// Sends the last events. Returns the probes, which the caller detaches when there is time.
    pub fn finish(mut self, sink: &mut impl Sink) -> Links {
        self.children.finish(&mut self.roster, sink);
        self.roster.tracees.iter_mut().for_each(|tracee| drop(preloading::end_program(tracee, sink)));
        self.missing_regions().for_each(|name| super::regions::note_missing(name, sink));
        self.roster.tracees.iter_mut().map(|tracee| tracee.retire()).collect()
    }
}
