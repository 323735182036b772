//! Caveats, and what is being traced.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use crate::{
    report::Suppressed,
    text::counted,
    tui::{
        state::State,
        style::{DIM, MAGENTA, PLAIN, span, wrapped},
    },
};

pub fn notes(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let inner = canvas.focused_frame(area, "Notes");
    let report = &state.view.report;
    let mut lines = Vec::new();
    let mut add = |lead, text: &str, style| lines.extend(wrapped(lead, text, style, inner.width));
    report.scans.iter().for_each(|scan| add(span("• ", MAGENTA), &scan.text(), PLAIN));
    for total in report.leak_summary.iter().filter(|_| !report.scans.is_empty()) {
        add(span("  ", PLAIN), &format!("{} memory {}", total.space.name(), total.text()), PLAIN);
    }
    report.suppressed.iter().for_each(|row| add(span("• ", MAGENTA), &format!("Suppressed {}", row.text()), PLAIN));
    Suppressed::advice(&report.suppressed).into_iter().for_each(|advice| add(span("  ", DIM), advice, DIM));
    report.quality.notes.iter().for_each(|note| add(span("• ", MAGENTA), note, PLAIN));
    report.run.label.iter().for_each(|label| add(span("  ", DIM), label, DIM));
    report.run.ending.iter().for_each(|ending| add(span("  ", DIM), &format!("The run ended because {ending}."), DIM));
    for process in report.processes.iter().filter(|process| !process.worker) {
        add(span("  ", DIM), &format!("pid {}: {}", process.pid, process.command), DIM);
        for library in &process.libraries {
            add(span("    ", DIM), &format!("{} in {}", counted(library.probes.into(), "probe"), library.path), DIM);
        }
        process.allocators.iter().for_each(|path| add(span("    ", DIM), &format!("heap probes in {path}"), DIM));
    }
    let more = canvas.scrolled(inner, &lines, &mut state.notes);
    canvas.footer(area, more);
}
