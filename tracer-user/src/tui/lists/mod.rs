//! What each table holds: its rows, its columns, and what lies behind a row.

mod calls;
mod correlation;
mod detail;
mod findings;
mod handles;
mod holdings;
mod machine;
mod memory;
mod needle;
mod tasks;
mod value;
mod waits;
mod work;

use std::{
    any::Any,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

pub use self::{
    calls::{CALLERS, CALLS},
    correlation::{BALANCES, SLOW_CALLS},
    detail::{Detail, Trace},
    findings::FINDINGS,
    handles::HANDLES,
    holdings::{FAILURES, Failure, POOLS, VIRTUAL},
    machine::{GPUS, PROCESSES, ProcessRow},
    memory::{CHURN, LEAKS, LEDGERS, PEAK, held_under, ledgers, why_no_rows},
    needle::Needle,
    tasks::{GROWTH, GrowthRow, REGIONS, TASKS, TaskRow},
    value::{Rank, Value},
    waits::{IN_FLIGHT, WAITS},
    work::{COPIES, DIRECTIONS, GPU_TIME, GRAPHS, KERNELS},
};
use super::view::View;
use crate::report::{Leak, Stack};

#[derive(Clone, Copy)]
pub struct Heading {
    pub text: &'static str,
    /// The highest is dropped first. The one column of rank 0 is the name, and takes the width that is left.
    pub rank: u8,
}

/// A table, whatever the type of its rows, which are given by their number.
pub trait List: Sync {
    /// What its numbers are, in a few words.
    fn caption(&self) -> &'static str;
    fn headings(&self) -> Vec<Heading>;
    /// The column that the report's own order follows most nearly.
    fn main_column(&self) -> usize;
    fn rows(&self, view: &View) -> usize;
    /// Why there are no rows.
    fn why_empty(&self, view: &View) -> String;
    fn value<'a>(&self, view: &'a View, row: usize, column: usize) -> Value<'a>;
    /// The same for the same row in the next view.
    fn key(&self, view: &View, row: usize) -> u64;
    /// The length of the row's meter.
    fn weight(&self, view: &View, row: usize) -> Option<u64>;
    fn is_tree(&self) -> bool;
    fn depth(&self, view: &View, row: usize) -> usize;
    /// Whether any of its texts or frames holds the needle.
    fn matches(&self, view: &View, row: usize, needle: &mut Needle) -> bool;
    fn detail(&self, view: &View, row: usize) -> Detail;
}

/// A heading, its [rank](Heading::rank), and the value in a row.
type Column<R> = (&'static str, u8, fn(&R) -> Value<'_>);

pub struct Table<R: 'static> {
    caption: &'static str,
    rows: fn(&View) -> &[R],
    why_empty: fn(&View) -> String,
    columns: &'static [Column<R>],
    /// The heading of the main column, which the meters show too.
    main: &'static str,
    key: fn(&R) -> u64,
    depth: Option<fn(&R) -> usize>,
    stack: fn(&R) -> Option<&Stack>,
    detail: fn(&R, &View) -> Detail,
}

impl<R> List for Table<R> {
    fn caption(&self) -> &'static str {
        self.caption
    }

    fn headings(&self) -> Vec<Heading> {
        self.columns.iter().map(|&(text, rank, _)| Heading { text, rank }).collect()
    }

    fn main_column(&self) -> usize {
        self.columns.iter().position(|(heading, ..)| *heading == self.main).unwrap_or(0)
    }

    fn rows(&self, view: &View) -> usize {
        (self.rows)(view).len()
    }

    fn why_empty(&self, view: &View) -> String {
        (self.why_empty)(view)
    }

    fn value<'a>(&self, view: &'a View, row: usize, column: usize) -> Value<'a> {
        (self.columns[column].2)(&(self.rows)(view)[row])
    }

    fn key(&self, view: &View, row: usize) -> u64 {
        (self.key)(&(self.rows)(view)[row])
    }

    fn weight(&self, view: &View, row: usize) -> Option<u64> {
        self.value(view, row, self.main_column()).number().map(|number| number as u64)
    }

    fn is_tree(&self) -> bool {
        self.depth.is_some()
    }

    fn depth(&self, view: &View, row: usize) -> usize {
        self.depth.zip((self.rows)(view).get(row)).map_or(0, |(depth, row)| depth(row))
    }

    fn matches(&self, view: &View, row: usize, needle: &mut Needle) -> bool {
        let row = &(self.rows)(view)[row];
        // The row of a place stands for all of its stacks.
        let joined = (row as &dyn Any).downcast_ref::<Leak>().into_iter().flat_map(|leak| &leak.stacks);
        let mut stacks = (self.stack)(row).into_iter().chain(joined.filter_map(|site| site.stack.as_deref()));
        stacks.any(|stack| stack.frames.iter().any(|frame| needle.is_in_frame(frame)))
            || self.columns.iter().any(|(.., value)| value(row).word().is_some_and(|word| needle.is_in(word)))
    }

    fn detail(&self, view: &View, row: usize) -> Detail {
        (self.detail)(&(self.rows)(view)[row], view)
    }
}

fn key_of(identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}

/// Tells stacks apart by their frames, so that it holds when they are expanded afresh.
fn stack_key(stack: Option<&Arc<Stack>>) -> u64 {
    let frames = stack.iter().flat_map(|stack| &stack.frames);
    let mut hasher = rustc_hash::FxHasher::default();
    frames.for_each(|frame| (frame.offset, frame.line, frame.function.as_ref().map(String::len)).hash(&mut hasher));
    hasher.finish()
}
