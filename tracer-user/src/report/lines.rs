//! Plain text that fits its width: lines that wrap, and tables with aligned columns.

use std::{
    io::{self, Write},
    os::fd::AsFd,
};

use unicode_width::UnicodeWidthStr;

use crate::text;

/// The width of text that goes to a file or a pipe.
pub(crate) const FILE_WIDTH: usize = 160;
/// A narrower terminal is left to wrap the lines itself.
const MIN_WIDTH: usize = 60;
/// A cell wider than this does not widen its column, unless that is the last.
const MAX_COLUMN: usize = 72;
/// Text is cut to make a table fit, but not to less than this.
const MIN_TEXT: usize = 40;
const GAP: &str = "  ";

/// The width of the terminal that `file` is, or else that of a file.
pub(crate) fn width_of(file: impl AsFd) -> usize {
    let columns = rustix::termios::tcgetwinsize(file).map_or(0, |size| size.ws_col.into());
    if columns == 0 { FILE_WIDTH } else { MIN_WIDTH.max(columns) }
}

/// Where lines of text go. Names from the target stay text in each.
pub(super) struct Lines<'a> {
    pub out: &'a mut dyn Write,
    pub width: usize,
}

impl Lines<'_> {
    /// What does not fit goes on in further lines, which are indented a little more.
    pub fn line(&mut self, line: &str) -> io::Result<()> {
        let line = text::printable(line.trim_end());
        if line.width() <= self.width {
            return writeln!(self.out, "{line}");
        }
        let words = line.trim_start();
        let indent = (line.len() - words.len()).min(self.width / 2);
        for (at, part) in text::wrap(words, self.width - indent - 2 * GAP.len()).into_iter().enumerate() {
            writeln!(self.out, "{:1$}{part}", "", if at == 0 { indent } else { indent + 2 * GAP.len() })?;
        }
        Ok(())
    }

    /// A line after an empty one.
    pub fn heading(&mut self, heading: &str) -> io::Result<()> {
        self.line("")?;
        self.line(heading)
    }
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    width: usize,
    is_text: bool,
}

fn width_of_all(columns: &[Column]) -> usize {
    columns.iter().map(|column| GAP.len() + column.width).sum()
}

/// A heading that starts with `<` is of a column of text, which is aligned left. A column with nothing under its heading
/// is left out. A table that is too wide is written in several parts, each with the column that names the rows.
pub(super) fn write_table(
    out: &mut Lines,
    headings: impl IntoIterator<Item = impl Into<String>>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> io::Result<()> {
    let headings: Vec<String> = headings.into_iter().map(Into::into).collect();
    let mut lines: Vec<Vec<_>> =
        vec![headings.iter().map(|heading| heading.trim_start_matches('<').to_owned()).collect()];
    lines.extend(rows.into_iter().map(|row| row.into_iter().map(|cell| text::printable(&cell).into_owned()).collect()));
    let column = |index: usize| {
        let widest = lines.iter().map(|line| line[index].width()).max().unwrap_or(0);
        let width = if index + 1 == headings.len() { widest } else { widest.min(MAX_COLUMN) };
        Column { index, width, is_text: headings[index].starts_with('<') }
    };
    let columns = (0..headings.len())
        .filter(|index| lines[1..].iter().any(|line| !line[*index].is_empty()))
        .map(column)
        .collect();
    for (at, part) in fit(columns, out.width).into_iter().enumerate() {
        if at > 0 {
            out.line("")?;
        }
        let cut = |column: &Column| {
            text::elide_apart(&lines.iter().map(|cells| &*cells[column.index]).collect::<Vec<_>>(), column.width)
        };
        let cells: Vec<_> = part.iter().map(cut).collect();
        for row in 0..lines.len() {
            let mut line = String::new();
            for (column, cell) in part.iter().zip(cells.iter().map(|cells| &*cells[row])) {
                let padding = " ".repeat(column.width - cell.width());
                line.extend(if column.is_text { [GAP, cell, &padding] } else { [GAP, &padding, cell] });
            }
            out.line(&line)?;
        }
    }
    Ok(())
}

/// The columns of each part of a table.
fn fit(mut columns: Vec<Column>, width: usize) -> Vec<Vec<Column>> {
    let excess = width_of_all(&columns).saturating_sub(width);
    let widest_text = columns.iter().filter(|column| column.is_text).max_by_key(|column| column.width);
    let name = widest_text.map_or(0, |widest| columns.iter().take_while(|it| it.index != widest.index).count());
    if excess == 0 || columns.len() == 1 {
        return vec![columns];
    }
    if columns[name].width.saturating_sub(excess) >= MIN_TEXT {
        columns[name].width -= excess;
        return vec![columns];
    }
    let mut name = columns.remove(name);
    name.width = name.width.min(MIN_TEXT.max(width / 2));
    let mut parts = vec![vec![name]];
    for column in columns {
        match parts.last_mut().filter(|part| part.len() == 1 || width_of_all(part) + width_of_all(&[column]) <= width) {
            Some(part) => part.push(column),
            None => parts.push(vec![name, column]),
        }
    }
    parts.iter_mut().for_each(|part| part.sort_by_key(|column| column.index));
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(width: usize, write: impl FnOnce(&mut Lines) -> io::Result<()>) -> String {
        let mut out = Vec::new();
        write(&mut Lines { out: &mut out, width }).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_table_that_is_too_wide_goes_on_below_with_its_names() {
        let row = ["n".repeat(30), "1".repeat(20), "2".repeat(20)];
        let table = written(MIN_WIDTH, |out| write_table(out, ["<name", "one", "two"], [row.clone()]));
        let cells: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(cells, [&["name", "one"][..], &[&row[0], &row[1]], &[], &["name", "two"], &[&row[0], &row[2]]]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_line_fits_and_no_number_is_lost(
            width in MIN_WIDTH..200,
            names in ["[a-z数 ]{1,300}", "[a-z]{0,90}"],
            numbers in [1..u64::MAX, 1..100_000u64, 1..u64::MAX],
        ) {
            let ([name, kind], [one, two, three]) = (names, numbers.map(|number| number.to_string()));
            let row = [one.clone(), kind, two.clone(), three.clone(), name.clone()];
            let text = written(width, |out| write_table(out, ["a", "<b", "c", "d", "<e"], [row]).and_then(|()| out.line(&name)));
            prop_assert!(text.lines().all(|line| line.width() <= width), "{text}");
            prop_assert!([one, two, three].iter().all(|number| text.split_whitespace().any(|word| word == number)), "{text}");
        }
    }
}
