//! The rows of calls, copies, kernels and GPU work.

use std::io;

use serde_json::json;

use super::{Sheet, histogram_text, stack_text};
use crate::report::{GpuRow, Report, Transfer, UNKNOWN};

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for call in &report.calls {
        let codes: Vec<_> = call.error_codes.iter().map(|error| error.text()).collect();
        let answers: Vec<_> = call.answers.iter().map(|answer| answer.text()).collect();
        sheet.row("calls", call, json!({"error_codes": codes.join("; "), "answers": answers.join("; ")}))?;
    }
    for copies in &report.copies {
        sheet.row("copies", copies, json!({"sizes": copies.sizes.as_deref().map(histogram_text)}))?;
    }
    for row in &report.transfers {
        let texts = json!({"sizes": histogram_text(&row.sizes), "stack": stack_text(row.stack.as_deref())});
        sheet.row("transfers", Transfer { stack: None, ..row.clone() }, texts)?;
    }
    write_kernels(report, sheet)?;
    for row in report.gpu_timing.iter().flat_map(|timing| &timing.work) {
        let texts =
            json!({"grid": extent(row.grid), "block": extent(row.block), "stack": stack_text(row.stack.as_deref())});
        sheet.row("gpu_timing", GpuRow { stack: None, ..row.clone() }, texts)?;
    }
    Ok(())
}

fn write_kernels(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for kernel in &report.kernels {
        let streams =
            kernel.streams.iter().map(|on| format!("{}: {}", on.stream.as_deref().unwrap_or(UNKNOWN), on.count));
        let texts = json!({
            "grid": extent(kernel.grid),
            "block": extent(kernel.block),
            "streams": streams.collect::<Vec<_>>().join("; "),
            "occupancy_percent": kernel.occupancy.map(|occupancy| occupancy.percent),
            "limited_by": kernel.occupancy.map(|occupancy| occupancy.limited_by),
            "note": kernel.resources_note,
            "stack": stack_text(kernel.stack.as_deref()),
        });
        sheet.row("kernels", kernel, texts)?;
    }
    let captures = &report.stream_captures;
    if !captures.is_empty() {
        sheet.row("stream_captures", captures.recorded, json!({"count": captures.count}))?;
    }
    report.graphs.iter().try_for_each(|graph| sheet.row("graphs", graph, json!({"note": graph.unknown_text()})))
}

fn extent(extent: Option<[u32; 3]>) -> Option<String> {
    extent.map(|[x, y, z]| format!("{x}x{y}x{z}"))
}
