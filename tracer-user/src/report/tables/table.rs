//! The description of a table whose rows have the type `R`, and how renderers use it without knowing that type.

use std::{
    any::Any,
    borrow::Cow,
    hash::{Hash, Hasher},
    io,
    sync::Arc,
};

use rustc_hash::FxHasher;
use serde_json::{Value as Json, json};

use super::{About, Cell, Detail, Heading, Layout, List, Medium, Sheet, Tone, Unit, Value, column, stack_text};
use crate::{
    report::{Report, Stack},
    target::Pid,
};

pub type Column<R> = (Heading, fn(&R) -> Value<'_>);

/// Rows that are worked out from a report, kept so that this is done once.
pub type Derived = Box<dyn Any + Send + Sync>;

/// How a table is written in CSV.
pub enum Csv<R> {
    /// A cell for each column that has a key.
    Columns,
    /// A cell for each member of the row's JSON.
    Members(fn(&R) -> Json),
    /// Rows of its own, where scripts get other rows than people do.
    Rows(fn(&Report, &mut Sheet<'_>) -> io::Result<()>),
    /// Another table has the same data.
    None,
}

pub struct Table<R: Clone + 'static> {
    pub about: About,
    /// The rows that matter most come first.
    pub rows: fn(&Report) -> Cow<'_, [R]>,
    pub columns: &'static [Column<R>],
    pub csv: Csv<R>,
    pub stack: fn(&R) -> Option<&Arc<Stack>>,
    /// The rows that a row joins. A search looks into their stacks too.
    pub joined: fn(&R) -> &[R],
    /// Makes the rows a tree.
    pub depth: Option<fn(&R) -> usize>,
    /// Tells rows apart from one report to the next, where their names, labels and ids do not.
    pub identity: Option<fn(&R) -> u64>,
    /// Adds to a detail that has the row's name as its title. If this adds no stack, the row's own is added.
    pub detail: fn(Detail, &R) -> Detail,
    /// Adds what other tables know of the row. This may search a whole report, so only the UI does it, for one row.
    pub related: fn(Detail, &R, &Report) -> Detail,
    /// Whether text and HTML show the row.
    pub is_reported: fn(&R) -> bool,
    pub is_in_summary: fn(&R) -> bool,
    /// See [`List::choose`].
    pub choose: fn(&[R], &mut Vec<usize>, usize),
}

impl<R: Clone> Table<R> {
    pub const DEFAULT: Self = Self {
        about: About::DEFAULT,
        rows: |_| Cow::Borrowed(&[]),
        columns: &[],
        csv: Csv::Columns,
        stack: |_| None,
        joined: |_| &[],
        depth: None,
        identity: None,
        detail: |detail, _| detail,
        related: |detail, _, _| detail,
        is_reported: |_| true,
        is_in_summary: |_| true,
        choose: |_, rows, most| rows.truncate(most),
    };

    /// `derived` is what [`AnyTable::derive`] gave for this report, if it was kept.
    pub fn rows_of<'a>(&self, report: &'a Report, derived: Option<&'a Derived>) -> Cow<'a, [R]> {
        derived.and_then(|rows| rows.downcast_ref::<Vec<R>>()).map_or_else(|| (self.rows)(report), Cow::from)
    }
}

pub trait AnyTable: Sync {
    fn about(&self) -> &About;
    fn headings(&self) -> Vec<Heading>;
    /// `None` if the report has the rows as they are.
    fn derive(&self, report: &Report) -> Option<Derived>;
    fn list<'a>(&'static self, report: &'a Report, medium: Medium, derived: Option<&'a Derived>) -> Box<dyn List + 'a>;
    fn write_csv(&self, report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()>;
}

impl<R: Clone + Send + Sync> AnyTable for Table<R> {
    fn about(&self) -> &About {
        &self.about
    }

    fn headings(&self) -> Vec<Heading> {
        self.columns.iter().map(|(heading, _)| *heading).collect()
    }

    fn derive(&self, report: &Report) -> Option<Derived> {
        match (self.rows)(report) {
            Cow::Borrowed(_) => None,
            Cow::Owned(rows) => Some(Box::new(rows)),
        }
    }

    fn list<'a>(&'static self, report: &'a Report, medium: Medium, derived: Option<&'a Derived>) -> Box<dyn List + 'a> {
        Box::new(Rows { table: self, headings: self.headings(), report, medium, rows: self.rows_of(report, derived) })
    }

    fn write_csv(&self, report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
        let by_columns = |row: &R| {
            let cells = self.columns.iter().map(|(heading, value)| match value(row) {
                Value::Blank | Value::Unknown => (heading.key, Json::Null),
                Value::Whole(number) => (heading.key, number.into()),
                Value::Real(number) => (heading.key, number.into()),
                Value::Words(words, ..) => (heading.key, words.into()),
            });
            cells.collect()
        };
        let members: &dyn Fn(&R) -> Json = match &self.csv {
            Csv::Columns => &by_columns,
            Csv::Members(members) => members,
            Csv::Rows(write) => return write(report, sheet),
            Csv::None => return Ok(()),
        };
        (self.rows)(report).iter().try_for_each(|row| {
            sheet.row(self.about.key, members(row), json!({"stack": stack_text((self.stack)(row).map(Arc::as_ref))}))
        })
    }
}

