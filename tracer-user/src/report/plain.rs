//! The report as plain text for people, in full or as a digest.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Call, Report, Stack, UNKNOWN, Usage, metric_label, metric_text, or_unknown, table};
use crate::{
    probes::api,
    text::{self, bytes, count, counted, duration, printable},
};

const WIDTH: usize = 100;
const LEAKS: usize = 20;
const KERNELS: usize = 40;
const CALL_STACKS: usize = 10;
const SUMMARY_CALLS: usize = 5;
const SUMMARY_LEAKS: usize = 3;
const SUMMARY_FRAMES: usize = 3;
const SEE_JSON: &str = "--format json lists them all";
const SEE_REPORT: &str = "see `gputrace report`";

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page { report, out };
    page.title()?;
    page.processes()?;
    page.findings()?;
    page.quality()?;
    page.calls()?;
    page.copies()?;
    page.kernels()?;
    if !report.calls.is_empty() || !report.leaks.is_empty() {
        page.memory()?;
        page.ledgers()?;
        page.leaks()?;
    }
    page.call_stacks()?;
    page.gpus()?;
    page.overhead()?;
    page.last_calls()
}

pub(super) fn write_summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page { report, out };
    page.title()?;
    page.top_calls()?;
    if !report.calls.is_empty() || !report.leaks.is_empty() {
        page.memory()?;
        page.top_leaks()?;
    }
    page.quality()
}

struct Page<'a> {
    report: &'a Report,
    out: &'a mut dyn Write,
}

