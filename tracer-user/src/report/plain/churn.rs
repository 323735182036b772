//! What was live at the peak, and the sites that allocate and free the most.

use std::{cmp::Reverse, io};

use super::{Page, SEE_JSON};
use crate::{
    probes::api::Space,
    report::{Bucket, or_unknown, table},
    text::{self, bytes, count, duration},
};

/// Rows shown for each space.
const ROWS: usize = 5;

/// The range that most values are in.
fn commonest(buckets: &[Bucket], show: fn(u64) -> String) -> String {
    or_unknown(buckets.iter().max_by_key(|bucket| bucket.count), |bucket| bucket.range_text(show))
}

impl Page<'_> {
    pub(super) fn peak(&mut self) -> io::Result<()> {
        let all = || self.report.tensors.iter().flat_map(|tensors| &tensors.peak).chain(&self.report.peak);
        for space in Space::WITH_TENSORS {
            let rows: Vec<_> = all().filter(|row| row.origin.space == space).collect();
            let Some(peak) = rows.first().map(|row| row.space_peak_bytes) else { continue };
            self.heading(&format!("Live at the peak of {} memory ({})", space.name(), bytes(peak)))?;
            let cells = rows.iter().take(ROWS).map(|row| {
                let share = or_unknown((peak > 0).then(|| 100.0 * row.bytes as f64 / peak as f64), text::percent);
                [bytes(row.bytes), share, count(row.blocks), row.origin.place_text()]
            });
            table::write(self.out, ["bytes", "share", "blocks", "<allocated at"], cells)?;
            self.more(rows.len(), ROWS, SEE_JSON)?;
        }
        Ok(())
    }

    pub(super) fn churn(&mut self) -> io::Result<()> {
        let all = || self.report.tensors.iter().flat_map(|tensors| &tensors.churn).chain(&self.report.churn);
        for space in Space::WITH_TENSORS {
            let mut rows: Vec<_> = all().filter(|row| row.origin.space == space && row.bytes_freed > 0).collect();
            if rows.is_empty() {
                continue;
            }
            rows.sort_by_key(|row| Reverse(row.bytes_freed));
            self.heading(&format!("Churn of {} memory (sites that free the most)", space.name()))?;
            let cells = rows.iter().take(ROWS).map(|row| {
                let (size, lifetime) = (commonest(&row.sizes, bytes), commonest(&row.lifetimes_ns, duration));
                [
                    count(row.allocs),
                    bytes(row.bytes_allocated),
                    bytes(row.bytes_freed),
                    size,
                    lifetime,
                    row.origin.place_text(),
                ]
            });
            table::write(
                self.out,
                ["allocs", "allocated", "freed", "usual size", "usual lifetime", "<allocated at"],
                cells,
            )?;
            self.more(rows.len(), ROWS, SEE_JSON)?;
            // Repeating a size is what a cache is for.
            rows.retain(|_| space != Space::Tensor);
            rows.sort_by_key(|row| Reverse((row.repeats_ns, row.repeats)));
            for (row, repeats) in rows.iter().filter_map(|row| Some((row, row.repeats_text()?))).take(ROWS) {
                self.paragraph("  - ", &format!("{}: {repeats}.", row.origin.place_text()))?;
            }
        }
        Ok(())
    }
}
