//! Draws what lies behind a row: its facts, its stack, and the source of a frame.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    text::{Line, Span},
};

use super::{
    WIDE,
    canvas::{Canvas, beyond},
    columns, rows,
};
use crate::{
    report::{
        Frame, Shown,
        tables::{Detail, Trace},
    },
    target::Pid,
    text::count,
    tui::{
        action::Action,
        drill::place,
        needle::Needle,
        source::{Source, Sources},
        state::State,
        style::{
            ACCENT, BOLD, CYAN, DIM, FOUND, GREEN, MAGENTA, ORANGE, PLAIN, elided, paragraph, selected, space, span,
            toned,
        },
        view::{Origin, View},
    },
};

/// From this width a frame is shown with its parameters, if they fit.
const WHOLE_NAMES: u16 = 76;
/// From this height a preview has room for the lines around the source line, and keeps some for the facts.
const ROOMY: usize = 14;

/// Draws the first stack of the selected row, starting near its place, and then the row's facts.
pub fn preview(canvas: &mut Canvas, area: Rect, state: &mut State) {
    if area.is_empty() {
        return;
    }
    let (page, view) = (state.listed(), &state.view);
    let detail = state.cursors.of(page, view).and_then(|(list, cursor)| Some(list.wider_detail(cursor.row()?)));
    let detail = detail.unwrap_or_else(|| Detail::new("Stack"));
    let inner = canvas.frame(area, detail.traces.first().map_or(&detail.title, caption));
    let (height, facts) = (usize::from(inner.height), facts(&detail, inner.width));
    let (mut lines, mut skipped) = (Vec::new(), 0);
    if let Some(trace) = detail.traces.first() {
        let shown: Vec<_> = trace.stack.lines(false).collect();
        let place = place(&shown);
        // The frames before the place may take a quarter of the box.
        skipped = place.saturating_sub(height / 4);
        let room = if height < ROOMY { usize::MAX } else { height.saturating_sub(facts.len() + 2).max(height * 3 / 5) };
        for (at, line) in shown.iter().enumerate().skip(skipped) {
            if lines.len() >= room && at + 1 < shown.len() {
                lines.push(span(format!(" … {} more lines", shown.len() - at), DIM).into());
                break;
            }
            lines.push(frame_line(line, inner.width));
            if let (Shown::Frame { frame, .. }, true) = (line, at == place)
                && let Ok((source, number)) = source_of(&mut state.sources, frame, running(trace, view))
            {
                lines.extend(excerpt(source, number, if height < ROOMY { 0 } else { 2 }, inner.width));
            }
        }
        lines.extend(trace.stack.cut_text().iter().flat_map(|cut| paragraph(cut, MAGENTA, inner.width)));
        lines.push(Line::default());
    }
    lines.extend(facts);
    let window = skipped..skipped + lines.len().min(height);
    let cut = detail.traces.first().and_then(|trace| trace.stack.cut).map(|_| span("cut short", MAGENTA));
    let others = (detail.traces.len() > 1).then(|| span(format!("1 of {} stacks", stacks(&detail)), DIM));
    canvas.footer(area, cut.into_iter().chain(others).chain(beyond(&window, skipped + lines.len())));
    canvas.lines(inner, lines);
    canvas.targets.push((area, Action::Open));
}

/// Returns a source line and those `around` it, without the indentation that they share.
fn excerpt(source: &Source, line: u32, around: u32, width: u16) -> Vec<Line<'static>> {
    let numbers = line.saturating_sub(around)..=line.saturating_add(around);
    let lines: Vec<_> = numbers.filter_map(|number| Some((number, source.line(number)?))).collect();
    let indents = lines.iter().filter_map(|(_, text)| text.find(|character| character != ' '));
    let indent = indents.min().unwrap_or(0);
    let shown = lines.iter().map(|(number, text)| {
        let code = span(text.get(indent..).unwrap_or_default(), if *number == line { ORANGE.patch(BOLD) } else { DIM });
        vec![span(if around == 0 { " └ " } else { " │ " }, DIM), elided(&code, usize::from(width).saturating_sub(3))]
            .into()
    });
    shown.collect()
}

fn caption(trace: &Trace) -> &str {
    if trace.caption.is_empty() { "Stack" } else { &trace.caption }
}

