//! Aligned columns of plain text.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::text;

/// A cell wider than this overflows instead of widening its column.
const MAX_COLUMN: usize = 60;

/// A heading that starts with `<` is of a column aligned left. A column with nothing under its heading is left out.
pub(super) fn write<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut lines = vec![headings.map(|heading| heading.trim_start_matches('<').to_owned())];
    lines.extend(rows.into_iter().map(|row| row.map(|cell| text::printable(&cell).into_owned())));
    let columns: Vec<(usize, usize)> = (0..N)
        .filter(|column| lines[1..].iter().any(|line| !line[*column].is_empty()))
        .map(|column| (column, lines.iter().map(|line| line[column].width().min(MAX_COLUMN)).max().unwrap_or(0)))
        .collect();
    for cells in &lines {
        let mut line = String::new();
        for (column, width) in &columns {
            let cell = &cells[*column];
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(if headings[*column].starts_with('<') {
                ["  ", cell, &padding]
            } else {
                ["  ", &padding, cell]
            });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