struct Rows<'a, R: Clone + 'static> {
    table: &'static Table<R>,
    headings: Vec<Heading>,
    report: &'a Report,
    medium: Medium,
    rows: Cow<'a, [R]>,
}

impl<R: Clone> Rows<'_, R> {
    /// The row's cells in the columns that are `wanted`, whether or not those are shown.
    fn cells(&self, row: usize, wanted: fn(&Heading) -> bool) -> impl Iterator<Item = Cell<'_>> {
        let columns = self.table.columns.iter().filter(move |(heading, _)| wanted(heading));
        columns.map(move |(heading, value)| Cell::new(value(&self.rows[row]), heading.unit))
    }
}

impl<R: Clone> List for Rows<'_, R> {
    fn about(&self) -> &'static About {
        &self.table.about
    }

    fn headings(&self) -> &[Heading] {
        &self.headings
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        let (heading, value) = &self.table.columns[column];
        let value = match (heading.is_shown)(self.report, self.medium).then(|| value(&self.rows[row])) {
            Some(Value::Whole(0)) if heading.hides_zero => Value::Blank,
            value => value.unwrap_or(Value::Blank),
        };
        Cell::new(value, heading.unit)
    }

    fn identity(&self, row: usize) -> u64 {
        let names = self.cells(row, |it| it.unit.is_id() || matches!(it.unit, Unit::Code | Unit::Label));
        let by_names = || names.fold(0, |before, cell| identity_of((before, cell.text())));
        self.table.identity.map_or_else(by_names, |identity| identity(&self.rows[row]))
    }

    fn is_tree(&self) -> bool {
        self.table.depth.is_some_and(|depth| self.rows.iter().any(|row| depth(row) > 0))
    }

    fn depth(&self, row: usize) -> usize {
        self.table.depth.zip(self.rows.get(row)).map_or(0, |(depth, row)| depth(row))
    }

    fn has_stack_that(&self, row: usize, matches: &mut dyn FnMut(&Stack) -> bool) -> bool {
        let row = &self.rows[row];
        [row].into_iter().chain((self.table.joined)(row)).filter_map(self.table.stack).any(|stack| matches(stack))
    }

    fn detail(&self, row: usize) -> Detail {
        let title = self.cells(row, |it| it.priority == column::NAME).map(|name| match name.unit {
            Unit::Pid => format!("pid {}", name.text()),
            _ => name.text().into(),
        });
        let named = Detail { why_no_stack: self.table.about.why_no_stack, ..Detail::new(title.collect::<String>()) };
        let detail = (self.table.detail)(named, &self.rows[row]);
        let pid = self.cells(row, |it| it.unit == Unit::Pid).find_map(|pid| Some(Pid(pid.number()? as u32)));
        let own = (self.table.stack)(&self.rows[row]).filter(|_| detail.traces.is_empty());
        detail.stack(own, pid, "")
    }

    fn wider_detail(&self, row: usize) -> Detail {
        let mut detail = self.detail(row);
        let cells = self.headings.iter().enumerate().map(|(at, heading)| (heading.text, self.cell(row, at)));
        let figures = cells.filter(|(_, cell)| cell.unit.is_figure() && !cell.is_blank());
        let figures = match self.table.about.layout {
            Layout::Paragraphs => std::mem::take(&mut detail.headline),
            Layout::Columns => {
                figures.map(|(heading, cell)| format!("{heading} {}", cell.text())).collect::<Vec<_>>().join(", ")
            }
        };
        let mut detail = (self.table.related)(detail, &self.rows[row], self.report);
        detail.facts.splice(..0, (!figures.is_empty()).then_some((figures, Tone::Plain)));
        // What is dim goes last, since a small screen may have no room for it.
        detail.facts.sort_by_key(|(_, tone)| *tone == Tone::Dim);
        detail
    }

    fn reported(&self, is_summary: bool) -> Vec<usize> {
        let is_wanted = |row| (self.table.is_reported)(row) && (!is_summary || (self.table.is_in_summary)(row));
        (0..self.rows.len()).filter(|row| is_wanted(&self.rows[*row])).collect()
    }

    fn choose(&self, rows: &mut Vec<usize>, most: usize) {
        (self.table.choose)(&self.rows, rows, most);
    }
}

pub fn identity_of(identity: impl Hash) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}

/// Tells stacks apart by their frames, so that it stays the same when they are expanded afresh.
pub fn stack_identity(stack: Option<&Arc<Stack>>) -> u64 {
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let mut hasher = FxHasher::default();
    frames.for_each(|frame| (frame.offset, frame.line, frame.function.as_ref().map(String::len)).hash(&mut hasher));
    hasher.finish()
}
