//! A table together with the rows of one report, as a renderer sees it. Rows and columns are given by their number.

use rustc_hash::FxHashSet;

use super::{About, Cell, Detail, Heading, Unit, column};
use crate::{report::Stack, text};

pub trait List {
    fn about(&self) -> &'static About;
    fn headings(&self) -> &[Heading];
    fn len(&self) -> usize;
    fn cell(&self, row: usize, column: usize) -> Cell<'_>;
    /// The same for the same row in a later report of the run.
    fn identity(&self, row: usize) -> u64;
    fn is_tree(&self) -> bool;
    /// How many ancestors the row has. A row's children follow it. Past the last row it is 0.
    fn depth(&self, row: usize) -> usize;
    fn has_stack_that(&self, row: usize, matches: &mut dyn FnMut(&Stack) -> bool) -> bool;
    fn detail(&self, row: usize) -> Detail;
    /// The detail with the row's figures, and with what other tables know of the row.
    fn wider_detail(&self, row: usize) -> Detail;
    /// The rows that text and HTML are about, or those of them that a summary is about.
    fn reported(&self, is_summary: bool) -> Vec<usize>;
    /// Leaves in `rows` the `most` that matter most, in the order in which they are shown.
    fn choose(&self, rows: &mut Vec<usize>, most: usize);
}

/// Some rows of a table, as text and HTML show them.
#[derive(Default)]
pub struct Part {
    pub title: String,
    pub rows: Vec<usize>,
    pub omitted: Vec<usize>,
    /// The columns that are not blank in all of `rows`.
    pub columns: Vec<usize>,
}

impl dyn List + '_ {
    pub fn main_column(&self) -> usize {
        self.headings().iter().position(|heading| heading.is_main).unwrap_or(0)
    }

    /// The length of the row's bar.
    pub fn weight(&self, row: usize) -> Option<u64> {
        self.cell(row, self.main_column()).number().map(|number| number as u64)
    }

    /// A part for each group, of at most `most` rows. A table that has no groups is one part, unless it has no rows.
    pub fn parts(&self, most: usize, is_summary: bool) -> Vec<Part> {
        let (headings, title) = (self.headings(), self.about().title);
        let group = headings.iter().position(|heading| heading.is_group);
        let mut groups = Vec::<(String, Vec<usize>)>::new();
        for row in self.reported(is_summary) {
            let cell = group.map(|column| self.cell(row, column));
            let name = cell.as_ref().map(Cell::text).unwrap_or_default();
            match groups.iter_mut().rfind(|(known, _)| *known == name) {
                Some((_, rows)) => rows.push(row),
                None => groups.push((name.into(), vec![row])),
            }
        }
        let parts = groups.into_iter().map(|(name, mut omitted)| {
            let mut rows = omitted.clone();
            self.choose(&mut rows, most);
            let shown: FxHashSet<_> = rows.iter().collect();
            omitted.retain(|row| !shown.contains(row));
            let is_wanted =
                |at: &usize| Some(*at) != group && (!is_summary || headings[*at].priority <= column::IN_SUMMARY);
            let has_content = |at: &usize| rows.iter().any(|row| !self.cell(*row, *at).is_blank());
            let columns = (0..headings.len()).filter(is_wanted).filter(has_content).collect();
            Part {
                title: if name.is_empty() { title.into() } else { format!("{title}: {name}") },
                rows,
                omitted,
                columns,
            }
        });
        parts.collect()
    }

    /// What a reader would miss in the rows that are left out, such as `6 B together` and `3 errors`.
    pub fn totals_of(&self, rows: &[usize]) -> Vec<String> {
        // In a tree, a parent's figures include those of its children.
        let leaves = || rows.iter().filter(|row| self.depth(*row + 1) <= self.depth(**row));
        let totals = self.headings().iter().enumerate().filter_map(|(at, heading)| {
            let sum = || leaves().filter_map(|row| self.cell(*row, at).number()).sum::<f64>() as u64;
            match heading.unit {
                Unit::Bytes if heading.is_main => Some(format!("{} together", text::bytes(sum()))),
                Unit::Trouble => {
                    Some(sum()).filter(|sum| *sum > 0).map(|sum| format!("{}: {}", heading.text, text::count(sum)))
                }
                _ => None,
            }
        });
        totals.collect()
    }
}
