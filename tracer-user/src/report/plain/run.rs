//! What was traced, how well and at what cost.

use std::io;

use super::Page;
use crate::{
    model::Pids,
    report::{children, or_unknown},
    text::{self, counted, duration},
};

impl Page<'_> {
    pub(super) fn title(&mut self) -> io::Result<()> {
        let run = &self.report.run;
        let started = run.started.as_ref().map(|time| format!(" from {time}")).unwrap_or_default();
        let ending = run.ending.as_ref().map(|ending| format!("; {ending}")).unwrap_or_default();
        self.paragraph("", &format!("Traced for {}{started}{ending}", duration(run.elapsed_ns)))?;
        run.label.iter().try_for_each(|label| self.paragraph("", label))
    }

    /// What was traced, and to what the report has been narrowed. The notes say what each filter leaves whole.
    pub(super) fn subject(&mut self) -> io::Result<()> {
        self.paragraph("", &self.report.subject_text())?;
        let mut filters = self.report.run.filters.iter().filter_map(|note| note.split(". ").next());
        filters.try_for_each(|filter| self.paragraph("", filter.trim_end_matches('.')))
    }

    pub(super) fn processes(&mut self) -> io::Result<()> {
        self.heading("Processes, and their probed libraries")?;
        let has_machines = self.report.processes.windows(2).any(|pair| pair[0].hostname != pair[1].hostname);
        for process in self.report.processes.iter().filter(|process| !process.worker) {
            let mut remarks = process.remarks();
            remarks.extend(process.hostname.iter().filter(|_| has_machines).map(|name| format!("on {name}")));
            remarks.push(match process.gap_ns {
                Some(gap_ns) => format!("from {} after its fork", duration(gap_ns)),
                None if process.is_late(&self.report.run) => "attached while running".into(),
                None => "from its start".into(),
            });
            let text = format!("{} ({})", process.command, remarks.join(", "));
            self.paragraph(&format!("  pid {}  ", process.pid), &text)?;
            for library in &process.libraries {
                let stepped = match library.stepped {
                    0 => String::new(),
                    stepped => format!(", {stepped} single-stepped"),
                };
                let probes = counted(library.probes.into(), "probe");
                self.line(&format!("    {:7}  {} ({probes}{stepped})", library.layer.name(), library.path))?;
            }
            process.allocators.iter().try_for_each(|path| self.line(&format!("    heap     {path}")))?;
        }
        self.workers()
    }

    /// A data loader can have any number of workers, so they share a line.
    fn workers(&mut self) -> io::Result<()> {
        let rows = self.report.processes.iter().filter(|process| process.worker);
        let mut pids = Pids::default();
        for row in rows {
            pids.add(row.pid);
            pids.count = pids.count.saturating_add(row.earlier_workers);
        }
        if pids.count == 0 { Ok(()) } else { self.paragraph("  forked workers  ", &children::named(&pids)) }
    }

    pub(super) fn quality(&mut self) -> io::Result<()> {
        let quality = &self.report.quality;
        let verdict = if quality.complete { "complete" } else { "INCOMPLETE, calls were or may have been missed" };
        self.heading(&format!("Quality: {verdict}; {} lost", counted(quality.counters.lost_events, "event")))?;
        quality.notes.iter().try_for_each(|note| self.paragraph("  - ", note))
    }

    pub(super) fn overhead(&mut self) -> io::Result<()> {
        self.heading("Overhead (estimated, without stack walks)")?;
        let text = self.report.overhead.as_ref().map_or_else(
            || "Unknown: the cost of a probe could not be measured.".into(),
            |overhead| {
                format!(
                    "{} over all threads; {} of the busiest thread's time. A call costs {}, or {} with no return probe.",
                    duration(overhead.total_ns),
                    or_unknown(overhead.busiest_thread_percent, text::percent),
                    or_unknown(overhead.cost.call_ns, duration),
                    duration(overhead.cost.entry_ns),
                )
            },
        );
        self.paragraph("  ", &text)
    }
}
