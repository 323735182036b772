//! The handles that were never destroyed.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT};
use crate::report::Handles;

const HEADING: &str = "Handles (never destroyed, by creating stack)";
const ROWS: usize = 10;
const SUMMARY_ROWS: usize = 3;

impl Page<'_> {
    /// Only a row that leaks or grows has its whole stack.
    pub(super) fn handles(&mut self) -> io::Result<()> {
        let (rows, suppressed) = (&self.report.handles, &self.report.suppressed_handles);
        if rows.is_empty() && suppressed.is_empty() {
            return Ok(());
        }
        self.heading(HEADING)?;
        for row in rows.iter().take(ROWS) {
            self.handles_headline(row)?;
            if row.leaking || row.grows() {
                self.paragraph("      ", &format!("{}; {}", row.site_text(), row.origin_text()))?;
                self.stack(row.stack.as_deref())?;
            }
        }
        self.more(rows.len(), ROWS, SEE_JSON)?;
        suppressed.iter().take(ROWS).try_for_each(|row| self.paragraph("  Suppressed: ", &row.text()))?;
        self.more(suppressed.len(), ROWS, SEE_JSON)
    }

    /// The leaking rows alone.
    pub(super) fn top_handles(&mut self) -> io::Result<()> {
        let leaking: Vec<_> = self.report.handles.iter().filter(|row| row.leaking).collect();
        if !leaking.is_empty() {
            self.heading(HEADING)?;
        }
        leaking.iter().take(SUMMARY_ROWS).try_for_each(|row| self.handles_headline(row))?;
        self.more(leaking.len(), SUMMARY_ROWS, SEE_REPORT)
    }

    fn handles_headline(&mut self, row: &Handles) -> io::Result<()> {
        let pid = if self.report.processes.len() > 1 { format!(", {}", row.origin_text()) } else { String::new() };
        self.paragraph("  ", &format!("{} from {}{pid}: {}", row.count_text(), row.place_text(), row.status_text()))
    }
}
