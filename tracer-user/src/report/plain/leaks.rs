//! Leaks, their totals by class, and what was suppressed.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT};
use crate::{
    probes::api::Space,
    report::{Leak, Report, Suppressed},
    text::{bytes, counted},
};

/// Rows shown of those that are lost, and again of the others.
const LEAKS: usize = 20;
const SUMMARY_LEAKS: usize = 3;
const SUMMARY_FRAMES: usize = 3;
/// Stacks shown of a row that joins several.
const STACKS: usize = 3;
const RULES: usize = 10;

/// Tensors have a section of their own.
fn rows(report: &Report) -> impl Iterator<Item = &Leak> {
    report.leak_rows().iter().filter(|leak| leak.space != Space::Tensor)
}

/// The rows to show, lost ones first, and the rest. Many small lost rows do not push out a large one that is not lost.
fn choose(report: &Report, each: usize) -> (Vec<&Leak>, Vec<&Leak>) {
    let (mut shown, mut others): (Vec<_>, Vec<_>) = rows(report).partition(|leak| leak.class.is_lost());
    shown.sort_by_cached_key(|leak| leak.urgency());
    let mut rest = shown.split_off(each.min(shown.len()));
    rest.extend(others.split_off(each.min(others.len())));
    shown.extend(others);
    (shown, rest)
}

impl Page<'_> {
    fn leaks_heading(&mut self) -> io::Result<()> {
        self.heading("Leaks (blocks never freed, by allocating stack)")?;
        if rows(self.report).next().is_none() { self.paragraph("  ", self.report.why_no_leaks()) } else { Ok(()) }
    }

    pub(super) fn leaks(&mut self) -> io::Result<()> {
        self.leaks_heading()?;
        let (shown, rest) = choose(self.report, LEAKS);
        for (at, leak) in shown.iter().enumerate() {
            if at > 0 {
                self.line("")?;
            }
            let lead = format!("  {:4}", format!("#{}", at + 1));
            if let Some(verdict) = leak.verdict_text() {
                self.paragraph(&lead, &verdict)?;
                self.stacks_of(leak, STACKS)?;
                self.paragraph("      ", &format!("{}; {}", leak.origin_text(), leak.status_text()))?;
                self.site(leak)?;
            } else {
                let blocks = counted(leak.blocks, "block");
                self.paragraph(&lead, &format!("{} in {blocks}: {}", bytes(leak.bytes), leak.status_text()))?;
                self.paragraph("      ", &leak.origin_text())?;
                self.site(leak)?;
                self.stacks_of(leak, STACKS)?;
            }
        }
        let rest = rest.iter().map(|leak| leak.bytes).fold(0, u64::saturating_add);
        self.more(rows(self.report).count(), shown.len(), &format!("{} together; {SEE_JSON}", bytes(rest)))
    }

    fn site(&mut self, leak: &Leak) -> io::Result<()> {
        leak.owner_text().iter().try_for_each(|owner| self.paragraph("      ", owner))?;
        self.paragraph("      ", &format!("this site: {}", leak.site_text()))
    }

    pub(super) fn top_leaks(&mut self) -> io::Result<()> {
        self.leaks_heading()?;
        let (shown, _) = choose(self.report, SUMMARY_LEAKS);
        for leak in &shown {
            let (blocks, space, status) = (counted(leak.blocks, "block"), leak.space.name(), leak.status_text());
            let headline = match leak.verdict_text() {
                Some(verdict) => format!("{verdict}: {space} memory, {status}"),
                None => format!("{} of {space} memory in {blocks}: {status}", bytes(leak.bytes)),
            };
            self.paragraph("  ", &headline)?;
            leak.owner_text().iter().try_for_each(|owner| self.paragraph("      ", owner))?;
            self.line(&format!("      {}", leak.place_text()))?;
            for frame in leak.stack.iter().flat_map(|stack| stack.place_and_callers().take(SUMMARY_FRAMES).skip(1)) {
                self.line(&format!("      {}", frame.brief()))?;
            }
        }
        self.more(rows(self.report).count(), shown.len(), SEE_REPORT)
    }

    pub(super) fn leak_summary(&mut self) -> io::Result<()> {
        let Report { scans, leak_summary, suppressed, .. } = self.report;
        if !scans.is_empty() {
            self.heading("Leak summary")?;
            for totals in leak_summary.chunk_by(|one, next| one.space == next.space) {
                for (at, total) in totals.iter().enumerate() {
                    let space = if at == 0 { total.space.name() } else { "" };
                    let indent = "definitely lost".len() - total.class.words().len();
                    self.line(&format!("  {space:9}{:indent$}{}", "", total.text()))?;
                }
            }
            scans.iter().try_for_each(|scan| self.paragraph("  ", &scan.text()))?;
        }
        let Some(advice) = Suppressed::advice(suppressed) else {
            return Ok(());
        };
        self.heading("Suppressed")?;
        suppressed.iter().take(RULES).try_for_each(|row| self.paragraph("  ", &row.text()))?;
        let rest = suppressed.iter().skip(RULES).map(|row| row.bytes).fold(0, u64::saturating_add);
        self.more(suppressed.len(), RULES, &format!("{} together; {SEE_JSON}", bytes(rest)))?;
        self.paragraph("  ", advice)
    }
}
