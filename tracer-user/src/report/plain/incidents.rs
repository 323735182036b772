//! Failures for want of memory, and refused frees.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT};
use crate::{
    report::table,
    text::{bytes, count},
};

const ROWS: usize = 5;

impl Page<'_> {
    pub(super) fn incidents(&mut self) -> io::Result<()> {
        let (shortages, bad_frees) = (&self.report.out_of_memory, &self.report.bad_frees);
        if !shortages.is_empty() {
            self.heading("Out of memory (latest first, with the ledger at that moment)")?;
            for row in shortages.iter().take(ROWS) {
                self.paragraph("  - ", &format!("{}; {}.", row.headline(), row.failures.when_text()))?;
                self.stack(row.failures.stack.as_deref())?;
                if !row.holders.is_empty() {
                    let holders = row.holders.iter();
                    let cells = holders.map(|it| [bytes(it.bytes), count(it.blocks), it.origin.place_text()]);
                    table::write(self.out, ["      held", "blocks", "<allocated at"], cells)?;
                }
            }
            self.more(shortages.len(), ROWS, SEE_JSON)?;
            if shortages.iter().any(|row| row.diagnosis.is_none()) {
                self.paragraph(
                    "  ",
                    "The ledger lacks other processes, blocks from before the attach, the reserves of pools, and the \
                     driver's own memory. A caching allocator may recover from such a failure by emptying its cache.",
                )?;
            }
        }
        if !bad_frees.is_empty() {
            self.heading("Refused frees")?;
            for row in bad_frees.iter().take(ROWS) {
                self.paragraph("  - ", &format!("{}; {}.", row.headline(), row.failures.when_text()))?;
                let allocation = row.block.as_ref().and_then(|block| block.stack.as_ref());
                for (what, stack) in [
                    ("refused", row.failures.stack.as_ref()),
                    ("first freed", row.first_free_stack.as_ref()),
                    ("allocated", allocation),
                ] {
                    if let Some(stack) = stack {
                        self.line(&format!("    {what} at"))?;
                        self.stack(Some(stack))?;
                    }
                }
            }
            self.more(bad_frees.len(), ROWS, SEE_JSON)?;
            if bad_frees.iter().all(|row| row.failures.stack.is_none()) {
                self.paragraph("  ", "--stacks all also records the stacks of frees.")?;
            }
        }
        Ok(())
    }

    pub(super) fn top_incidents(&mut self) -> io::Result<()> {
        let (shortages, bad_frees) = (&self.report.out_of_memory, &self.report.bad_frees);
        let firsts = [
            ("Out of memory", shortages.first().map(|row| (row.headline(), &row.failures)), shortages.len()),
            ("Refused frees", bad_frees.first().map(|row| (row.headline(), &row.failures)), bad_frees.len()),
        ];
        for (heading, first, total) in firsts {
            let Some((headline, failures)) = first else { continue };
            self.heading(heading)?;
            self.paragraph("  ", &format!("{headline}; {}.", failures.when_text()))?;
            self.more(total, 1, SEE_REPORT)?;
        }
        Ok(())
    }
}
