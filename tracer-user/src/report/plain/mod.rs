//! The report as plain text for people, in full or as a digest.

mod calls;
mod churn;
mod correlation;
mod findings;
mod gpu_timing;
mod gpus;
mod handles;
mod holdings;
mod incidents;
mod kernels;
mod leaks;
mod memory;
mod ranks;
mod regions;
mod run;
mod tensors;
mod transfers;

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Report, Shown, Stack};
use crate::text::{self, count, printable};

const WIDTH: usize = 100;
const SEE_JSON: &str = "--format json lists them all";
const SEE_REPORT: &str = "see `gputrace report`";

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page { report, out };
    page.title()?;
    page.processes()?;
    page.findings()?;
    page.quality()?;
    page.incidents()?;
    page.gpu_memory()?;
    page.tensors()?;
    page.ranks()?;
    page.in_flight(true)?;
    page.calls()?;
    page.waits()?;
    page.copies()?;
    page.transfers()?;
    page.kernels()?;
    page.kernel_resources()?;
    page.unnamed_kernels()?;
    page.graphs()?;
    page.gpu_timing()?;
    if has_memory(report) {
        page.memory()?;
        page.ledgers()?;
        page.pools()?;
        page.virtual_memory()?;
        page.leaks()?;
        page.leak_summary()?;
        page.peak()?;
        page.churn()?;
    }
    page.handles()?;
    page.marks()?;
    page.regions()?;
    page.tree()?;
    page.call_stacks()?;
    page.gpus()?;
    page.cuda_devices()?;
    page.reconciliation()?;
    page.slow_calls()?;
    page.counters()?;
    page.overhead()?;
    page.last_calls()
}

pub(super) fn write_summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page { report, out };
    page.title()?;
    page.standouts()?;
    page.top_findings()?;
    page.gpu_memory()?;
    page.top_tensors()?;
    page.top_calls()?;
    page.in_flight(false)?;
    page.top_gpu_timing()?;
    page.top_incidents()?;
    if has_memory(report) {
        page.memory()?;
        page.top_leaks()?;
        page.leak_summary()?;
    }
    page.top_handles()?;
    page.quality()
}

fn has_memory(report: &Report) -> bool {
    report.run.host
        || !report.calls.is_empty()
        || !report.leaks.is_empty()
        || !report.scans.is_empty()
        || report.tensors.is_some()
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

    fn stack(&mut self, stack: Option<&Stack>) -> io::Result<()> {
        write_stack(stack, self.out)
    }
}

pub(super) fn write_stack(stack: Option<&Stack>, out: &mut dyn Write) -> io::Result<()> {
    const INDENT: &str = "        ";
    let Some(stack) = stack else { return writeln!(out, "{INDENT}No stack was recorded.") };
    for shown in stack.shown() {
        let line = match shown {
            Shown::Frame { frame, is_place } => {
                let source = frame.source().map(|source| format!("  {source}")).unwrap_or_default();
                let (mark, inlined) = (if is_place { '>' } else { ' ' }, if frame.inlined { " (inlined)" } else { "" });
                format!("      {mark} {}{inlined}{source}", frame.name())
            }
            Shown::Folded(text) => format!("{INDENT}{text}"),
        };
        writeln!(out, "{}", printable(&line).trim_end())?;
    }
    let cut = stack.cut_text().unwrap_or_default();
    text::wrap(&cut, WIDTH - INDENT.len())
        .into_iter()
        .filter(|line| !line.is_empty())
        .try_for_each(|line| writeln!(out, "{INDENT}{line}"))
}

fn nonzero(number: u64, show: impl FnOnce(u64) -> String) -> String {
    if number == 0 { String::new() } else { show(number) }
}
