//! Tables, described a column at a time. Cells are spelled here, so that they read as in the text report.

use serde::Serialize;

use super::page::{Block, Page};
use crate::{glossary, report::Stack, text};

const MAX_ROWS: usize = 500;
const SHOWN_ROWS: usize = 15;
/// Of one row.
const MAX_STACKS: usize = 10;

#[derive(Serialize)]
pub struct Table {
    title: String,
    columns: Vec<Column>,
    rows: Vec<Row>,
    notes: Vec<String>,
    shown: usize,
}

#[derive(Serialize)]
struct Column {
    heading: &'static str,
    kind: Kind,
    help: Option<String>,
    bar: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Text,
    Code,
    Number,
    /// A number that names something, such as a PID.
    Id,
    /// Words that sort by a rate.
    Trend,
}

/// The text, and what a number sorts by. `None` if it is unknown.
type Cell = Option<(String, Option<f64>)>;

#[derive(Default, Serialize)]
struct Row {
    cells: Vec<Cell>,
    /// In a tree, how many ancestors the row has. Its children follow it.
    depth: usize,
    details: Vec<String>,
    stack: Option<usize>,
    /// Of a row that joins several, in place of `stack`. Each has a caption.
    stacks: Vec<(String, usize)>,
}

#[must_use]
pub struct TableBuilder<'p, 'a, T> {
    page: &'p mut Page<'a>,
    sources: &'p [T],
    table: Table,
}

impl<'p, 'a, T> TableBuilder<'p, 'a, T> {
    pub fn new(page: &'p mut Page<'a>, title: &str, all: &'p [T]) -> Self {
        let sources = &all[..all.len().min(MAX_ROWS)];
        let cut = (all.len() > MAX_ROWS).then(|| {
            format!(
                "These are the first {MAX_ROWS} of {} rows. --format csv has them all.",
                text::count(all.len() as u64)
            )
        });
        let (rows, notes) = (sources.iter().map(|_| Row::default()).collect(), Vec::from_iter(cut));
        Self {
            page,
            sources,
            table: Table { title: title.into(), columns: Vec::new(), rows, notes, shown: SHOWN_ROWS },
        }
    }

    fn column(mut self, heading: &'static str, kind: Kind, cell: impl Fn(&T) -> Cell) -> Self {
        let help = glossary::lookup(heading).map(glossary::Term::text);
        self.table.columns.push(Column { heading, kind, help, bar: false });
        self.table.rows.iter_mut().zip(self.sources).for_each(|(row, source)| row.cells.push(cell(source)));
        self
    }

    pub fn text(self, heading: &'static str, text: impl Fn(&T) -> String) -> Self {
        self.maybe(heading, |source| Some(text(source)))
    }

    pub fn maybe<S: ToString>(self, heading: &'static str, text: impl Fn(&T) -> Option<S>) -> Self {
        self.column(heading, Kind::Text, |source| Some((text(source)?.to_string(), None)))
    }

    /// A name from the program.
    pub fn code(self, heading: &'static str, text: impl Fn(&T) -> String) -> Self {
        self.column(heading, Kind::Code, |source| Some((text(source), None)))
    }

    /// A text that sorts by a number.
    pub fn figure(self, heading: &'static str, cell: impl Fn(&T) -> (String, Option<f64>)) -> Self {
        self.column(heading, Kind::Number, |source| {
            Some(cell(source)).filter(|(text, _)| text != crate::report::UNKNOWN)
        })
    }

    fn number<N: Into<Option<u64>>>(
        self,
        heading: &'static str,
        show: fn(u64) -> String,
        get: impl Fn(&T) -> N,
    ) -> Self {
        self.column(heading, Kind::Number, |source| get(source).into().map(|value| (show(value), Some(value as f64))))
    }

    pub fn count<N: Into<Option<u64>>>(self, heading: &'static str, get: impl Fn(&T) -> N) -> Self {
        self.number(heading, text::count, get)
    }

    pub fn bytes<N: Into<Option<u64>>>(self, heading: &'static str, get: impl Fn(&T) -> N) -> Self {
        self.number(heading, text::bytes, get)
    }

    pub fn time<N: Into<Option<u64>>>(self, heading: &'static str, get: impl Fn(&T) -> N) -> Self {
        self.number(heading, text::duration, get)
    }

