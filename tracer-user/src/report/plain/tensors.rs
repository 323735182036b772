//! PyTorch's tensors: what each GPU's memory is made of, and which lines hold it.

use std::{cmp::Reverse, io};

use super::{Page, SEE_JSON, SEE_REPORT};
use crate::{
    model::Trend,
    report::{Leak, or_unknown, table},
    text::{bytes, count, counted, duration},
};

const PLACES: usize = 20;
const SUMMARY_PLACES: usize = 5;
const PICTURES: usize = 8;
/// The places that are shown with their stacks, and the stacks of each.
const OPENED: usize = 5;
const STACKS: usize = 3;

impl<'a> Page<'a> {
    pub(super) fn gpu_memory(&mut self) -> io::Result<()> {
        let Some(tensors) = self.report.tensors.as_ref().filter(|it| !it.gpu_memory.is_empty()) else { return Ok(()) };
        self.heading("GPU memory of each process (absolute; the parts add up to NVML's figure)")?;
        let cells = tensors.gpu_memory.iter().take(PICTURES).map(|row| {
            let [seen, earlier, free, outside, unexplained] = row.parts().map(|(_, part)| or_unknown(part, bytes));
            let name = format!("{}, pid {}", row.device_text(), or_unknown(row.pid, |pid| pid.to_string()));
            let excess = row.overcounted_bytes.filter(|bytes| *bytes != 0).map(bytes).unwrap_or_default();
            [name, or_unknown(row.nvml_bytes, bytes), seen, earlier, free, outside, unexplained, excess]
        });
        let [seen, earlier, free, outside, unexplained] = tensors.gpu_memory[0].parts().map(|(name, _)| name);
        table::write(self.out, ["<GPU", "NVML", seen, earlier, free, outside, unexplained, "overcounted"], cells)?;
        tensors.gpu_memory.iter().filter_map(|row| row.nvml_note()).try_for_each(|note| self.paragraph("  ", &note))?;
        self.more(tensors.gpu_memory.len(), PICTURES, SEE_JSON)
    }

    /// Lists the places, those that grow first, and returns them.
    fn tensor_places(&mut self, most: usize, advice: &str) -> io::Result<Vec<&'a Leak>> {
        let Some(tensors) = &self.report.tensors else { return Ok(Vec::new()) };
        self.heading("Tensors (allocated while tracing and still held, by line; they lie inside device memory)")?;
        let mut rows: Vec<_> = tensors.sites.iter().collect();
        if rows.is_empty() {
            self.paragraph("  ", self.report.why_no_tensors())?;
            return Ok(rows);
        }
        rows.sort_by_key(|row| Reverse((row.trend == Some(Trend::Growing), row.bytes)));
        let has_owners = tensors.allocators.len() > 1;
        let cells = rows.iter().take(most).map(|row| {
            let owner = [row.pid.map(|pid| pid.0), row.device].map(|it| or_unknown(it, |it| it.to_string())).join(", ");
            let (owner, age) = (if has_owners { owner } else { String::new() }, or_unknown(row.age_ns, duration));
            [bytes(row.bytes), count(row.blocks), age, owner, row.trend_text(), row.place_text()]
        });
        table::write(self.out, ["held", "blocks", "age", "<pid, device", "<trend", "<allocated at"], cells)?;
        self.more(rows.len(), most, advice)?;
        Ok(rows)
    }

    pub(super) fn top_tensors(&mut self) -> io::Result<()> {
        self.tensor_places(SUMMARY_PLACES, SEE_REPORT).map(drop)
    }

    pub(super) fn tensors(&mut self) -> io::Result<()> {
        for row in self.tensor_places(PLACES, SEE_JSON)?.into_iter().take(OPENED) {
            let stacks = counted(row.stacks.len() as u64, "stack");
            self.heading(&format!("  {}, through {stacks}", row.place_text()))?;
            self.paragraph("      ", &format!("this line: {}", row.site_text()))?;
            self.stacks_of(row, STACKS)?;
        }
        let allocators = self.report.tensors.iter().flat_map(|tensors| &tensors.allocators);
        let cells = allocators.map(|row| {
            let [pid, device] = [row.pid.map(|pid| pid.0), row.device].map(|it| or_unknown(it, |it| it.to_string()));
            let scope = if row.allocated_before_bytes.is_some() { "" } else { " since the attach" };
            [
                format!("{pid}, {device}"),
                crate::report::json_name(&row.backend),
                bytes(row.allocated_bytes) + scope,
                or_unknown(row.reserved_bytes, bytes),
                bytes(row.peak_allocated_bytes),
                count(row.allocs),
                count(row.frees),
            ]
        });
        let cells: Vec<_> = cells.collect();
        if cells.is_empty() {
            return Ok(());
        }
        self.heading("PyTorch's allocators (allocs, frees and the peak are since the attach)")?;
        table::write(self.out, ["<pid, device", "<backend", "in tensors", "reserved", "peak", "allocs", "frees"], cells)
    }

    /// Opens a row that joins the stacks of one place.
    pub(super) fn stacks_of(&mut self, row: &Leak, most: usize) -> io::Result<()> {
        for site in row.sites().take(most) {
            if row.stacks.len() > 1 {
                let blocks = counted(site.blocks, "block");
                self.paragraph("      ", &format!("{} in {blocks}: {}", bytes(site.bytes), site.trend_text()))?;
            }
            self.stack(site.stack.as_deref())?;
        }
        self.more(row.stacks.len(), most, SEE_JSON)
    }
}
