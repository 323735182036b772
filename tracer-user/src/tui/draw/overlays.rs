//! What lies over the page: the help, a menu, what is being typed, and a notice.

use ratatui::{
    layout::{Constraint::Length, Margin, Rect},
    text::Line,
    widgets::{Clear, Widget},
};

use super::canvas::{Canvas, beyond};
use crate::report::{
    Report,
    tables::{AnyTable, Medium, column::explained},
};
use crate::tui::{
    action::{Action, HELP, Purpose},
    cursor::Scroll,
    menu::Menu,
    pages::Page,
    state::{Overlay, State},
    style::{ACCENT, BOLD, DIM, PLAIN, elided, paragraph, reversed, selected, space, span, wrapped},
};

const WIDTH: u16 = 100;
/// Of the keys and the headings in the help.
const TERM_WIDTH: usize = 16;

pub fn overlay(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let table = state.page.table().filter(|_| state.page != Page::OVERVIEW);
    // Over the last border, so that the status line stays in sight.
    let mut bottom = Vec::new();
    match &mut state.overlay {
        Some(Overlay::Help(scroll)) => help(canvas, area, scroll, table, &state.view.report),
        Some(Overlay::Menu(own)) => menu(canvas, area, own),
        Some(Overlay::Prompt(prompt)) => {
            let name = if prompt.purpose == Purpose::Filter { " Filter " } else { " Search " };
            let mut line = Line::from(vec![span(name, reversed(ACCENT)), space(1), span(&prompt.text, BOLD)]);
            line.spans.extend([span(" ", reversed(PLAIN)), span("  Enter keeps it, Esc drops it", DIM)]);
            bottom.push(line);
        }
        None => {}
    }
    if let Some((text, style)) = &state.notice {
        bottom.splice(..0, wrapped(span(" ◆ ", *style), text, style.patch(BOLD), area.width).into_iter().take(4));
    }
    let place = Rect { y: area.bottom() - bottom.len() as u16, height: bottom.len() as u16, ..area };
    Clear.render(place, &mut canvas.buffer);
    canvas.lines(place, bottom);
}

/// A box in the middle. A click on anything else closes it.
fn dialog(canvas: &mut Canvas, area: Rect, title: &str, (width, lines): (u16, usize)) -> (Rect, Rect) {
    canvas.targets = vec![(canvas.buffer.area, Action::Escape)];
    let area = area.centered(Length(width), Length((lines + 2).min(area.height.into()) as u16));
    Clear.render(area, &mut canvas.buffer);
    (area, canvas.focused_frame(area, title))
}

fn help(canvas: &mut Canvas, area: Rect, scroll: &mut Scroll, table: Option<&dyn AnyTable>, report: &Report) {
    let width = WIDTH.min(area.width) - 4;
    let entry = |term: &str, text: &str| match term.chars().count() < TERM_WIDTH {
        true => wrapped(span(format!("{term:TERM_WIDTH$}"), ACCENT), text, PLAIN, width),
        false => [paragraph(term, ACCENT, width), wrapped(space(TERM_WIDTH), text, PLAIN, width)].concat(),
    };
    let mut lines = Vec::new();
    if let Some(table) = table {
        lines.push(vec![span("Columns", BOLD), span("  (the keys follow; G goes there)", DIM)].into());
        let shown = table.headings().into_iter().filter(|heading| (heading.is_shown)(report, Medium::Ui));
        lines.extend(explained(shown).iter().flat_map(|(headings, help)| entry(headings, help)));
        lines.extend((table.about().notes)(report).iter().flat_map(|note| paragraph(note, DIM, width)));
        lines.push(Line::default());
    }
    lines.push(span("Keys", BOLD).into());
    lines.extend(HELP.into_iter().flat_map(|(keys, meaning)| entry(keys, meaning)));
    lines.push(Line::default());
    let legend = "Click a tab, a page, a heading or a row; a second click opens the row. On the last line, lost counts \
                  the events of the whole run. Overhead is the probes' estimated share of the busiest thread's time; \
                  while tracing, in the latest interval.";
    lines.extend(paragraph(legend, DIM, width));
    lines.extend(paragraph("On a page with a table, this help begins with what its columns mean.", DIM, width));
    let (area, inner) = dialog(canvas, area, "Help", (width + 4, lines.len()));
    let more = canvas.scrolled(inner.inner(Margin::new(1, 0)), &lines, scroll);
    canvas.footer(area, more);
}

fn menu(canvas: &mut Canvas, area: Rect, menu: &mut Menu) {
    let names = menu.items.iter().map(|(_, name, _)| span(name, PLAIN).width()).max().unwrap_or(0);
    let remarks = menu.items.iter().map(|(.., remark)| span(remark, PLAIN).width()).max().unwrap_or(0);
    let width = (names + remarks + 7).max(menu.title.len() + 6).min(WIDTH.min(area.width).into());
    let (area, inner) = dialog(canvas, area, menu.title, (width as u16, menu.items.len()));
    let window = menu.scroll.around(menu.index..menu.index + 1, menu.items.len(), inner.height.into());
    for (row, at) in window.clone().enumerate() {
        let (choice, name, remark) = &menu.items[at];
        let (mark, name) = (span(if at == menu.index { "›" } else { " " }, PLAIN), span(name, PLAIN));
        let (padding, remark) = (space(names + 2 - name.width()), span(remark, DIM));
        let line = Line::from(vec![mark, name, padding, elided(&remark, width.saturating_sub(names + 5))]);
        canvas.line(inner, row, if at == menu.index { selected(line, inner.width) } else { line });
        canvas.on_click(inner, row, Action::Choose(*choice));
    }
    canvas.footer(area, beyond(&window, menu.items.len()));
}
