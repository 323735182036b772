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

use std::io;

use unicode_width::UnicodeWidthStr;

use super::{Report, Shown, Stack, table::Lines};
use crate::text::{self, count, printable};

/// Sentences are hard to read in longer lines.
const PROSE_WIDTH: usize = 100;
const SEE_JSON: &str = "--format json lists them all";
const SEE_REPORT: &str = "see `gputrace report`";

/// The answer comes first: findings and how far to trust them, then memory, then the rest.
pub(super) fn write(report: &Report, out: &mut Lines) -> io::Result<()> {
    let mut page = Page { report, folding: Folding::of(report), out: &mut Lines { out: out.out, width: out.width } };
    page.title()?;
    page.subject()?;
    page.findings()?;
    page.quality()?;
    page.incidents()?;
    page.in_flight(true)?;
    page.gpu_memory()?;
    page.tensors()?;
    if has_memory(report) {
        page.memory()?;
        page.leaks()?;
        page.leak_summary()?;
        page.ledgers()?;
        page.pools()?;
        page.virtual_memory()?;
        page.peak()?;
        page.churn()?;
    }
    page.handles()?;
    page.marks()?;
    page.ranks()?;
    page.calls()?;
    page.waits()?;
    page.copies()?;
    page.transfers()?;
    page.kernels()?;
    page.kernel_resources()?;
    page.unnamed_kernels()?;
    page.graphs()?;
    page.gpu_timing()?;
    page.regions()?;
    page.tree()?;
    page.call_stacks()?;
    page.gpus()?;
    page.cuda_devices()?;
    page.reconciliation()?;
    page.slow_calls()?;
    page.counters()?;
    page.overhead()?;
    page.last_calls()?;
    page.processes()
}

pub(super) fn write_summary(report: &Report, out: &mut Lines) -> io::Result<()> {
    let mut page = Page { report, folding: Folding::of(report), out: &mut Lines { out: out.out, width: out.width } };
    page.title()?;
    page.standouts()?;
    page.top_findings()?;
    page.top_incidents()?;
    page.in_flight(false)?;
    page.gpu_memory()?;
    page.top_tensors()?;
    if has_memory(report) {
        page.memory()?;
        page.top_leaks()?;
        page.leak_summary()?;
    }
    page.top_handles()?;
    page.top_calls()?;
    page.top_gpu_timing()?;
    page.chosen_regions()?;
    page.gpu_states()?;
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
    folding: Folding,
    out: &'a mut Lines<'a>,
}

impl Page<'_> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        self.out.line(text)
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        self.out.heading(text)
    }

    /// Wrapped, with the later lines indented as far as `lead` reaches.
    fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        let indent = lead.width();
        for (at, line) in
            text::wrap(&printable(text), PROSE_WIDTH.min(self.out.width).saturating_sub(indent)).into_iter().enumerate()
        {
            self.line(&format!("{:indent$}{line}", if at == 0 { lead } else { "" }))?;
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
        write_stack(stack, &mut self.folding, self.out)
    }
}

/// How one text writes its stacks.
pub(super) struct Folding {
    pub all_frames: bool,
    /// Says how to see the folded frames. It is written once, below the first stack that has a fold.
    pub hint: Option<&'static str>,
}

impl Folding {
    fn of(report: &Report) -> Self {
        Self { all_frames: report.all_frames, hint: Some("(gputrace report --all-frames shows the folded frames.)") }
    }
}

pub(super) fn write_stack(stack: Option<&Stack>, folding: &mut Folding, out: &mut Lines) -> io::Result<()> {
    const INDENT: &str = "        ";
    let Some(stack) = stack else { return out.line(&format!("{INDENT}No stack was recorded.")) };
    let mut hint = None;
    for shown in stack.lines(folding.all_frames) {
        let line = match shown {
            Shown::Frame { frame, is_place } => {
                let source = frame.source().map(|source| format!("  {source}")).unwrap_or_default();
                let (mark, inlined) = (if is_place { '>' } else { ' ' }, if frame.inlined { " (inlined)" } else { "" });
                // The name of an instance of a template can fill a screen.
                let room = out.width.saturating_sub(INDENT.len() + inlined.len() + source.width()).max(out.width / 2);
                let name = Some(frame.name()).filter(|name| name.width() <= room).unwrap_or_else(|| frame.short_name());
                format!("      {mark} {}{inlined}{source}", text::elide(&name, room))
            }
            Shown::Folded(text) => {
                hint = hint.or(folding.hint.take());
                format!("{INDENT}{text}")
            }
        };
        out.line(&line)?;
    }
    let cut = stack.cut_text().unwrap_or_default();
    let lines = text::wrap(&cut, PROSE_WIDTH.min(out.width) - INDENT.len());
    lines.into_iter().chain(hint).try_for_each(|line| out.line(&format!("{INDENT}{line}")))
}

fn nonzero(number: u64, show: impl FnOnce(u64) -> String) -> String {
    if number == 0 { String::new() } else { show(number) }
}
