//! The order of a table that is sorted by one of its columns.

use std::cmp::Ordering;

use crate::report::tables::{Cell, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sort {
    pub column: usize,
    pub reversed: bool,
}

/// What a cell sorts by.
pub enum SortKey {
    Number(f64),
    Text(String),
    Unknown,
}

impl SortKey {
    pub fn of(cell: &Cell<'_>) -> Self {
        match (&cell.value, cell.number()) {
            (Value::Words(words, ..), _) if cell.unit.is_words() => Self::Text(words.to_lowercase()),
            (_, Some(number)) => Self::Number(if cell.unit.is_id() { -number } else { number }),
            _ => Self::Unknown,
        }
    }

    /// The largest figure, the lowest id or the first word leads. What is unknown comes last either way.
    pub fn compare(&self, other: &Self, reversed: bool) -> Ordering {
        let order = match (self, other) {
            (Self::Number(own), Self::Number(other)) => other.total_cmp(own),
            (Self::Text(own), Self::Text(other)) => own.cmp(other),
            _ => return matches!(self, Self::Unknown).cmp(&matches!(other, Self::Unknown)),
        };
        if reversed { order.reverse() } else { order }
    }
}
