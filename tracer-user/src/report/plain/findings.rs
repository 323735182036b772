//! What to look at first.

use std::io;

use super::Page;

/// Frames shown of a finding's stack, from the place outwards.
const FRAMES: usize = 4;

impl Page<'_, '_> {
    /// A summary has only the first sentence of each.
    pub(super) fn findings(&mut self) -> io::Result<()> {
        let (findings, standouts) = (&self.report.findings, &self.report.ranks.standouts);
        if !findings.is_empty() || !standouts.is_empty() {
            self.out.heading("Findings")?;
        }
        for (number, finding) in (1..).zip(findings) {
            if self.is_summary {
                self.paragraph("  ! ", &finding.message)?;
                continue;
            }
            self.paragraph(&format!("  {number}. "), &finding.message)?;
            self.paragraph("     Why: ", &finding.evidence)?;
            let frames = finding.stack.iter().flat_map(|stack| stack.place_and_callers().take(FRAMES));
            for (at, frame) in frames.enumerate() {
                self.out.line(&format!("     {:5}{}", if at == 0 { "At:" } else { "" }, frame.brief()))?;
            }
            self.paragraph("     Try: ", &finding.advice)?;
        }
        standouts.iter().try_for_each(|standout| self.paragraph("  ! ", &standout.message))
    }
}
