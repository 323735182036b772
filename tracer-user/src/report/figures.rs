//! Small helpers that the rows of all topics use to add up, group and spell their figures.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{model::Log2Histogram, text};

/// The text that stands for a value that is unknown.
pub const UNKNOWN: &str = "n/a";

/// Spells `value` with `show`, or returns [`UNKNOWN`].
pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

/// Returns `None` for a sum of 0 that lacks some sizes, since it is then unknown.
pub(crate) fn known_bytes(bytes: Option<u64>, unsized_count: u64) -> Option<u64> {
    bytes.filter(|bytes| *bytes > 0 || unsized_count == 0)
}

pub(crate) fn size_text(bytes: Option<u64>, unsized_count: u64) -> String {
    match (bytes, unsized_count) {
        (Some(bytes), 0) => text::bytes(bytes),
        (Some(bytes), _) => format!("≥{}", text::bytes(bytes)),
        (None, 0) => String::new(),
        (None, _) => UNKNOWN.into(),
    }
}

/// Returns text such as `9.3 GiB/s`.
pub fn bandwidth_text(bytes_per_second: Option<f64>) -> String {
    or_unknown(bytes_per_second, |rate| format!("{}/s", text::bytes(rate as u64)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Bytes,
    BytesPerSecond,
    Count,
    PerSecond,
    Percent,
    Megahertz,
    Watts,
    Joules,
    Celsius,
    Nanoseconds,
}

impl Unit {
    /// Finds the unit from the suffix that every name in the JSON has.
    pub fn of(name: &str) -> Self {
        let suffixes = [
            ("bytes_per_second", Self::BytesPerSecond),
            ("per_second", Self::PerSecond),
            ("bytes", Self::Bytes),
            ("percent", Self::Percent),
            ("mhz", Self::Megahertz),
            ("watts", Self::Watts),
            ("joules", Self::Joules),
            ("celsius", Self::Celsius),
            ("_ns", Self::Nanoseconds),
        ];
        suffixes.into_iter().find(|(suffix, _)| name.ends_with(suffix)).map_or(Self::Count, |(_, unit)| unit)
    }
}

/// Says how the JSON report spells a variant.
pub fn json_name<T: Serialize>(variant: &T) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

/// One bucket of a histogram: how many values lie from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bucket {
    pub min: u64,
    pub max: u64,
    pub count: u64,
}

impl Bucket {
    pub fn all(histogram: &Log2Histogram) -> Vec<Self> {
        let top = |bits: u8| u64::MAX.checked_shr(64u32.saturating_sub(bits.into())).unwrap_or(0);
        let bucket = |&(bits, count): &(u8, u64)| Self { min: top(bits).div_ceil(2), max: top(bits), count };
        histogram.0.iter().map(bucket).collect()
    }

    /// Returns text such as `512 B to <1.0 KiB`.
    pub fn range_text(&self, show: fn(u64) -> String) -> String {
        match self.min == self.max {
            true => show(self.min),
            false => format!("{} to <{}", show(self.min), show(self.max.saturating_add(1))),
        }
    }
}

/// Groups the rows that have one key, in the order of their first ones. A row without a key stays alone.
pub(crate) fn groups<T, K: Eq + Hash>(rows: impl IntoIterator<Item = T>, key: impl Fn(&T) -> Option<K>) -> Vec<Vec<T>> {
    joined(rows.into_iter().map(|row| vec![row]), |group| key(&group[0]), |group, row| group.extend(row))
}

/// Adds each row to the first one that has its key. A row without a key stays alone.
pub(crate) fn joined<T, K: Eq + Hash>(
    rows: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
    add: impl Fn(&mut T, T),
) -> Vec<T> {
    let (mut sums, mut known) = (Vec::new(), FxHashMap::default());
    for row in rows {
        match key(&row).map(|key| *known.entry(key).or_insert(sums.len())).and_then(|at| sums.get_mut(at)) {
            Some(sum) => add(sum, row),
            None => sums.push(row),
        }
    }
    sums
}

/// Returns the middle value, the lower of two, or 0 of none.
pub(crate) fn median(values: impl IntoIterator<Item = u64>) -> u64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// Spells a PID, a rank or a device's number, or else [`UNKNOWN`].
pub(crate) fn number_text(number: Option<impl ToString>) -> String {
    or_unknown(number, |number| number.to_string())
}

/// Makes a sentence for each counter that is not zero, from its value, the noun that it counts, and the rest.
pub(crate) fn counter_notes<const N: usize>(counters: [(u64, &str, &str); N]) -> Vec<String> {
    let counted = counters.into_iter().filter(|(number, ..)| *number > 0);
    counted.map(|(number, noun, rest)| format!("{} {rest}", text::counted(number, noun))).collect()
}