impl Page<'_> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text).trim_end())
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.line(text)
    }

    /// Wrapped, with the later lines indented as far as `lead` reaches.
    fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        let indent = lead.width();
        for (at, line) in text::wrap(&printable(text), WIDTH - indent).into_iter().enumerate() {
            writeln!(self.out, "{:indent$}{line}", if at == 0 { lead } else { "" })?;
        }
        Ok(())
    }

    fn more(&mut self, total: usize, shown: usize, advice: &str) -> io::Result<()> {
        match total.saturating_sub(shown) {
            0 => Ok(()),
            more => self.line(&format!("  … and {} more: {advice}", count(more as u64))),
        }
    }

    fn title(&mut self) -> io::Result<()> {
        let run = &self.report.run;
        let started = run.started.as_ref().map(|time| format!(" from {time}")).unwrap_or_default();
        let ending = run.ending.as_ref().map(|ending| format!("; {ending}")).unwrap_or_default();
        self.paragraph("", &format!("Traced for {}{started}{ending}", duration(run.elapsed_ns)))?;
        run.label.iter().try_for_each(|label| self.paragraph("", label))
    }

    fn processes(&mut self) -> io::Result<()> {
        for process in &self.report.processes {
            let since = if process.from_start { "from its start" } else { "attached while running" };
            self.paragraph(&format!("  pid {}  ", process.pid), &format!("{} ({since})", process.command))?;
            for library in &process.libraries {
                let stepped = match library.stepped {
                    0 => String::new(),
                    stepped => format!(", {stepped} single-stepped"),
                };
                let probes = counted(library.probes.into(), "probe");
                self.line(&format!("    {:7}  {} ({probes}{stepped})", library.layer.name(), library.path))?;
            }
        }
        Ok(())
    }

    fn findings(&mut self) -> io::Result<()> {
        if !self.report.findings.is_empty() {
            self.heading("Findings")?;
        }
        self.report.findings.iter().try_for_each(|finding| self.paragraph("  ! ", &finding.message))
    }

    fn quality(&mut self) -> io::Result<()> {
        let quality = &self.report.quality;
        let verdict = if quality.complete { "complete" } else { "INCOMPLETE, calls were or may have been missed" };
        self.heading(&format!("Quality: {verdict}; {} lost", counted(quality.counters.lost_events, "event")))?;
        quality.notes.iter().try_for_each(|note| self.paragraph("  - ", note))
    }

    /// Returns whether there are calls to list.
    fn calls_heading(&mut self) -> io::Result<bool> {
        if !self.report.calls.is_empty() {
            return self.heading("Calls (host time spent in the call, not GPU time)").map(|()| true);
        }
        self.heading("Calls")?;
        let reason = if self.report.has_cuda() {
            "None: CUDA was loaded, but no traced function was called while gputrace was attached."
        } else {
            "None: no CUDA library was mapped while gputrace was attached. If CUDA runs in another process, such as a \
             worker, trace that one. `gputrace doctor --pid N` shows what would be probed."
        };
        self.paragraph("  ", reason).map(|()| false)
    }

    fn calls(&mut self) -> io::Result<()> {
        if !self.calls_heading()? {
            return Ok(());
        }
        let calls = &self.report.calls;
        let time = |ns| or_unknown(ns, duration);
        let rows = calls.iter().map(|call| {
            let share = or_unknown(call.probe_percent(), |percent| match percent {
                ..1.0 => "<1%".into(),
                _ => format!("~{percent:.0}%"),
            });
            let (errors, lost) = (or_unknown(call.errors, count), nonzero(call.lost, count));
            let (total, mean) = (time(call.total_ns), time(call.mean_ns));
            [call.name.to_string(), count(call.count), lost, errors, call.bytes_text(), total, mean, share]
        });
        table::write(self.out, ["<function", "count", "lost", "errors", "bytes", "total", "mean", "probe"], rows)?;
        for call in calls {
            for error in &call.error_codes {
                self.line(&format!("  {} failed: {}", call.name, error.text()))?;
            }
        }
        let timed: Vec<&Call> = calls.iter().filter(|call| call.p50_ns.is_some()).collect();
        if timed.is_empty() {
            return Ok(());
        }
        self.heading("Latency")?;
        let rows = timed.iter().map(|call| {
            let [min, p50, p90, p99, p999, max] =
                [call.min_ns, call.p50_ns, call.p90_ns, call.p99_ns, call.p999_ns, call.max_ns].map(time);
            [call.name.to_string(), min, p50, p90, p99, p999, max]
        });
        table::write(self.out, ["<function", "min", "p50", "p90", "p99", "p99.9", "max"], rows)?;
        let caveat = match self.report.overhead.as_ref().and_then(|overhead| overhead.cost.inside_ns) {
            Some(ns) => format!(
                "About {} of every latency is the probe's own, and more where a call makes other traced calls. The \
                 probe column above estimates that share of the mean.",
                duration(ns)
            ),
            None => "Every latency includes some of the probe's own time, which could not be measured.".into(),
        };
        self.paragraph("  ", &caveat)
    }

    fn top_calls(&mut self) -> io::Result<()> {
        if !self.calls_heading()? {
            return Ok(());
        }
        let calls = &self.report.calls;
        let rows = calls.iter().take(SUMMARY_CALLS).map(|call| {
            let [total, p50, p99, max] =
                [call.total_ns, call.p50_ns, call.p99_ns, call.max_ns].map(|ns| or_unknown(ns, duration));
            let errors = or_unknown(call.errors, count);
            [call.name.to_string(), count(call.count), errors, call.bytes_text(), total, p50, p99, max]
        });
        table::write(self.out, ["<function", "count", "errors", "bytes", "total", "p50", "p99", "max"], rows)?;
        let errors = calls.iter().skip(SUMMARY_CALLS).filter_map(|call| call.errors).fold(0, u64::saturating_add);
        let errors = nonzero(errors, |errors| format!(", which have {}", counted(errors, "error")));
        self.more(calls.len(), SUMMARY_CALLS, &format!("{SEE_REPORT} for those{errors}"))
    }

    fn copies(&mut self) -> io::Result<()> {
        if self.report.copies.is_empty() {
            return Ok(());
        }
        self.heading("Copies")?;
        let rows = self.report.copies.iter().map(|copies| {
            [copies.direction.name().into(), count(copies.count), copies.bytes_text(), or_unknown(copies.failed, count)]
        });
        table::write(self.out, ["<direction", "count", "bytes", "failed"], rows)
    }

    fn kernels(&mut self) -> io::Result<()> {
        let kernels = &self.report.kernels;
        if kernels.is_empty() {
            return Ok(());
        }
        self.heading("Kernels")?;
        let rows = kernels.iter().take(KERNELS).map(|kernel| {
            let [grid, block] = kernel.shape_text();
            let (failed, shared) = (or_unknown(kernel.failed, count), or_unknown(kernel.dynamic_shared_bytes, bytes));
            [count(kernel.count), failed, grid, block, shared, kernel.name_text().into()]
        });
        table::write(self.out, ["launches", "failed", "grid", "block", "shared", "<kernel"], rows)?;
        self.more(kernels.len(), KERNELS, SEE_JSON)
    }

    fn memory(&mut self) -> io::Result<()> {
        let spaces = self.report.memory.spaces().into_iter();
        let used = spaces.filter(|(_, usage)| usage.is_none_or(|usage| usage.allocs > 0));
        let rows: Vec<_> = used.map(|(space, usage)| usage_row(space.name().into(), usage)).collect();
        if rows.is_empty() {
            return Ok(());
        }
        self.heading("Memory (allocated while tracing)")?;
        table::write(self.out, usage_headings("<space"), rows)
    }

    /// Only where they say more than the totals do.
    fn ledgers(&mut self) -> io::Result<()> {
        let ledgers = &self.report.ledgers;
        if ledgers.windows(2).all(|pair| (pair[0].pid, pair[0].device) == (pair[1].pid, pair[1].device)) {
            return Ok(());
        }
        self.heading("Memory by process and device")?;
        let rows = ledgers.iter().map(|ledger| {
            let pid = or_unknown(ledger.pid, |pid| pid.to_string());
            let device = or_unknown(ledger.device, |device| device.to_string());
            usage_row(format!("{pid}, {device}, {}", ledger.space.name()), Some(ledger.usage))
        });
        table::write(self.out, usage_headings("<pid, device, space"), rows)
    }

    fn leaks_heading(&mut self) -> io::Result<()> {
        self.heading("Leaks (blocks never freed, by allocating stack)")?;
        if self.report.leaks.is_empty() { self.paragraph("  ", self.report.why_no_leaks()) } else { Ok(()) }
    }

    fn leaks(&mut self) -> io::Result<()> {
        self.leaks_heading()?;
        let leaks = &self.report.leaks;
        for (at, leak) in leaks.iter().take(LEAKS).enumerate() {
            if at > 0 {
                writeln!(self.out)?;
            }
            let amount = format!("{} in {}: {}", bytes(leak.bytes), counted(leak.blocks, "block"), leak.status_text());
            self.paragraph(&format!("  {:4}", format!("#{}", at + 1)), &amount)?;
            self.paragraph("      ", &leak.origin_text())?;
            self.paragraph("      ", &format!("this site: {}", leak.site_text()))?;
            self.stack(leak.stack.as_deref())?;
        }
        let rest = leaks.iter().skip(LEAKS).map(|leak| leak.bytes).fold(0, u64::saturating_add);
        self.more(leaks.len(), LEAKS, &format!("{} together; {SEE_JSON}", bytes(rest)))
    }

    fn top_leaks(&mut self) -> io::Result<()> {
        self.leaks_heading()?;
        for leak in self.report.leaks.iter().take(SUMMARY_LEAKS) {
            let (blocks, space) = (counted(leak.blocks, "block"), leak.space.name());
            self.paragraph(
                "  ",
                &format!("{} of {space} memory in {blocks}: {}", bytes(leak.bytes), leak.status_text()),
            )?;
            self.line(&format!("      {}", leak.place_text()))?;
            for frame in leak
                .stack
                .iter()
                .flat_map(|stack| stack.frames.iter().skip(stack.place_index() + 1).take(SUMMARY_FRAMES - 1))
            {
                self.line(&format!("      {}", frame.brief()))?;
            }
        }
        self.more(self.report.leaks.len(), SUMMARY_LEAKS, SEE_REPORT)
    }

    fn stack(&mut self, stack: Option<&Stack>) -> io::Result<()> {
        let Some(stack) = stack else {
            return self.line("        No stack was recorded.");
        };
        let place = stack.place_index();
        for (at, frame) in stack.frames.iter().enumerate() {
            let source = frame.source().map(|source| format!("  {source}")).unwrap_or_default();
            let (mark, inlined) = (if at == place { '>' } else { ' ' }, if frame.inlined { " (inlined)" } else { "" });
            self.line(&format!("      {mark} {}{inlined}{source}", frame.name()))?;
        }
        stack.cut_text().iter().try_for_each(|cut| self.paragraph("        ", cut))
    }

    fn call_stacks(&mut self) -> io::Result<()> {
        let rows = &self.report.call_stacks;
        if !rows.is_empty() {
            self.heading("Calls by stack")?;
        }
        for row in rows.iter().take(CALL_STACKS) {
            let (total, pid) = (or_unknown(row.total_ns, duration), or_unknown(row.pid, |pid| pid.to_string()));
            self.line(&format!("  {}: {}, total {total}, pid {pid}", row.name, counted(row.count, "call")))?;
            self.stack(row.stack.as_deref())?;
        }
        self.more(rows.len(), CALL_STACKS, SEE_JSON)
    }

    fn gpus(&mut self) -> io::Result<()> {
        for gpu in &self.report.gpus {
            let [name, uuid] = [&gpu.name, &gpu.uuid].map(|text| text.as_deref().unwrap_or(UNKNOWN));
            self.heading(&format!("GPU {}: {name} ({uuid})", gpu.index))?;
            let rows = gpu.metrics.iter().map(|(metric, reading)| {
                let [mean, max, last] = match reading {
                    Some(reading) => [reading.mean, reading.max, reading.last].map(|value| metric_text(*metric, value)),
                    None => [UNKNOWN; 3].map(String::from),
                };
                [metric_label(*metric).into(), mean, max, last]
            });
            table::write(self.out, ["<NVML", "mean", "max", "last"], rows)?;
        }
        Ok(())
    }

    fn overhead(&mut self) -> io::Result<()> {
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

    fn last_calls(&mut self) -> io::Result<()> {
        let events = &self.report.events;
        if events.last.is_empty() {
            return Ok(());
        }
        let dropped = nonzero(events.dropped, |dropped| format!("; {} more are in the totals only", count(dropped)));
        self.heading(&format!("Last calls (the capture keeps {}{dropped})", counted(events.kept, "single call")))?;
        let rows = events.last.iter().map(|event| {
            let function = event.function.as_ref();
            let status = or_unknown(event.returned, |(_, status)| match status {
                0 => "ok".into(),
                code => function
                    .and_then(|function| api::error_name(function.layer, code))
                    .unwrap_or_else(|| format!("error {code}")),
            });
            [
                format!("{:.6} s", event.start_ns as f64 / 1e9),
                or_unknown(event.pid, |pid| pid.to_string()),
                event.thread.to_string(),
                or_unknown(function, |function| function.name.to_string()),
                event.bytes.map(bytes).unwrap_or_default(),
                or_unknown(event.returned, |(ns, _)| duration(ns)),
                status,
            ]
        });
        table::write(self.out, ["at", "pid", "thread", "<function", "bytes", "took", "<status"], rows)
    }
}

fn nonzero(number: u64, show: impl FnOnce(u64) -> String) -> String {
    if number == 0 { String::new() } else { show(number) }
}

fn usage_headings(name: &str) -> [&str; 9] {
    [name, "live", "blocks", "peak", "allocs", "allocated", "frees", "freed", "released"]
}

fn usage_row(name: String, usage: Option<Usage>) -> [String; 9] {
    let cell = |show: fn(Usage) -> String| or_unknown(usage, show);
    [
        name,
        cell(|usage| bytes(usage.live_bytes)),
        cell(|usage| count(usage.live_blocks)),
        cell(|usage| bytes(usage.peak_bytes)),
        cell(|usage| count(usage.allocs)),
        cell(|usage| bytes(usage.bytes_allocated)),
        cell(|usage| count(usage.frees)),
        cell(|usage| bytes(usage.bytes_freed)),
        cell(|usage| nonzero(usage.released_bytes, bytes)),
    ]
}
