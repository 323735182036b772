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
mod worker_rows;
mod workers;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use gputrace_ebpf::record::{self, kind};

use self::{children::Children, decoder::Decoder};
use super::{
    Batch, Budget, Sink,
    event::{self, Event},
    losses::Losses,
    now_ns,
    reader::Record,
    roster::Roster,
    tracee::Arrival,
};
use crate::{
    probes::{Links, Tracer},
    symbols::{Cut, Location, StackId},
    target::{Pid, Process, ProcessId},
};

pub struct Collector {
    roster: Roster,
    children: Children,
    decoder: Decoder,
    losses: Losses,
    /// The limit of `--max-overhead`, if that was given.
    pub budget: Option<Budget>,
}

impl Collector {
    pub fn new(tracer: Tracer) -> Result<Self> {
        let (children, losses, budget) = Default::default();
        Ok(Self { roster: Roster::new(tracer), children, decoder: Decoder::new()?, losses, budget })
    }

    /// Starts tracing a process. `held` says that none of its code has run yet.
    pub fn attach(&mut self, process: Process, held: bool, sink: &mut impl Sink) -> Result<&event::Process> {
        let id = self.roster.admit(Arc::new(process), if held { Arrival::Held } else { Arrival::Chosen }, sink)?;
        Ok(&self.roster.tracees[usize::from(id.0)].description)
    }

    /// Traces the descendants that the traced processes have by now.
    pub fn attach_descendants(&mut self, sink: &mut impl Sink) {
        self.children.attach_descendants(&mut self.roster, sink);
    }

    /// Turns the records of a batch into events, and acts on the forks, execs and exits among them.
    pub fn batch(&mut self, batch: &Batch, sink: &mut impl Sink) {
        let Self { roster, children, decoder, budget, .. } = self;
        for record @ Record { bytes, call, .. } in batch.records() {
            match call.header.kind {
                kind::CALL => decoder.call(call, roster, budget, sink),
                kind::CALL_PAIR => {
                    let pair = record.inner_call().into_iter().chain([call]);
                    pair.for_each(|call| decoder.call(call, roster, budget, sink));
                }
                kind::FORK | kind::EXEC | kind::EXIT => children.record(&record::read(bytes), roster, sink),
                _ => decoder.other(call.header, bytes, roster, sink),
            }
        }
        children.advance(batch.complete_to_ns, roster, sink);
        roster.tidy(batch.complete_to_ns);
    }

    /// Lists the processes that the model has been told of.
    pub fn processes(&self) -> impl Iterator<Item = (ProcessId, &Arc<Process>)> {
        self.roster.tracees.iter().filter(|tracee| tracee.introduced).map(|tracee| (tracee.id, &tracee.process))
    }

    /// Lists the processes that still run, and that were chosen or have something to trace.
    pub fn busy(&self) -> impl Iterator<Item = Pid> {
        self.roster.busy()
    }

    /// Takes the workers that have been listed since the last call, each with the id of its row.
    pub(crate) fn new_workers(&mut self) -> impl Iterator<Item = (ProcessId, Arc<Process>)> {
        self.children.workers.unsampled.drain(..)
    }

    /// Gives an id to a stack that a dump has read and named.
    pub(crate) fn import_stack(&mut self, locations: Vec<Location>, cut: Option<Cut>, sink: &mut impl Sink) -> StackId {
        self.decoder.stacks.import(locations, cut, sink)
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
        self.roster.tracer.maps.is_moving_a_block(process)
    }

    /// Reports what does not come through the ring buffer: lost calls, open calls and names. It also enforces the
    /// budget.
    pub fn poll(&mut self, sink: &mut impl Sink) {
        let Self { roster, children, decoder, losses, budget } = self;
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
        if let Some(budget) = budget {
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
        self.missing_regions().for_each(|name| super::regions::note_missing(name, sink));
        self.roster.tracees.iter_mut().map(|tracee| tracee.retire()).collect()
    }
}