fn stacks(detail: &Detail) -> String {
    count((detail.traces.len() + detail.omitted) as u64)
}

fn facts(detail: &Detail, width: u16) -> Vec<Line<'static>> {
    let why = Some(detail.why_no_stack).filter(|why| !why.is_empty() && detail.traces.is_empty()).map(|why| (why, DIM));
    let facts = detail.facts.iter().map(|(text, tone)| (text.as_str(), toned(*tone))).chain(why);
    facts.flat_map(|(text, style)| paragraph(text, style, width)).collect()
}

/// Draws the row that has been opened, on the whole page.
pub fn opened(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let Some(drill) = &mut state.drill else { return };
    let width = area.width.saturating_sub(2);
    let lines = [paragraph(&drill.detail.headline, BOLD, width), facts(&drill.detail, width)].concat();
    let height =
        if drill.shows_stack() { (lines.len() + 2).min(usize::from(area.height) * 2 / 5) as u16 } else { area.height };
    let [above, below] = rows(area, [Length(height), Fill(1)]);
    let title = &drill.detail.title;
    let inner = if drill.shows_stack() { canvas.frame(above, title) } else { canvas.focused_frame(above, title) };
    let more = canvas.scrolled(inner, &lines, &mut drill.facts);
    let zoom = (drill.zoomed || more.is_some() && drill.shows_stack()).then(|| span("z zooms", DIM));
    let gone = drill.is_gone.then(|| span("this row has gone; these were its last figures", MAGENTA));
    canvas.footer(above, gone.into_iter().chain(more).chain(zoom));
    let Some(trace) = drill.detail.traces.get(drill.trace).filter(|_| !drill.zoomed) else { return };

    let (lines, visible) = (trace.stack.outline(), drill.visible());
    let cut = trace.stack.cut_text().map(|cut| span(cut, MAGENTA));
    let length = visible.len() + usize::from(cut.is_some());
    let [stack, source] = match area.width >= WIDE {
        true => columns(below, [Fill(1), Fill(1)]),
        false => rows(below, [Length((length + 2).min(usize::from(below.height) / 2) as u16), Fill(1)]),
    };
    let inner = canvas.focused_frame(stack, caption(trace));
    // The last frame brings into sight why it is the last.
    let position = visible.partition_point(|at| *at < drill.frame);
    let wanted = position..if position + 1 >= visible.len() { length } else { position + 1 };
    let (window, mut needle) = (drill.frames.around(wanted, length, inner.height.into()), Needle::new(&state.search));
    for (row, position) in window.clone().enumerate() {
        let Some(&at) = visible.get(position) else {
            canvas.line(inner, row, elided(&cut.clone().unwrap_or_default(), inner.width.into()));
            continue;
        };
        let mut line = frame_line(&lines[at].shown, inner.width);
        // The lines up to the next one that is drawn are those that this one hides.
        let covered = &lines[at..visible.get(position + 1).copied().unwrap_or(lines.len())];
        match lines[at].shown {
            Shown::Folded(_) => line.spans[0] = span(if covered.len() > 1 { "▸" } else { "▾" }, CYAN),
            Shown::Frame { .. } if lines[at].fold.is_some() => line.spans[0] = span("│", DIM),
            Shown::Frame { .. } => {}
        }
        if covered.iter().any(|it| matches!(it.shown, Shown::Frame { frame, .. } if needle.is_in_frame(frame))) {
            line.spans[1].style = FOUND;
        }
        canvas.line(inner, row, if at == drill.frame { selected(line, inner.width) } else { line });
        canvas.on_click(inner, row, Action::Frame(at));
    }
    let choice = format!("← stack {} of {} →", drill.trace + 1, stacks(&drill.detail));
    let choice = (drill.detail.traces.len() > 1).then(|| span(choice, CYAN));
    canvas.footer(
        stack,
        cut.map(|_| span("cut short", MAGENTA)).into_iter().chain(choice).chain(beyond(&window, length)),
    );
    match lines.get(drill.frame).map(|line| &line.shown) {
        Some(Shown::Frame { frame, .. }) => {
            let found = source_of(&mut state.sources, frame, running(trace, &state.view));
            listing(canvas, source, frame, found, &state.view);
        }
        Some(Shown::Folded(_)) => {
            let inner = canvas.frame(source, "Source");
            canvas.lines(inner, paragraph("Enter, Space or a click opens and closes these frames.", DIM, inner.width));
        }
        None => _ = canvas.frame(source, "Source"),
    }
}

