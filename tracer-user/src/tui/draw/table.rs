//! Tables that drop their least important columns, and never cut a number.

use ratatui::{
    layout::Rect,
    style::{Modifier, Style},
    text::{Line, Span},
};

use super::canvas::{ACCENT, BOLD, CYAN, Canvas, DIM, PLAIN, elided, span};
use crate::{
    text,
    tui::state::{Pane, Row, Selection},
};

/// Columns that the name keeps before other columns are dropped.
const NAME_WIDTH: usize = 23;
/// From this width, columns are two spaces apart.
const WIDE: u16 = 64;

pub struct Column<R> {
    heading: &'static str,
    /// The highest is dropped first. The one column of rank 0 is the name, and takes the width that is left.
    rank: u8,
    cell: fn(&R) -> Span<'static>,
}

impl<R> Column<R> {
    pub const fn new(heading: &'static str, rank: u8, cell: fn(&R) -> Span<'static>) -> Self {
        Self { heading, rank, cell }
    }
}

/// A framed table with one row selected. `empty` is said if there are no rows.
pub fn selectable<R: Row>(
    canvas: &mut Canvas,
    area: Rect,
    (pane, title): (Pane, &str),
    columns: &[Column<R>],
    (rows, selection): (&[R], &mut Selection<R>),
    empty: &str,
) {
    let inner = canvas.frame(area, Some(pane), title);
    if rows.is_empty() {
        return canvas.message(inner, empty);
    }
    let window = selection.window(rows.len(), inner.height.saturating_sub(1).into());
    let mut lines = lines(columns, &rows[window.clone()], inner.width);
    if let Some(line) = lines.get_mut(selection.index - window.start + 1) {
        let style =
            |own: Style| if canvas.focus == pane { CYAN.add_modifier(Modifier::REVERSED) } else { own.patch(BOLD) };
        line.spans[0] = span("›", ACCENT);
        line.spans.iter_mut().for_each(|span| span.style = style(span.style));
    }
    canvas.lines(inner, lines);
    let [at, of] = [selection.index + 1, rows.len()].map(|number| text::count(number as u64));
    canvas.footer(area, [span(format!("{at} of {of}"), DIM)]);
}

/// The headings, then a line for each row. A column with nothing in these rows is left out.
pub fn lines<R>(columns: &[Column<R>], rows: &[R], width: u16) -> Vec<Line<'static>> {
    let gap = if width >= WIDE { 2 } else { 1 };
    let mut shown: Vec<(u8, usize, Vec<Span<'static>>)> = Vec::new();
    for column in columns {
        let mut cells: Vec<_> = rows.iter().map(column.cell).collect();
        if column.rank == 0 || cells.iter().any(|cell| !cell.content.is_empty()) {
            cells.insert(0, span(column.heading, DIM));
            shown.push((column.rank, cells.iter().map(Span::width).max().unwrap_or(0), cells));
        }
    }
    let wanted = shown.iter().find(|(rank, ..)| *rank == 0).map_or(0, |(_, width, _)| NAME_WIDTH.min(*width));
    let name_width = loop {
        let taken: usize = shown.iter().filter(|(rank, ..)| *rank > 0).map(|(_, width, _)| width + gap).sum();
        let left = usize::from(width).saturating_sub(1 + taken);
        match (0..shown.len()).max_by_key(|at| shown[*at].0) {
            Some(least) if left < wanted && shown[least].0 > 0 => shown.remove(least),
            _ => break left,
        };
    };
    let space = |width: usize| span(" ".repeat(width), PLAIN);
    let line = |row: usize| {
        let mut spans = Vec::new();
        for (rank, width, cells) in &shown {
            spans.push(space(if spans.is_empty() { 1 } else { gap }));
            if *rank == 0 {
                let name = elided(&cells[row], name_width);
                let padding = space(name_width.saturating_sub(name.width()));
                spans.extend([name, padding]);
            } else {
                spans.extend([space(width - cells[row].width()), cells[row].clone()]);
            }
        }
        Line::from(spans)
    };
    (0..=rows.len()).map(line).collect()
}
