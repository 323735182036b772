//! What was traced, on which GPUs, how well and at what cost.

use std::io;

use super::Page;
use crate::{
    model::Pids,
    report::{UNKNOWN, children, metric_text, or_unknown},
    samplers::Metric,
    text::{self, counted, duration},
    topics::processes::tables::has_machines,
};

/// Devices that a summary shows.
const SUMMARY_GPUS: usize = 8;

impl Page<'_, '_> {
    pub(super) fn header(&mut self) -> io::Result<()> {
        let run = &self.report.run;
        let subject = (!self.is_summary).then(|| self.report.subject_text());
        let mut lines = [run.span_text()].into_iter().chain(run.label.clone()).chain(subject).chain(run.filter_texts());
        lines.try_for_each(|line| self.paragraph("", &line))
    }

    /// A line for each device: how busy it was over the run, and how it stood at the end.
    pub(super) fn gpu_states(&mut self) -> io::Result<()> {
        let gpus = &self.report.gpus;
        if !gpus.is_empty() {
            self.out.heading("GPUs (by NVML, for all of their processes)")?;
        }
        for gpu in gpus.iter().take(SUMMARY_GPUS) {
            let mean = |metric| Some(metric_text(metric, gpu.reading(metric)?.mean));
            let last = |metric| Some(metric_text(metric, gpu.reading(metric)?.last));
            let was_throttled = gpu.reading(Metric::ThrottledPercent).is_some_and(|reading| reading.max > 0.0);
            let memory = last(Metric::MemoryUsedBytes).zip(last(Metric::MemoryTotalBytes));
            let parts = [
                gpu.name.clone(),
                mean(Metric::UtilizationPercent).map(|busy| format!("busy {busy} of the time")),
                mean(Metric::ThrottledPercent).filter(|_| was_throttled).map(|share| format!("throttled {share}")),
                memory.map(|(used, total)| format!("{used} of {total} used at the end")),
                last(Metric::HostAvailableBytes)
                    .map(|bytes| format!("shares the host's memory, of which {bytes} was available at the end")),
                last(Metric::TemperatureCelsius),
                last(Metric::PowerWatts),
            ];
            let state = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
            self.paragraph(&format!("  GPU {}: ", gpu.index), if state.is_empty() { UNKNOWN } else { &state })?;
        }
        self.more((gpus.len().saturating_sub(SUMMARY_GPUS), "more"), Vec::new())
    }

    pub(super) fn processes(&mut self) -> io::Result<()> {
        self.out.heading(if self.report.run.dump { "Processes" } else { "Processes, and their probed libraries" })?;
        let has_machines = has_machines(self.report);
        for process in self.report.processes.iter().filter(|process| !process.worker) {
            let mut remarks = process.remarks();
            remarks.extend(process.hostname.iter().filter(|_| has_machines).map(|name| format!("on {name}")));
            remarks.push(match process.gap_ns {
                _ if process.dumped => "dumped".into(),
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
                self.out.line(&format!("    {:7}  {} ({probes}{stepped})", library.layer.name(), library.path))?;
            }
            process.allocators.iter().try_for_each(|path| self.out.line(&format!("    heap     {path}")))?;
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
        if self.report.run.dump {
            return quality.notes.iter().enumerate().try_for_each(|(at, note)| {
                if at == 0 { self.out.heading("Notes") } else { Ok(()) }.and_then(|()| self.paragraph("  - ", note))
            });
        }
        let verdict =
            if quality.has_missed { "INCOMPLETE, calls were or may have been missed" } else { quality.word() };
        self.out.heading(&format!("Quality: {verdict}; {} lost", counted(quality.counters.lost_events, "event")))?;
        quality.notes.iter().try_for_each(|note| self.paragraph("  - ", note))
    }

    pub(super) fn overhead(&mut self) -> io::Result<()> {
        self.out.heading("Overhead (estimated)")?;
        let text = self.report.overhead.as_ref().map_or_else(
            || "Unknown: the cost of a probe could not be measured.".into(),
            |overhead| {
                format!(
                    "{} over all threads; {} of the busiest thread's time. In a tight loop a call costs {}, or {} with no \
                     return probe.",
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
