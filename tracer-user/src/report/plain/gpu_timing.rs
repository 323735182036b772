//! Time on the GPU.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT};
use crate::{
    report::{GpuRow, extent_text, or_unknown, table},
    text::{bytes, count, duration},
};

const ROWS: usize = 40;
const SUMMARY_ROWS: usize = 5;
const STACKS: usize = 5;

impl Page<'_> {
    pub(super) fn gpu_timing(&mut self) -> io::Result<()> {
        let work = self.gpu_table(ROWS, SEE_JSON)?;
        if work.iter().any(|row| row.start_delay_ns.is_some() || row.queue_delay_ns.is_some()) {
            self.heading("Mean delay before the GPU started")?;
            let rows = work.iter().take(ROWS).filter(|row| row.start_delay_ns.or(row.queue_delay_ns).is_some());
            let rows = rows.map(|row| {
                let [start, queue, submit] =
                    [row.start_delay_ns, row.queue_delay_ns, row.submit_delay_ns].map(|ns| or_unknown(ns, duration));
                [start, queue, submit, work_text(row)]
            });
            table::write(self.out, ["since call", "queued", "submitted", "<work"], rows)?;
        }
        for (at, row) in work.iter().filter(|row| row.stack.is_some()).take(STACKS).enumerate() {
            if at == 0 {
                self.heading("GPU time by stack")?;
            }
            self.line(&format!("  {}: {}", or_unknown(row.total_ns, duration), work_text(row)))?;
            self.stack(row.stack.as_deref())?;
        }
        Ok(())
    }

    pub(super) fn top_gpu_timing(&mut self) -> io::Result<()> {
        self.gpu_table(SUMMARY_ROWS, SEE_REPORT).map(drop)
    }
}

impl<'a> Page<'a> {
    /// Returns all the rows.
    fn gpu_table(&mut self, shown: usize, advice: &str) -> io::Result<&'a [GpuRow]> {
        let Some(timing) = &self.report.gpu_timing else { return Ok(&[]) };
        self.heading("GPU time (from CUPTI; unverified on hardware)")?;
        if timing.work.is_empty() {
            let reason = match timing.lost_records {
                None => "Unknown: CUPTI recorded in no process. The notes on quality say why.",
                Some(_) => "None: CUPTI delivered no record.",
            };
            return self.paragraph("  ", reason).map(|()| &[][..]);
        }
        let several = self.report.processes.len() > 1;
        let rows = timing.work.iter().take(shown).map(|row| {
            [
                row.pid.filter(|_| several).map(|pid| pid.to_string()).unwrap_or_default(),
                row.device.map(|device| device.to_string()).unwrap_or_default(),
                count(row.count),
                if row.timed == row.count { String::new() } else { count(row.timed) },
                or_unknown(row.total_ns, duration),
                or_unknown(row.mean_ns, duration),
                row.bytes.map(bytes).unwrap_or_default(),
                row.bytes_per_second.map(|rate| format!("{}/s", bytes(rate as u64))).unwrap_or_default(),
                row.launched_by.as_deref().unwrap_or_default().into(),
                work_text(row),
            ]
        });
        let headings = ["pid", "device", "count", "timed", "total", "mean", "bytes", "bandwidth", "<call", "<work"];
        table::write(self.out, headings, rows)?;
        self.more(timing.work.len(), shown, advice).map(|()| &timing.work[..])
    }
}

fn work_text(row: &GpuRow) -> String {
    match row.grid.zip(row.block) {
        Some((grid, block)) => format!("{} <<<{}, {}>>>", row.name, extent_text(grid), extent_text(block)),
        None => row.name.clone(),
    }
}
