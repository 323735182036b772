//! From latencies and from times to columns.

use std::ops::Range;

use ratatui::text::Span;

use crate::{
    model::Interval,
    report::Report,
    text::duration,
    tui::style::{DIM, span},
};

/// A round number of nanoseconds, such as `20µs`.
pub fn tick_text(ns: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| ns >= *scale).unwrap_or((1, "ns"));
    format!("{}{unit}", ns / scale)
}

/// Nanoseconds to columns. It starts and ends on round numbers, so that it holds still as calls come in.
pub struct LogScale {
    low: u64,
    high: u64,
    columns: usize,
}

impl LogScale {
    pub fn new(low: u64, high: u64, columns: u16) -> Self {
        let low = Self::round_numbers().filter(|ns| *ns <= low).max().unwrap_or(1);
        let least = high.saturating_add(1).max(low.saturating_mul(10));
        Self {
            low,
            high: Self::round_numbers().filter(|ns| *ns >= least).min().unwrap_or(u64::MAX),
            columns: columns.into(),
        }
    }

    /// Powers of ten first, then their doubles and their fives.
    fn round_numbers() -> impl Iterator<Item = u64> {
        [1, 2, 5].into_iter().flat_map(|digit| (0..19).map(move |power| digit * 10u64.pow(power)))
    }

    pub fn column(&self, ns: u64) -> usize {
        let share = (ns as f64 / self.low as f64).ln() / (self.high as f64 / self.low as f64).ln();
        ((share * self.columns as f64) as usize).min(self.columns.saturating_sub(1))
    }

    /// The least value that lies past a column.
    pub fn end_of(&self, column: usize) -> u64 {
        let share = (column + 1) as f64 / self.columns as f64;
        (self.low as f64 * (self.high as f64 / self.low as f64).powf(share)).ceil() as u64
    }

    pub fn ticks(&self) -> impl Iterator<Item = (usize, u64)> {
        Self::round_numbers().filter(|ns| (self.low..self.high).contains(ns)).map(|ns| (self.column(ns), ns))
    }
}

/// The stretch of the run that a report covers, across a chart.
pub struct TimeScale {
    from_ns: u64,
    to_ns: u64,
    columns: usize,
}

impl TimeScale {
    pub fn new(report: &Report, columns: u16) -> Self {
        let from_ns = report.intervals.first().map_or(0, |first| first.start_ns);
        let to_ns = report.intervals.last().map_or(0, |last| last.end_ns).max(from_ns);
        Self { from_ns, to_ns, columns: columns.into() }
    }

    /// Those that an interval overlaps.
    pub fn columns(&self, interval: &Interval) -> Range<usize> {
        let (length, columns) = (u128::from(self.to_ns - self.from_ns).max(1), self.columns as u128);
        let scaled = |ns: u64| u128::from(ns.saturating_sub(self.from_ns)) * columns;
        let first = (scaled(interval.start_ns) / length).min(columns);
        first as usize..scaled(interval.end_ns).div_ceil(length).clamp(first, columns) as usize
    }

    /// That of a moment, if it is within the stretch.
    pub fn column(&self, at_ns: u64) -> Option<usize> {
        let scaled =
            u128::from(at_ns.checked_sub(self.from_ns).filter(|_| at_ns <= self.to_ns)?) * self.columns as u128;
        Some(((scaled / u128::from(self.to_ns - self.from_ns).max(1)) as usize).min(self.columns.checked_sub(1)?))
    }

    /// For each column, the highest value of the intervals that overlap it.
    pub fn series(&self, report: &Report, value: &dyn Fn(&Interval) -> Option<f64>) -> Vec<Option<f64>> {
        let mut series = vec![None::<f64>; self.columns];
        for interval in report.intervals.iter().filter(|interval| !interval.is_gap()) {
            let Some(value) = value(interval).filter(|value| value.is_finite()) else { continue };
            for slot in &mut series[self.columns(interval)] {
                *slot = Some(slot.map_or(value, |other| other.max(value)));
            }
        }
        series
    }

    pub fn text(&self) -> Span<'static> {
        let from = if self.from_ns == 0 { "0".into() } else { duration(self.from_ns) };
        span(format!("{from} to {}", duration(self.to_ns)), DIM)
    }
}
