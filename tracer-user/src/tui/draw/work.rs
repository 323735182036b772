//! Kernels and copies.

use ratatui::layout::Rect;

use super::{
    calls::trouble,
    canvas::{Canvas, DIM, PLAIN, span},
    table::{self, Column},
};
use crate::{
    report::{Copies, Kernel, Report, or_unknown},
    text::{bytes, count},
    tui::state::{Pane, State},
};

const KERNELS: [Column<Kernel>; 6] = [
    Column::new("kernel", 0, |kernel| span(kernel.name_text(), PLAIN)),
    Column::new("launches", 1, |kernel| span(count(kernel.count), PLAIN)),
    Column::new("failed", 2, |kernel| trouble(kernel.failed)),
    Column::new("grid", 3, |kernel| span(&kernel.shape_text()[0], PLAIN)),
    Column::new("block", 4, |kernel| span(&kernel.shape_text()[1], PLAIN)),
    Column::new("shared", 5, |kernel| span(or_unknown(kernel.dynamic_shared_bytes, bytes), PLAIN)),
];

const COPIES: [Column<Copies>; 4] = [
    Column::new("kind", 0, |copies| span(copies.direction.name(), PLAIN)),
    Column::new("count", 3, |copies| span(count(copies.count), PLAIN)),
    Column::new("failed", 2, |copies| trouble(copies.failed)),
    Column::new("bytes", 1, |copies| span(copies.bytes_text(), PLAIN)),
];

pub fn kernels(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let rows = (&state.report.kernels[..], &mut state.kernels);
    table::selectable(canvas, area, (Pane::Kernels, "Kernels"), &KERNELS, rows, "No launch yet.");
}

pub fn copies(canvas: &mut Canvas, area: Rect, report: &Report) {
    let inner = canvas.frame(area, None, "Copies");
    if report.copies.is_empty() {
        return canvas.message(inner, "No copy yet.");
    }
    canvas.lines(inner, table::lines(&COPIES, &report.copies, inner.width));
    let hidden = (report.copies.len() + 1).saturating_sub(inner.height.into());
    canvas.footer(area, (hidden > 0).then(|| span(format!("{hidden} more: zoom {}", Pane::Kernels.number()), DIM)));
}