    /// A PID, a thread or a device.
    pub fn id(self, heading: &'static str, get: impl Fn(&T) -> Option<u32>) -> Self {
        self.column(heading, Kind::Id, |source| get(source).map(|id| (id.to_string(), Some(id.into()))))
    }

    /// Adds a column that describes each row's trend, and sorts by its rate of growth.
    pub fn trend(self, cell: impl Fn(&T) -> (String, Option<f64>)) -> Self {
        self.column("trend", Kind::Trend, |source| Some(cell(source)))
    }

    /// Makes the rows a tree, so that sorting and filtering keep children under their parents.
    pub fn tree(mut self, depth: impl Fn(&T) -> usize) -> Self {
        self.table.rows.iter_mut().zip(self.sources).for_each(|(row, source)| row.depth = depth(source));
        self
    }

    pub fn percent(self, heading: &'static str, get: impl Fn(&T) -> Option<f64>) -> Self {
        self.column(heading, Kind::Number, |source| get(source).map(|share| (text::percent(share), Some(share))))
    }

    pub fn bandwidth(self, heading: &'static str, get: impl Fn(&T) -> Option<f64>) -> Self {
        self.number(heading, |rate| text::bytes(rate) + "/s", |source| get(source).map(|rate| rate as u64))
    }

    /// A column of PIDs, if the run has several processes.
    pub fn pid(self, get: impl Fn(&T) -> Option<crate::target::Pid>) -> Self {
        if self.page.report.processes.len() > 1 { self.id("pid", |source| get(source).map(|pid| pid.0)) } else { self }
    }

    /// Draws a bar behind each number of the last column.
    pub fn bar(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.bar = true);
        self
    }

    /// The glossary has the last column's heading in another sense.
    pub fn unexplained(mut self) -> Self {
        self.table.columns.last_mut().into_iter().for_each(|column| column.help = None);
        self
    }

    /// Leaves the last column out if it is all unknown, empty or zero.
    pub fn optional(mut self) -> Self {
        let says_nothing =
            |cell: &Cell| cell.as_ref().is_none_or(|(text, number)| text.is_empty() || *number == Some(0.0));
        if self.table.rows.iter().all(|row| row.cells.last().is_none_or(says_nothing)) {
            self.table.columns.pop();
            self.table.rows.iter_mut().for_each(|row| drop(row.cells.pop()));
        }
        self
    }

    /// Sentences for a row that has been opened.
    pub fn details<I: IntoIterator<Item = String>>(mut self, details: impl Fn(&T) -> I) -> Self {
        self.table.rows.iter_mut().zip(self.sources).for_each(|(row, source)| row.details.extend(details(source)));
        self
    }

    pub fn stack(mut self, stack: impl Fn(&T) -> Option<&Stack>) -> Self {
        for (row, source) in self.table.rows.iter_mut().zip(self.sources) {
            row.stack = stack(source).map(|stack| self.page.stacks.add(stack));
        }
        self
    }

    /// Lets a row open into its stacks, the most telling first. A caption is shown only if there are several.
    pub fn stacks<'s>(mut self, stacks: impl Fn(&'p T) -> Vec<(String, &'s Stack)>) -> Self {
        for (row, source) in self.table.rows.iter_mut().zip(self.sources) {
            let all = stacks(source);
            if let [(_, only)] = all[..] {
                row.stack = Some(self.page.stacks.add(only));
                continue;
            }
            if all.len() > MAX_STACKS {
                row.details
                    .push(format!("These are the first {MAX_STACKS} of {} stacks.", text::count(all.len() as u64)));
            }
            let listed = all.into_iter().take(MAX_STACKS);
            row.stacks = listed.map(|(caption, stack)| (caption, self.page.stacks.add(stack))).collect();
        }
        self
    }

    /// Sets how many rows are shown until the reader asks for all.
    pub fn showing(mut self, rows: usize) -> Self {
        self.table.shown = rows;
        self
    }

    /// Adds a note below the table, unless the note is empty.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.table.notes.extend(Some(note.into()).filter(|note| !note.is_empty()));
        self
    }

    /// Adds the table to the page, unless it has no rows.
    pub fn add(self) {
        if !self.sources.is_empty() {
            self.page.add(Block::Table(self.table));
        }
    }

    /// Adds the table to the page, with `why` in place of the rows if it has none.
    pub fn add_or(mut self, why: &str) {
        if self.sources.is_empty() {
            self.table.notes = vec![why.into()];
        }
        self.page.add(Block::Table(self.table));
    }
}