fn running(trace: &Trace, view: &View) -> Option<Pid> {
    trace.pid.filter(|_| view.origin == Origin::Live)
}

/// Returns a frame's source file and line number, or the reason that they cannot be shown.
fn source_of<'a>(sources: &'a mut Sources, frame: &Frame, running: Option<Pid>) -> Result<(&'a Source, u32), String> {
    let (file, line) = frame.file.as_ref().zip(frame.line).ok_or("This frame has no line information.")?;
    let source = sources.get(file, running).map_err(|why| format!("The file is not shown: {why}."))?;
    match source.line(line) {
        Some(_) => Ok((source, line)),
        None => Err(format!("The file here has no line {line}, so it is not the one that ran.")),
    }
}

fn listing(canvas: &mut Canvas, area: Rect, frame: &Frame, found: Result<(&Source, u32), String>, view: &View) {
    let inner = canvas.frame(area, &frame.short_source().unwrap_or_else(|| "Source".into()));
    let name = frame.name() + if frame.inlined { " (inlined)" } else { "" };
    let mut heading = paragraph(&name, BOLD, inner.width);
    heading.extend(frame.source().iter().flat_map(|source| paragraph(source, GREEN, inner.width)));
    let (source, line) = match found {
        Ok(found) => found,
        Err(why) => return canvas.lines(inner, heading.into_iter().chain(paragraph(&why, DIM, inner.width))),
    };
    heading.truncate(usize::from(inner.height) / 3);
    let [above, text] = rows(inner, [Length(heading.len() as u16), Fill(1)]);
    canvas.lines(above, heading);
    let first = line.saturating_sub(u32::from(text.height) / 2).max(1);
    let digits = (first + u32::from(text.height)).ilog10() as usize + 1;
    let lines = (first..).take(text.height.into()).map_while(|number| {
        let (mark, styles) = if number == line { ('›', [ACCENT, ORANGE.patch(BOLD)]) } else { (' ', [DIM, PLAIN]) };
        let code = elided(&span(source.line(number)?, styles[1]), usize::from(text.width).saturating_sub(digits + 3));
        Some(vec![span(format!("{mark}{number:>digits$}  "), styles[0]), code].into())
    });
    canvas.lines(text, lines);
    let is_newer = source.modified_unix_ns > view.whole.started_unix_ns.into();
    canvas.footer(area, is_newer.then(|| span("this file is newer than the run", MAGENTA)));
}

/// Lays out one line of a stack. Its first span is a one-column mark, and its second the name.
fn frame_line(shown: &Shown<'_>, width: u16) -> Line<'static> {
    let (frame, is_place) = match shown {
        Shown::Frame { frame, is_place } => (frame, *is_place),
        Shown::Folded(text) => {
            return vec![space(1), elided(&span(text, DIM), usize::from(width).saturating_sub(1))].into();
        }
    };
    let style = match (is_place, frame.is_plumbing()) {
        (true, _) => ACCENT,
        (false, true) => DIM,
        (false, false) => PLAIN,
    };
    let room = usize::from(width).saturating_sub(1);
    let source = |text: Option<String>| span(text.unwrap_or_default(), if frame.file.is_some() { GREEN } else { DIM });
    let line = |name: Span<'static>, source: Span<'static>| {
        let padding = space(room.saturating_sub(name.width() + source.width()));
        Line::from(vec![span(if is_place { "›" } else { " " }, ACCENT), name, padding, source])
    };
    let (whole_name, short_source) = (span(frame.name(), style), source(frame.short_source()));
    if width >= WHOLE_NAMES && whole_name.width() + short_source.width() < room {
        return line(whole_name, short_source);
    }
    let name = span(frame.short_name(), style);
    // A line is worth part of the name, and a module is not. Half a line number would mislead.
    let needed = if frame.file.is_some() { name.width().min(room / 3) } else { name.width() };
    match room.checked_sub(short_source.width() + 1).filter(|left| *left >= needed) {
        Some(left) => line(elided(&name, left), short_source),
        None => line(elided(&name, room), Span::default()),
    }
}
