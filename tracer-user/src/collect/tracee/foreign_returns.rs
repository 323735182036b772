//! Sets no probe in a process that must have no return probes, while perf links of others have some in the same file.
//!
//! Before Linux 6.13 those would act at its entry probes: see `probes/returns.rs`. They outlast their gputrace by minutes,
//! so a user who tries again with `--entry-only` meets them.

use super::Tracee;
use crate::{
    collect::{Notes, Sink},
    probes::{Tracer, turns::Work},
    symbols::Elf,
};

impl Tracee {
    /// Whether a file's probes must wait for other return probes to go. If so, the run is incomplete.
    pub(super) fn awaits_foreign_returns(&mut self, elf: &Elf, tracer: &Tracer, sink: &mut impl Sink) -> bool {
        let is_exposed = self.coverage.is_entry_only(tracer) && tracer.kernel.layout.legacy.filters_returns == 0;
        let must_wait = is_exposed && Work::ProbingReturns(elf.id).is_under_way();
        if must_wait && self.awaited_files.insert(elf.id) {
            sink.note_missed(format!(
                "PID {} gets no probes in {} while another gputrace's return probes are there, since they would act \
                 on it. Those go some minutes after that run has ended, with its process probe-holder. Calls until \
                 then are not seen.",
                self.process.pid(),
                elf.path
            ));
        }
        must_wait
    }

    /// Probes the files that have waited, once they are free. Each poll calls this.
    pub fn follow_foreign_returns(&mut self, tracer: &mut Tracer, sink: &mut impl Sink) {
        let freed = self.awaited_files.extract_if(|file| !Work::ProbingReturns(*file).is_under_way()).count();
        if freed == 0 || self.stopped {
            return;
        }
        let probed = self.cover_mapped(tracer, None, sink).and_then(|()| self.cover_ahead(tracer, sink));
        match probed.and_then(|_| self.publish(tracer, sink)) {
            Ok(()) if self.awaited_files.is_empty() => {
                sink.note(format!(
                    "The other return probes have gone, and PID {} has had its own probes since.",
                    self.process.pid()
                ));
            }
            Ok(()) => {}
            Err(error) => self.note_failure(&error, sink),
        }
    }
}
