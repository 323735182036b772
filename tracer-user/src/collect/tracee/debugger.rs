//! Sets no probe in a process while a debugger is attached to it, and catches up when the debugger has left.
//!
//! A debugger that is stopped at a breakpoint would take a new probe's `int3` for the instruction there, and skip the
//! real one. And when it removes a breakpoint that was there first, it removes the probe's too. `probes/holder.rs`
//! deals with the probes that were set before the debugger came.

use super::Tracee;
use crate::{
    collect::{Notes, Sink},
    probes::{Links, Tracer},
    target::Ptracer,
};

#[derive(Default)]
pub(super) struct Debugging {
    debugger: Option<Ptracer>,
    /// Whether some file is waiting for its probes.
    has_postponed: bool,
}

impl Tracee {
    /// Returns whether a debugger is attached now, and reports one that is new.
    pub(super) fn look_for_debugger(&mut self, sink: &mut impl Sink) -> bool {
        let pid = self.process.pid();
        let debugger = Ptracer::of(pid).filter(Ptracer::is_debugger);
        let is_new = |debugger: &&Ptracer| self.debugging.debugger.as_ref() != Some(debugger);
        if let Some(debugger) = debugger.as_ref().filter(is_new).filter(|_| self.coverage.has_probes()) {
            sink.note(format!(
                "A debugger ({debugger}) came to PID {pid}. The probes stay until it detaches, even if gputrace ends. \
                 Until then its breakpoints on traced functions may not fire, and it does not hear of new libraries. \
                 Do not step into a traced function that has one: gdb would skip an instruction of it."
            ));
        }
        self.debugging.debugger = debugger;
        self.debugging.debugger.is_some()
    }

    /// Whether probes must wait for the debugger that was last seen. If so, the run is incomplete.
    pub(super) fn postpones_probes(&mut self, sink: &mut impl Sink) -> bool {
        let Some(debugger) = &self.debugging.debugger else { return self.debugging.has_postponed };
        if !std::mem::replace(&mut self.debugging.has_postponed, true) {
            sink.note_missed(format!(
                "PID {} is under a debugger ({debugger}), and no probe is set in it until that detaches. Calls to \
                 libraries that have no probes yet are not seen.",
                self.process.pid()
            ));
        }
        true
    }

    pub(super) fn has_postponed_probes(&self) -> bool {
        self.debugging.has_postponed
    }

    /// Sets the postponed probes if the debugger has left. It can come and go at any time, so each poll calls this.
    /// `is_detaching` says that old probes are being removed, which may be on the same addresses as the new ones.
    pub fn follow_debugger(&mut self, tracer: &mut Tracer, is_detaching: bool, sink: &mut impl Sink) {
        let must_wait = self.look_for_debugger(sink) || is_detaching || Links::are_parked(Some(self.process.pid()));
        if must_wait || self.stopped || !std::mem::take(&mut self.debugging.has_postponed) {
            return;
        }
        // The second look finds what was mapped before the loader's probe was in place.
        let probed = (0..2).try_for_each(|_| self.look(tracer, sink).map(drop));
        match probed.and_then(|()| self.cover_ahead(tracer, sink)).and_then(|_| self.publish(tracer, sink)) {
            Ok(()) => {
                sink.note(format!("The debugger has left PID {}, which has had its probes since.", self.process.pid()));
            }
            Err(error) => self.note_failure(&error, sink),
        }
    }
}
