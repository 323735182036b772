//! Tables that drop their least important columns, and never cut a number.

use ratatui::{
    layout::Rect,
    text::{Line, Span},
};

use super::{canvas::Canvas, chrome};
use crate::{
    report::tables::{Cell, List, column::NAME},
    text::{count, elide_apart},
    tui::{
        action::Action,
        cursor::Cursor,
        needle::Needle,
        pages::Page,
        state::State,
        style::{ACCENT, CYAN, DIM, FOUND, ORANGE, elided, reversed, selected, space, span, toned},
    },
};

/// Columns that the name keeps before other columns are dropped, at least, and that any other text can take.
const NAME_WIDTH: usize = 21;
const TEXT_WIDTH: usize = 28;
/// From this width, columns are two spaces apart.
const WIDE: u16 = 64;
/// A meter takes what the name leaves, within these.
const METER_WIDTH: std::ops::RangeInclusive<usize> = 8..=24;
/// Levels of a tree that are indented.
const MAX_INDENT: usize = 12;

struct Column {
    /// Among the list's columns.
    number: usize,
    is_name: bool,
    is_text: bool,
    /// The highest is dropped first.
    rank: u8,
    width: usize,
    /// The heading, and then a cell for each row.
    cells: Vec<Span<'static>>,
    /// In the names of a tree, what goes before each row's cell.
    branches: Vec<String>,
}

impl Column {
    /// Cuts the names to the column's width so that they still differ, and puts the branches before them.
    fn cut_names(&mut self) {
        let indent = self.branches.iter().map(|branch| branch.chars().count()).min().unwrap_or(0);
        let names: Vec<_> = self.cells[1..].iter().map(|cell| &*cell.content).collect();
        let names = elide_apart(&names, self.width.saturating_sub(indent));
        for (at, name) in names.into_iter().enumerate() {
            self.cells[at + 1].content = (self.branches.get(at).cloned().unwrap_or_default() + &name).into();
        }
    }
}

/// The current page's table.
pub fn main(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let inner = chrome::page_frame(canvas, area, state, state.page.table().map_or("", |table| table.about().caption));
    body(canvas, (area, inner), state, state.page);
}

/// Any page's table, under its own name.
pub fn beside(canvas: &mut Canvas, area: Rect, state: &mut State, page: Page, title: &str) {
    let inner = if page == state.listed() { canvas.focused_frame(area, title) } else { canvas.frame(area, title) };
    body(canvas, (area, inner), state, page);
}

fn body(canvas: &mut Canvas, (area, inner): (Rect, Rect), state: &mut State, page: Page) {
    let (has_keys, view) = (page == state.listed(), &state.view);
    let Some((list, cursor)) = state.cursors.of(page, view) else { return };
    let list = &*list;
    filter_badge(canvas, area, cursor, list.len());
    if cursor.order.is_empty() {
        let why =
            if list.len() > 0 { "The filter leaves no row.".into() } else { (list.about().why_empty)(&view.report) };
        return canvas.message(inner, &why);
    }
    let window = cursor.window(inner.height.saturating_sub(1).into());
    let rows = &cursor.order[window.clone()];
    let gap = if inner.width >= WIDE { 2 } else { 1 };
    let mut columns = columns(list, cursor, rows);
    let meter = fit(&mut columns, inner.width.into(), gap, cursor.heaviest > 0);
    columns.iter_mut().filter(|column| column.is_name).for_each(Column::cut_names);

    let mut x = inner.x + 1;
    for column in columns.iter().filter(|_| has_keys) {
        canvas.on_click(Rect { x, width: column.width as u16, ..inner }, 0, Action::Sort(column.number));
        x += (column.width + gap + if column.is_name { meter } else { 0 }) as u16;
    }
    canvas.line(inner, 0, line(&columns, 0, gap, space(meter)));
    let mut needle = Needle::new(&state.search);
    for (at, (index, row)) in window.zip(rows).enumerate() {
        let share = list.weight(*row).map_or(0.0, |weight| weight as f64 / cursor.heaviest.max(1) as f64);
        let length = ((share.min(1.0) * meter.saturating_sub(1) as f64).round() as usize).min(meter);
        let mut line = line(&columns, at + 1, gap, span(format!("{:>meter$}", "■".repeat(length)), CYAN));
        if has_keys && !state.search.is_empty() && needle.is_in_row(list, *row) {
            line.spans[0] = span("•", FOUND);
            line.spans.iter_mut().skip(1).filter(|it| !it.content.trim().is_empty()).for_each(|it| it.style = FOUND);
        }
        if has_keys && index == cursor.index {
            line.spans[0] = span("›", ACCENT);
            line = selected(line, inner.width);
        }
        canvas.line(inner, at + 1, line);
        canvas.on_click(inner, at + 1, Action::Row(page, index));
    }
    let [at, shown, of] = [cursor.index + 1, rows.len(), cursor.order.len()].map(|number| count(number as u64));
    let place = if has_keys { format!("{at} of {of}") } else { format!("{shown} of {of} shown") };
    canvas.footer(area, (has_keys || shown != of).then(|| span(place, DIM)));
}

