//! The report as plain text for people, in full or as a summary.

mod findings;
mod run;
mod tables;

use std::io;

use unicode_width::UnicodeWidthStr;

use super::{Report, Shown, Stack, lines::Lines};
use crate::text::{self, printable};

/// Sentences are hard to read in longer lines.
const PROSE_WIDTH: usize = 100;

/// The answer comes first: findings and how far to trust them, then memory, then the rest.
pub(super) fn write(report: &Report, out: &mut Lines) -> io::Result<()> {
    let mut page = Page { report, out, folding: Folding::of(report), is_summary: false };
    page.header()?;
    page.findings()?;
    page.quality()?;
    page.tables()?;
    if !report.run.dump {
        page.overhead()?;
    }
    page.processes()
}

pub(super) fn write_summary(report: &Report, out: &mut Lines) -> io::Result<()> {
    let mut page = Page { report, out, folding: Folding::of(report), is_summary: true };
    page.header()?;
    page.findings()?;
    page.tables()?;
    page.gpu_states()?;
    page.quality()
}

struct Page<'a, 'out> {
    report: &'a Report,
    out: &'a mut Lines<'out>,
    folding: Folding,
    is_summary: bool,
}

impl Page<'_, '_> {
    /// Wrapped, with the later lines indented as far as `lead` reaches.
    fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        let indent = lead.width();
        for (at, line) in
            text::wrap(&printable(text), PROSE_WIDTH.min(self.out.width).saturating_sub(indent)).into_iter().enumerate()
        {
            self.out.line(&format!("{:indent$}{line}", if at == 0 { lead } else { "" }))?;
        }
        Ok(())
    }

    /// Says that rows are left out, with their `totals`, and where to see them.
    fn more(&mut self, (omitted, noun): (usize, &str), mut totals: Vec<String>) -> io::Result<()> {
        totals.push(if self.is_summary { "see `gputrace report`" } else { "--format json lists them all" }.into());
        match omitted {
            0 => Ok(()),
            more => self.out.line(&format!("  … and {} {noun}: {}", text::count(more as u64), totals.join("; "))),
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
