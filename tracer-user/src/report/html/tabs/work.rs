//! What was handed to the GPU.

use super::memory::spread;
use crate::{
    report::{
        Subject,
        html::{charts::Width, page::Page},
        or_unknown,
    },
    text,
};

pub fn fill(page: &mut Page<'_>) {
    kernels(page);
    gpu_timing(page);
    copies(page);
}

fn kernels(page: &mut Page<'_>) {
    let report = page.report;
    let size = |extent: Option<[u32; 3]>| extent.map(|extent| extent.into_iter().map(f64::from).product());
    page.table("Kernels", &report.kernels)
        .code("kernel", |kernel| kernel.short_name().into())
        .count("launches", |kernel| kernel.count)
        .bar()
        .count("failed", |kernel| kernel.failed)
        .optional()
        .figure("grid", |kernel| (kernel.shape_text()[0].clone(), size(kernel.grid)))
        .figure("block", |kernel| (kernel.shape_text()[1].clone(), size(kernel.block)))
        .bytes("dynamic shared", |kernel| kernel.dynamic_shared_bytes)
        .count("registers", |kernel| kernel.registers.map(u64::from))
        .bytes("static shared", |kernel| kernel.static_shared_bytes)
        .percent("occupancy", |kernel| kernel.occupancy.as_ref().map(|occupancy| occupancy.percent))
        .count("replayed", |kernel| kernel.replayed)
        .optional()
        .time("GPU time", |kernel| kernel.gpu_total_ns)
        .optional()
        .details(|kernel| {
            let occupancy = kernel.occupancy.as_ref().map(|_| format!("Occupancy: {}", kernel.occupancy_text()));
            let [stack, local] = [kernel.stack_bytes, kernel.local_bytes].map(|bytes| or_unknown(bytes, text::bytes));
            let cubin = kernel.architecture.as_ref().map(|it| format!("For {it}: stack {stack}, local memory {local}"));
            let note = kernel.resources_note.as_deref().map(String::from);
            [
                Some(kernel.name_text().into()),
                Some(format!("Streams: {}", kernel.streams_text())),
                occupancy,
                cubin,
                note,
            ]
            .into_iter()
            .flatten()
        })
        .stack(|kernel| kernel.stack.as_deref())
        .add();
    page.table("Graphs", &report.graphs)
        .id("graph", |graph| graph.graph)
        .pid(|graph| graph.pid)
        .count("replays", |graph| graph.replays)
        .bar()
        .count("failed", |graph| graph.failed)
        .optional()
        .count("kernels", |graph| graph.kernels)
        .count("copies", |graph| graph.copies)
        .bytes("copied", |graph| graph.copy_bytes)
        .count("memsets", |graph| graph.memsets)
        .text("unknown", |graph| graph.unknown_text())
        .optional()
        .add();
}

fn gpu_timing(page: &mut Page<'_>) {
    let Some(timing) = &page.report.gpu_timing else { return };
    page.table("As the GPU ran it", &timing.work)
        .code("work", |row| row.name.clone())
        .pid(|row| row.pid)
        .id("device", |row| row.device)
        .count("count", |row| row.count)
        .count("timed", |row| row.timed)
        .time("GPU time", |row| row.total_ns)
        .bar()
        .time("mean", |row| row.mean_ns)
        .time("max", |row| row.max_ns)
        .bandwidth("bandwidth", |row| row.bytes_per_second)
        .optional()
        .time("queue delay", |row| row.queue_delay_ns)
        .time("submit delay", |row| row.submit_delay_ns)
        .time("start delay", |row| row.start_delay_ns)
        .maybe("launched by", |row| row.launched_by.clone())
        .stack(|row| row.stack.as_deref())
        .add_or("CUPTI recorded no work: the notes say why.");
}

fn copies(page: &mut Page<'_>) {
    let report = page.report;
    page.table("Copies", &report.copies)
        .text("direction", |row| row.direction.name().into())
        .count("copies", |row| row.count)
        .figure("bytes", |row| (row.bytes_text(), row.bytes.map(|bytes| bytes as f64)))
        .bar()
        .count("failed", |row| row.failed)
        .optional()
        .bandwidth("bandwidth", |row| row.bytes_per_second)
        .details(|row| spread("Sizes", row.sizes.as_deref().unwrap_or_default(), text::bytes))
        .add();
    page.table("Copies by kind", &report.transfers)
        .text("kind", |row| row.kind_text())
        .count("copies", |row| row.count)
        .figure("bytes", |row| (row.bytes_text(), row.bytes.map(|bytes| bytes as f64)))
        .bar()
        .time("host time", |row| row.total_ns)
        .bandwidth("bandwidth", |row| row.bytes_per_second)
        .details(|row| spread("Sizes", &row.sizes, text::bytes))
        .stack(|row| row.stack.as_deref())
        .add();
    let note = "Bytes asked for in each interval, over its length. This is not the speed of a copy.";
    page.chart("Copies over time", Width::Full, note, |series| matches!(series.subject, Subject::Copies(_)));
}
