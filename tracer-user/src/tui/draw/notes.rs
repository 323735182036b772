//! Findings, caveats, and what is being traced.

use ratatui::layout::Rect;

use super::canvas::{ALERT, Canvas, DIM, MAGENTA, PLAIN, span, wrapped};
use crate::{
    text::counted,
    tui::state::{Pane, State},
};

pub fn notes(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let inner = canvas.frame(area, Some(Pane::Notes), "Notes");
    let report = &state.report;
    let mut lines = Vec::new();
    let mut add = |lead, text: &str, style| lines.extend(wrapped(lead, text, style, inner.width));
    report.findings.iter().for_each(|finding| add(span("! ", ALERT), &finding.message, PLAIN));
    report.quality.notes.iter().for_each(|note| add(span("• ", MAGENTA), note, PLAIN));
    report.run.label.iter().for_each(|label| add(span("  ", DIM), label, DIM));
    for process in &report.processes {
        add(span("  ", DIM), &format!("pid {}: {}", process.pid, process.command), DIM);
        for library in &process.libraries {
            add(span("    ", DIM), &format!("{} in {}", counted(library.probes.into(), "probe"), library.path), DIM);
        }
    }
    let more = canvas.scrolled(inner, &lines, &mut state.notes);
    canvas.footer(area, more);
}
