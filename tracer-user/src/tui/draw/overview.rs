//! The first page: the findings, the line behind the selected one, and a little of everything else.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    text::Line,
};

use super::{
    TALL, WIDE,
    canvas::{Canvas, beyond},
    columns, memory, picture, rows, stack, strips, table,
};
use crate::report::Report;
use crate::tui::{
    action::Action,
    needle::Needle,
    pages::Page,
    state::State,
    style::{ACCENT, ALERT, BOLD, FOUND, PLAIN, elided, reversed, span, wrapped},
    view::Origin,
};

/// A call in flight for this long is worth a line.
const LONG_CALL_NS: u64 = 1_000_000_000;

pub fn overview(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let tall = area.height >= TALL;
    let beside = |room| columns(room, if area.width >= WIDE { [Fill(11), Fill(9)] } else { [Fill(3), Fill(2)] });
    if state.view.report.is_waiting() {
        let [above, gpu] = rows(area, [Fill(2), Fill(1)]);
        waiting(canvas, above, state.view.origin);
        return strips::gpu(canvas, gpu, &state.view.report, state.view.report.gpus.first());
    }
    if state.zoomed && state.listed() == Page::LEAKS {
        return table::beside(canvas, area, state, Page::LEAKS, "Leaks");
    }
    let alerts = alerts(canvas, area, &state.view.report);
    let area = Rect { y: area.y + alerts, height: area.height - alerts, ..area };
    let most = if state.zoomed { area.height } else { area.height * 3 / 10 };
    let taken = findings(canvas, Rect { height: most, ..area }, state);
    if state.zoomed {
        return;
    }
    let area = Rect { y: area.y + taken, height: area.height - taken, ..area };
    if state.view.report.run.dump {
        let [threads, stack] = rows(area, [Fill(1), Fill(1)]);
        table::beside(canvas, threads, state, Page::THREADS, "Threads");
        return stack::preview(canvas, stack, state);
    }
    let (report, selected) = (&state.view.report, state.cursors.selection(Page::OVERVIEW, &state.view));
    let below = picture::top(canvas, area, report, selected.and_then(|(row, _)| report.findings[row].pid), None);
    canvas.targets.push((Rect { height: area.height - below.height, ..area }, Action::Page(Page::LEDGERS)));
    let title = if report.tensors.is_some() { "Tensors and other memory (not freed)" } else { "Leaks (not freed)" };
    if below != area && !tall {
        // The picture takes the room of the calls, and lines of Python need the whole width.
        let [leaks, lower] = rows(
            below,
            [Length((report.leak_rows().len().clamp(2, 4) as u16 + 3).min(below.height.div_ceil(2))), Fill(1)],
        );
        let [stack, memory] = beside(lower);
        table::beside(canvas, leaks, state, Page::LEAKS, title);
        stack::preview(canvas, stack, state);
        memory::chart(canvas, memory, &state.view);
        return canvas.targets.push((memory, Action::Page(Page::LEDGERS)));
    }
    let [upper, lower, charts] = rows(below, [Fill(8), Fill(7), if tall { Fill(8) } else { Length(0) }]);
    let ([leaks, stack], [calls, corner]) = (beside(upper), beside(lower));
    table::beside(canvas, leaks, state, Page::LEAKS, title);
    table::beside(canvas, calls, state, Page::CALLS, "Calls (host time, not GPU time)");
    let [memory, gpu] = if tall { beside(charts) } else { [corner, Rect::default()] };
    stack::preview(canvas, if tall { stack.union(corner) } else { stack }, state);
    memory::chart(canvas, memory, &state.view);
    strips::gpu(canvas, gpu, &state.view.report, state.view.report.gpus.first());
    canvas.targets.extend([(memory, Action::Page(Page::LEDGERS)), (gpu, Action::Page(Page::GPUS))]);
}

/// A line each for what is wrong at this moment, or has failed. Returns how many there are.
fn alerts(canvas: &mut Canvas, area: Rect, report: &Report) -> u16 {
    let failed = report.out_of_memory.first().map(|row| (row.headline(), Page::OUT_OF_MEMORY));
    let failed = failed.or_else(|| report.bad_frees.first().map(|row| (row.headline(), Page::BAD_FREES)));
    let waiting = report.in_flight.iter().filter(|call| call.age_ns >= LONG_CALL_NS || call.before_attach);
    let oldest = waiting.clone().max_by_key(|call| call.age_ns).map(|call| {
        let place =
            call.stack.as_ref().and_then(|stack| stack.place()).map(|frame| format!(", from {}", frame.brief()));
        let others =
            Some(waiting.count() - 1).filter(|others| *others > 0).map(|others| format!(" (and {others} more)"));
        format!("{} for {}{}{}", call.name, call.age_text(), others.unwrap_or_default(), place.unwrap_or_default())
    });
    let alerts = [failed, oldest.map(|text| (text, Page::IN_FLIGHT))];
    let mut row = 0;
    for (text, page) in alerts.into_iter().flatten() {
        let lead = span(format!(" {} ({}) ", page.name(), page.tab().number()), reversed(ALERT));
        let text = elided(&span(format!(" {text}"), ALERT), usize::from(area.width).saturating_sub(lead.width()));
        canvas.line(area, row, vec![lead, text]);
        canvas.on_click(area, row, Action::Page(page));
        row += 1;
    }
    row as u16
}

/// Each in full. Returns how many rows of `area` they take.
fn findings(canvas: &mut Canvas, mut area: Rect, state: &mut State) -> u16 {
    let (view, mut needle) = (&state.view, Needle::new(&state.search));
    let Some((list, cursor)) = state.cursors.of(Page::OVERVIEW, view).filter(|(list, _)| list.len() > 0) else {
        return 0;
    };
    let mut lines: Vec<(usize, Line<'static>)> = Vec::new();
    for (index, row) in cursor.order.iter().enumerate() {
        let (lead, style) =
            if index == cursor.index { (span("› ", ACCENT), BOLD) } else { (span("! ", ALERT), PLAIN) };
        let style = if needle.is_in_row(&*list, *row) { FOUND } else { style };
        let finding = wrapped(lead, &view.report.findings[*row].message, style, area.width.saturating_sub(2));
        lines.extend(finding.into_iter().map(|line| (index, line)));
    }
    area.height = (lines.len() + 2).min(area.height.into()) as u16;
    let inner = canvas.focused_frame(area, "Findings");
    let own = [cursor.index, cursor.index + 1].map(|index| lines.partition_point(|(other, _)| *other < index));
    let window = cursor.scroll.around(own[0]..own[1], lines.len(), inner.height.into());
    for (row, (index, line)) in lines[window.clone()].iter().enumerate() {
        canvas.line(inner, row, line.clone());
        canvas.on_click(inner, row, Action::Row(Page::OVERVIEW, *index));
    }
    table::filter_badge(canvas, area, cursor, list.len());
    canvas.footer(area, beyond(&window, lines.len()));
    area.height
}

fn waiting(canvas: &mut Canvas, area: Rect, origin: Origin) {
    let (title, text) = match origin {
        Origin::Live => (
            "Waiting for a CUDA library",
            "The target has mapped neither libcudart nor libcuda yet. Tracing starts as soon as it does.",
        ),
        Origin::Saved => ("No CUDA library", "The target mapped neither libcudart nor libcuda while it was traced."),
    };
    let inner = canvas.frame(area, title);
    canvas.message(inner.centered_horizontally(Length(60)), text);
}
