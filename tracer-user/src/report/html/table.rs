//! Turns any table into what the scripts draw. Cells are spelled here, so that they read as in the text report.

use serde::Serialize;

use super::stacks::Stacks;
use crate::{
    report::tables::{List, Part, Unit, Value, column::NAME},
    text,
};

/// The rows that are shown until the reader asks for all.
const SHOWN_ROWS: usize = 15;
const SHOWN_TREE_ROWS: usize = 60;
/// The most stacks of one row.
const MAX_STACKS: usize = 10;

#[derive(Serialize)]
pub struct Table {
    title: String,
    caption: &'static str,
    columns: Vec<Column>,
    rows: Vec<Row>,
    pub notes: Vec<String>,
    shown: usize,
}

#[derive(Serialize)]
struct Column {
    heading: &'static str,
    kind: &'static str,
    help: Option<String>,
    bar: bool,
}

#[derive(Serialize)]
struct Row {
    /// Each is a text and the number that it sorts by, or `None` if it is unknown.
    cells: Vec<Option<(String, Option<f64>)>>,
    /// In a tree, how many ancestors the row has. Its children follow it.
    depth: usize,
    details: Vec<String>,
    /// The one stack that the row is about.
    stack: Option<usize>,
    /// Other stacks, each with a caption.
    stacks: Vec<(String, usize)>,
}

impl Table {
    pub fn new(list: &dyn List, part: Part, stacks: &mut Stacks) -> Self {
        let columns = part.columns.iter().map(|at| list.headings()[*at]).map(|heading| {
            let kind = match heading.unit {
                Unit::Code => "code",
                Unit::Label | Unit::Status => "text",
                Unit::Trend => "trend",
                Unit::Pid | Unit::Id => "id",
                _ => "number",
            };
            Column { heading: heading.text, kind, help: heading.help(), bar: heading.is_main }
        });
        let [kept, all] = [part.rows.len(), part.rows.len() + part.omitted.len()].map(|rows| text::count(rows as u64));
        let cut = (kept != all)
            .then(|| format!("These are {kept} of {all} rows, those that matter most. --format csv has them all."));
        Self {
            caption: list.about().caption,
            columns: columns.collect(),
            rows: part.rows.iter().map(|row| Row::new(list, *row, &part.columns, stacks)).collect(),
            title: part.title,
            notes: Vec::from_iter(cut),
            shown: if list.is_tree() { SHOWN_TREE_ROWS } else { SHOWN_ROWS },
        }
    }
}

impl Row {
    fn new(list: &dyn List, row: usize, columns: &[usize], known: &mut Stacks) -> Self {
        let (depth, detail) = (list.depth(row), list.detail(row));
        let cells = columns.iter().map(|&at| {
            let (cell, indent) = (list.cell(row, at), if list.headings()[at].priority == NAME { depth } else { 0 });
            (!matches!(cell.value, Value::Unknown)).then(|| ("  ".repeat(indent) + &cell.text(), cell.number()))
        });
        let all = detail.traces.len() + detail.omitted;
        let cut = (all > MAX_STACKS)
            .then(|| format!("These are the first {MAX_STACKS} of {} stacks.", text::count(all as u64)));
        let facts = [detail.headline].into_iter().chain(detail.facts.into_iter().map(|(fact, _)| fact)).chain(cut);
        let traces = detail.traces.into_iter().take(MAX_STACKS);
        let mut stacks: Vec<_> = traces.map(|trace| (trace.caption, known.add(&trace.stack))).collect();
        let stack = stacks.pop_if(|(caption, _)| caption.is_empty()).map(|(_, stack)| stack);
        Self { cells: cells.collect(), depth, details: facts.filter(|fact| !fact.is_empty()).collect(), stack, stacks }
    }
}
