//! PyTorch's tensors: what each GPU's memory is made of, and which lines hold it.

use std::cmp::Reverse;

use super::memory;
use crate::{
    glossary,
    model::Trend,
    report::{
        Subject,
        html::{
            charts::Width,
            page::{Bar, Block, Page},
        },
        json_name, or_unknown,
    },
    text::bytes,
};

const MAX_PICTURES: usize = 16;

pub fn pictures(page: &mut Page<'_>) {
    let Some(tensors) = page.report.tensors.as_ref().filter(|it| !it.gpu_memory.is_empty()) else { return };
    let bars = tensors.gpu_memory.iter().take(MAX_PICTURES).map(|picture| {
        let (pid, nvml) = (or_unknown(picture.pid, |pid| pid.to_string()), or_unknown(picture.nvml_bytes, bytes));
        let excess = picture.overcounted_bytes.filter(|it| *it != 0).map(|it| format!(", {} overcounted", bytes(it)));
        let part = |(name, part): (&'static str, Option<u64>)| {
            (name, or_unknown(part, bytes), part.unwrap_or(0), glossary::lookup(name).map(glossary::Term::text))
        };
        let title = format!("{}, pid {pid}: {nvml} by NVML{}", picture.device_text(), excess.unwrap_or_default());
        Bar { title, parts: picture.parts().map(part) }
    });
    let mut notes = vec!["The figures are absolute, and the parts add up to NVML's.".into()];
    if tensors.gpu_memory.len() > MAX_PICTURES {
        notes.push(format!(
            "These are the first {MAX_PICTURES} of {}. --format csv has them all.",
            tensors.gpu_memory.len()
        ));
    }
    page.add(Block::Pictures { bars: bars.collect(), notes });
}

/// At most `most` lines, those that grow first.
pub fn lines(page: &mut Page<'_>, most: usize) {
    let report = page.report;
    let Some(tensors) = &report.tensors else { return };
    let mut rows: Vec<_> = tensors.sites.iter().collect();
    rows.sort_by_key(|row| Reverse((row.trend == Some(Trend::Growing), row.bytes)));
    rows.truncate(most);
    let has_devices = tensors.allocators.iter().any(|it| it.device != tensors.allocators[0].device);
    let table = page.table("Tensors by line", &rows).code("site", |row| row.place_text()).pid(|row| row.pid);
    let table = if has_devices { table.id("device", |row| row.device) } else { table };
    table
        .bytes("bytes", |row| row.bytes)
        .bar()
        .count("blocks", |row| row.blocks)
        .trend(|row| (row.status_text(), row.bytes_per_second))
        .time("age", |row| row.age_ns)
        .details(|row| [format!("This line: {}", row.site_text())])
        .stacks(|row| memory::stacks(row))
        .note("They were allocated while tracing and are still held. They lie inside device memory.")
        .add_or(report.why_no_tensors());
}

pub fn chart(page: &mut Page<'_>) {
    let note = "PyTorch's own totals, which are absolute. The shade is the most that was allocated within an interval.";
    let is_one = page.report.tensors.as_ref().is_some_and(|tensors| tensors.allocators.len() == 1);
    page.chart("Tensors over time", Width::Full, note, |series| {
        matches!(series.subject, Subject::Allocator(..)) && (is_one || series.metric != "allocated_before_bytes")
    });
}

pub fn allocators(page: &mut Page<'_>) {
    let Some(tensors) = &page.report.tensors else { return };
    let is_relative = tensors.allocators.iter().any(|row| row.allocated_before_bytes.is_none());
    page.table("PyTorch's allocators", &tensors.allocators)
        .text("backend", |row| json_name(&row.backend))
        .pid(|row| row.pid)
        .id("device", |row| row.device)
        .bytes("in tensors", |row| row.allocated_bytes)
        .bytes("earlier tensors", |row| row.allocated_before_bytes)
        .bytes("reserved", |row| row.reserved_bytes)
        .unexplained()
        .bytes("peak", |row| row.peak_allocated_bytes)
        .count("allocs", |row| row.allocs)
        .count("frees", |row| row.frees)
        .note("The peak, the allocs and the frees are since the attach.")
        .note(if is_relative {
            "Where earlier tensors are n/a, the bytes in tensors are since the attach too."
        } else {
            ""
        })
        .add();
}
