//! The table of leaks, and the selected one's stack.

use ratatui::{
    layout::Rect,
    text::{Line, Span},
};

use super::{
    canvas::{ACCENT, ALERT, Canvas, DIM, GREEN, MAGENTA, PLAIN, elided, paragraph, span, wrapped},
    table::{self, Column},
};
use crate::{
    model::Trend,
    report::{Class, Frame, Leak, Shown, UNKNOWN, or_unknown},
    text::{bytes, count, duration},
    tui::state::{Pane, State},
};

/// From this width a frame is shown whole, on as many lines as it takes.
const WIDE: u16 = 76;
const OWNER_WIDTH: usize = 16;

const COLUMNS: [Column<Leak>; 10] = [
    Column::new("allocated at", 0, |leak| span(leak.place_text(), PLAIN)),
    Column::new("space", 4, |leak| span(leak.space.name(), DIM)),
    Column::new("owner", 8, |leak| {
        elided(&span(leak.owner_text().and(leak.owner.as_deref()).unwrap_or_default(), DIM), OWNER_WIDTH)
    }),
    Column::new("pid", 7, |leak| span(or_unknown(leak.pid, |pid| pid.to_string()), DIM)),
    Column::new("bytes", 1, |leak| span(bytes(leak.bytes), PLAIN)),
    Column::new("blocks", 3, |leak| span(count(leak.blocks), PLAIN)),
    Column::new("peak", 6, |leak| span(bytes(leak.peak_bytes), PLAIN)),
    Column::new("age", 5, |leak| span(or_unknown(leak.age_ns, duration), PLAIN)),
    Column::new("class", 1, class),
    Column::new("trend", 2, trend),
];

fn class(leak: &Leak) -> Span<'static> {
    match leak.class {
        Class::Definite => span("definite", ALERT),
        Class::Indirect => span("indirect", MAGENTA),
        Class::Possible => span("possible", MAGENTA),
        Class::Reachable => span("reachable", DIM),
        Class::Unscanned | Class::Uncertain => Span::default(),
    }
}

fn trend(leak: &Leak) -> Span<'static> {
    match leak.trend {
        _ if leak.released_by.is_some() => span("released", DIM),
        _ if leak.class == Class::Uncertain => span("uncertain", MAGENTA),
        _ if leak.pool.is_some() => span("pool growth", MAGENTA),
        Some(Trend::Growing) => span(leak.rate_text().unwrap_or_else(|| "growing".into()), ALERT),
        Some(Trend::Shrinking) => span(leak.rate_text().unwrap_or_else(|| "shrinking".into()), GREEN),
        Some(Trend::Steady) => span("steady", DIM),
        None => span(UNKNOWN, DIM),
    }
}

pub fn table(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let title = match state.report.suppressed.iter().map(|row| row.rows).sum() {
        0 => "Leaks (not freed so far)".into(),
        rows => format!("Leaks ({} suppressed: see {})", count(rows), Pane::Notes.number()),
    };
    let rows = (&state.report.leaks[..], &mut state.leaks);
    table::selectable(canvas, area, (Pane::Leaks, &title), &COLUMNS, rows, state.report.why_no_leaks());
}

pub fn stack(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let Some(leak) = state.leaks.of(&state.report.leaks) else {
        canvas.frame(area, Some(Pane::Stack), "Stack");
        return;
    };
    let inner = canvas.frame(area, Some(Pane::Stack), &format!("Stack of {}", leak.allocator));
    let mut lines =
        leak.verdict_text().map(|text| paragraph(&text, class(leak).style, inner.width)).unwrap_or_default();
    match &leak.stack {
        Some(stack) => {
            for shown in stack.shown() {
                lines.extend(match shown {
                    Shown::Frame { frame, is_place } => frame_lines(frame, is_place, inner.width),
                    Shown::Folded(text) => wrapped(span(" ", PLAIN), &text, DIM, inner.width),
                });
            }
            lines.extend(stack.cut_text().iter().flat_map(|cut| paragraph(cut, MAGENTA, inner.width)));
        }
        None => lines.extend(paragraph("No stack was recorded.", MAGENTA, inner.width)),
    }
    lines.push(Line::default());
    lines.extend(leak.pool.iter().flat_map(|pool| paragraph(&pool.advice(), MAGENTA, inner.width)));
    for fact in leak.owner_text().into_iter().chain([leak.status_text(), leak.origin_text(), leak.site_text()]) {
        lines.extend(paragraph(&fact, DIM, inner.width));
    }
    let more = canvas.scrolled(inner, &lines, &mut state.stack);
    canvas.footer(area, leak.stack_end.map(|_| span("cut short", MAGENTA)).into_iter().chain(more));
}

fn frame_lines(frame: &Frame, is_place: bool, width: u16) -> Vec<Line<'static>> {
    let mark = span(if is_place { "›" } else { " " }, ACCENT);
    let style = match (is_place, frame.is_plumbing()) {
        (true, _) => ACCENT,
        (false, true) => DIM,
        (false, false) => PLAIN,
    };
    let room = usize::from(width).saturating_sub(1);
    let source_style = if frame.file.is_some() { GREEN } else { DIM };
    let row = |name: Span<'static>, source: Span<'static>| {
        let padding = span(" ".repeat(room.saturating_sub(name.width() + source.width())), PLAIN);
        vec![Line::from(vec![mark.clone(), name, padding, source])]
    };
    if width < WIDE {
        let name = span(frame.short_name(), style);
        let source = span(frame.short_source().unwrap_or_default(), source_style);
        // A line is worth part of the name, and a module is not. Half a line number would mislead.
        let needed = if frame.file.is_some() { name.width().min(room / 3) } else { name.width() };
        return match room.checked_sub(source.width() + 1).filter(|left| *left >= needed) {
            Some(left) => row(elided(&name, left), source),
            None => row(elided(&name, room), Span::default()),
        };
    }
    let name = span(frame.name() + if frame.inlined { " (inlined)" } else { "" }, style);
    let source = span(frame.source().unwrap_or_default(), source_style);
    if name.width() + source.width() < room {
        return row(name, source);
    }
    [wrapped(mark, &name.content, style, width), wrapped(span("     ", PLAIN), &source.content, source_style, width)]
        .concat()
}
