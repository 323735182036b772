//! What surrounds the panes, or stands in for them.

use ratatui::{
    layout::{Constraint::Length, Margin, Rect},
    style::Modifier,
    text::Line,
    widgets::{Clear, Widget},
};

use super::{
    MIN_SIZE,
    canvas::{ACCENT, ALERT, BOLD, Canvas, DIM, GREEN, MAGENTA, PLAIN, elided, fitted, paragraph, span},
};
use crate::{
    report::{Report, or_unknown},
    text::{self, count, counted, duration},
    tui::{
        action::HELP,
        state::{Pane, State},
    },
};

pub fn header(canvas: &mut Canvas, area: Rect, report: &Report) {
    let pids = match &report.processes[..] {
        [] => String::new(),
        [only] => format!(" pid {} ", only.pid),
        [first, others @ ..] => format!(" pid {} +{} ", first.pid, others.len()),
    };
    let mut left = Line::from(vec![span(" gputrace ", ACCENT.add_modifier(Modifier::REVERSED)), span(pids, BOLD)]);
    let elapsed = span(format!(" {:>7} ", duration(report.run.elapsed_ns)), BOLD);
    let room = usize::from(area.width).saturating_sub(left.width() + elapsed.width());
    let label = report.run.label.as_ref().map(|label| format!(" {label} ")).unwrap_or_default();
    let label = elided(&span(label, MAGENTA.add_modifier(Modifier::REVERSED | Modifier::BOLD)), room);
    let command = span(report.processes.first().map_or("", |process| &process.command), PLAIN);
    left.push_span(elided(&command, room.saturating_sub(label.width() + 1)));
    canvas.line(area, 0, left);
    canvas.line(area, 0, Line::from(vec![label, elapsed]).right_aligned());
}

pub fn status(canvas: &mut Canvas, area: Rect, state: &State) {
    let (area, quality) = (area.inner(Margin::new(1, 0)), &state.report.quality);
    let lost = quality.counters.lost_events;
    let overhead = state.report.overhead.as_ref().and_then(|overhead| overhead.latest_percent);
    let mut facts = vec![
        span(format!("lost {}", count(lost)), if lost == 0 { GREEN } else { ALERT }),
        span(format!("est. overhead {}", or_unknown(overhead, text::percent)), PLAIN),
    ];
    facts.extend((!quality.complete).then(|| span("INCOMPLETE", ALERT.add_modifier(Modifier::REVERSED))));
    if !quality.notes.is_empty() {
        let notes = counted(quality.notes.len() as u64, "note");
        facts.push(span(format!("{notes} ({})", Pane::Notes.number()), MAGENTA));
    }
    let facts = fitted(facts, area.width);

    let zoom = if state.zoomed { "back" } else { "zoom" };
    let mut hints = Line::default().right_aligned();
    for (key, meaning) in [("q", "quit"), ("?", "help"), ("1-7", "pane"), ("z", zoom), ("↑↓", "select")] {
        let hint = [span(format!("  {key} "), ACCENT), span(meaning, DIM)];
        if facts.width() + hints.width() + hint[0].width() + hint[1].width() <= area.width.into() {
            hints.spans.splice(..0, hint);
        }
    }
    canvas.line(area, 0, facts);
    canvas.line(area, 0, hints);
}

pub fn help(canvas: &mut Canvas, area: Rect) {
    let keys = HELP.map(|(keys, meaning)| Line::from(vec![span(format!("{keys:16}"), ACCENT), span(meaning, PLAIN)]));
    let mut lines = keys.to_vec();
    lines.push(Line::default());
    let legend = "Panes: 1 calls, 2 leaks, 3 stack, 4 kernels and copies, 5 memory, 6 GPU, 7 notes. Lost counts the \
                  events of the whole run. Overhead is the probes' estimated share of the busiest thread's time in the \
                  latest interval, without stack walks.";
    let width = 62;
    lines.extend(paragraph(legend, DIM, width));
    let area = area.centered(Length(width + 4), Length(lines.len() as u16 + 2));
    Clear.render(area, &mut canvas.buffer);
    let inner = canvas.frame(area, None, "Help");
    canvas.lines(inner.inner(Margin::new(1, 0)), lines);
}

pub fn waiting(canvas: &mut Canvas, area: Rect) {
    let inner = canvas.frame(area, None, "Waiting for a CUDA library");
    let text = "The target has mapped neither libcudart nor libcuda yet. Tracing starts as soon as it does.";
    canvas.message(inner.centered_horizontally(Length(60)), text);
}

pub fn too_small(canvas: &mut Canvas, area: Rect) {
    let text = format!(
        "The terminal is {}×{}, and gputrace needs {}×{}. Tracing goes on; q quits.",
        area.width, area.height, MIN_SIZE.width, MIN_SIZE.height
    );
    canvas.message(area, &text);
}