/// In the lower left of the border.
pub fn filter_badge(canvas: &mut Canvas, area: Rect, cursor: &Cursor, rows: usize) {
    if !cursor.filter.is_empty() {
        let hidden = count((rows - cursor.order.len()) as u64);
        let text = elided(&span(&cursor.filter, DIM), usize::from(area.width) / 5);
        let badge = span(format!(" filter \"{}\" hides {hidden} ", text.content), reversed(ORANGE));
        canvas.on_border(area, area.height.saturating_sub(1), badge.into(), false);
    }
}

/// A column with nothing in these rows is left out, unless the table is sorted by it.
fn columns(list: &dyn List, cursor: &Cursor, rows: &[usize]) -> Vec<Column> {
    let (mut columns, is_tree) = (Vec::new(), list.is_tree());
    for (number, heading) in list.headings().iter().enumerate() {
        let values: Vec<_> = rows.iter().map(|row| list.cell(*row, number)).collect();
        let (is_name, sort) = (heading.priority == NAME, cursor.sort.filter(|sort| sort.column == number));
        if !is_name && sort.is_none() && values.iter().all(Cell::is_blank) {
            continue;
        }
        let is_text = is_name || heading.unit.is_words();
        let mut cells = vec![match sort {
            Some(sort) => span(format!("{}{}", heading.text, if sort.reversed == is_text { '▼' } else { '▲' }), ACCENT),
            None => span(heading.text, DIM),
        }];
        cells.extend(values.iter().map(|value| span(value.text(), toned(value.tone()))));
        let branches: Vec<_> =
            rows.iter().filter(|_| is_name && is_tree).map(|row| branch(list, cursor, *row)).collect();
        let indents =
            [0].into_iter().chain(branches.iter().map(|branch| branch.chars().count())).chain(std::iter::repeat(0));
        let width = cells.iter().zip(indents).map(|(cell, indent)| indent + cell.width()).max().unwrap_or(0);
        let width = if is_text && !is_name { width.min(TEXT_WIDTH) } else { width };
        let rank = if sort.is_some() { heading.priority.min(1) } else { heading.priority + u8::from(!is_name) };
        columns.push(Column { number, is_name, is_text, rank, width, cells, branches });
    }
    columns
}

fn branch(list: &dyn List, cursor: &Cursor, row: usize) -> String {
    let depth = list.depth(row);
    let mark = match list.depth(row + 1) > depth {
        true if cursor.is_folded(list, row) => '▸',
        true => '▾',
        false => ' ',
    };
    format!("{}{mark} ", "  ".repeat(depth.min(MAX_INDENT)))
}

/// Drops columns until the name has room, gives it the rest, and returns the width of the meter after it.
fn fit(columns: &mut Vec<Column>, width: usize, gap: usize, has_meter: bool) -> usize {
    let wanted = columns.iter().find(|column| column.is_name).map_or(0, |name| name.width);
    let left = loop {
        let taken: usize = columns.iter().filter(|column| !column.is_name).map(|column| column.width + gap).sum();
        let left = width.saturating_sub(1 + taken);
        match (0..columns.len()).max_by_key(|at| columns[*at].rank) {
            Some(least) if left < wanted.min(NAME_WIDTH.max(width * 2 / 5)) && !columns[least].is_name => {
                columns.remove(least)
            }
            _ => break left,
        };
    };
    let spare = left.saturating_sub(wanted + 1).min(*METER_WIDTH.end());
    let meter = if has_meter && METER_WIDTH.contains(&spare) { spare } else { 0 };
    columns.iter_mut().filter(|column| column.is_name).for_each(|name| name.width = left - meter);
    meter
}

/// Its first span is the place for a mark.
fn line(columns: &[Column], row: usize, gap: usize, meter: Span<'static>) -> Line<'static> {
    let mut spans = Vec::new();
    for column in columns {
        spans.push(space(if spans.is_empty() { 1 } else { gap }));
        let cell = elided(&column.cells[row], column.width);
        let padding = space(column.width.saturating_sub(cell.width()));
        spans.extend(if column.is_text { [cell, padding] } else { [padding, cell] });
        spans.extend(column.is_name.then(|| meter.clone()));
    }
    Line::from(spans)
}
