//! Gives the session what it needs to open and close the windows of `--sampled`.

use std::sync::Arc;

use super::Collector;
use crate::{
    collect::{Sink, now_ns},
    probes::{Gates, Threads, Window},
    target::{Process, ProcessId},
};

/// What a thread of its own needs to close a window.
pub(crate) struct Opened {
    pub id: ProcessId,
    pub process: Arc<Process>,
    pub window: Window,
    pub gates: Gates,
    pub threads: Threads,
    /// The process's threads that had made a call when the window opened.
    pub callers: Vec<u32>,
}

impl Collector {
    /// Lists the processes that run and have something to trace.
    pub(crate) fn traceable(&self) -> impl Iterator<Item = (ProcessId, &Arc<Process>)> {
        let running = self.roster.tracees.iter().filter(|tracee| tracee.ended_ns.is_none() && tracee.has_traced_code);
        running.map(|tracee| (tracee.id, &tracee.process))
    }

    /// Switches between sampled and exact tracing, for the processes that have nothing to trace yet and those to come.
    pub(crate) fn set_sampled(&mut self, is_sampled: bool, sink: &mut impl Sink) {
        let tracer = &mut self.roster.tracer;
        tracer.is_sampled = is_sampled;
        for tracee in self.roster.tracees.iter_mut().filter(|tracee| tracee.ended_ns.is_none()) {
            tracer.maps.gates.set_sampled(tracee.id, is_sampled);
            if !is_sampled && !tracee.has_traced_code {
                tracee.open_window(tracer, sink);
                tracer.maps.gates.set_open(tracee.id, true);
            }
        }
    }

    /// Attaches the probes on a process's frequent calls, unless it has them. They record once its gate is opened.
    /// Returns `None` if the process cannot be given probes now.
    pub(crate) fn open_window(&mut self, id: ProcessId, sink: &mut impl Sink) -> Option<Opened> {
        let (tracer, tracee) = (&mut self.roster.tracer, &mut self.roster.tracees[usize::from(id.0)]);
        tracee.open_window(tracer, sink).then(|| Opened {
            id,
            process: tracee.process.clone(),
            window: tracee.coverage.window.clone(),
            gates: tracer.maps.gates.clone(),
            threads: tracer.maps.threads.clone(),
            callers: self.decoder.in_flight.callers(id),
        })
    }

    /// Has the next poll look for threads that are inside a call which began between windows.
    pub(crate) fn search_in_flight(&mut self, id: ProcessId) {
        self.decoder.in_flight.search_again(id, now_ns());
    }
}
