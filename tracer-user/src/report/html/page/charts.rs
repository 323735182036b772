//! Series of one unit on one pair of axes.

use serde::Serialize;

use super::{Block, Page};
use crate::report::{Series, Subject, Unit};

/// One for each colour. Those with the highest values stay.
const MAX_LINES: usize = 8;

#[derive(Serialize)]
pub struct Chart {
    title: String,
    unit: Unit,
    lines: Vec<Line>,
    notes: Vec<String>,
    /// It may share its row with another.
    half: bool,
}

#[derive(Serialize)]
struct Line {
    label: String,
    /// One for each interval.
    values: Vec<Option<f64>>,
    level: bool,
    /// Of a space: the highest in each interval.
    highs: Option<Vec<Option<f64>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Full,
    Half,
}

impl Page<'_> {
    /// Of the series that `wanted` chooses, if there are any. They must have one unit.
    pub fn chart(&mut self, title: &str, width: Width, note: &str, wanted: impl Fn(&Series) -> bool) {
        let mut chosen: Vec<_> = self.series.iter().filter(|series| wanted(series)).collect();
        let Some(unit) = chosen.first().map(|series| series.unit()) else { return };
        let mut notes = Vec::from_iter((!note.is_empty()).then(|| note.into()));
        if chosen.len() > MAX_LINES {
            notes.push(format!("These are the highest {MAX_LINES} of {}. --format csv has them all.", chosen.len()));
        }
        if chosen.len() > MAX_LINES || matches!(chosen[0].subject, Subject::Calls(_)) {
            let sum = |series: &Series| series.points.iter().map(|point| point.value).sum::<f64>();
            chosen.sort_by(|a, b| sum(b).total_cmp(&sum(a)));
        }
        let lines = chosen.into_iter().take(MAX_LINES).map(|series| self.line(series)).collect();
        self.add(Block::Chart(Chart { title: title.into(), unit, lines, notes, half: width == Width::Half }));
    }

    fn line(&self, series: &Series) -> Line {
        let mut points = series.points.iter().peekable();
        let aligned = self.intervals.iter().map(|interval| points.next_if(|point| point.start_ns == interval.start_ns));
        let (values, highs) =
            aligned.map(|point| (point.map(|it| rounded(it.value)), point.and_then(|it| it.max))).unzip();
        Line { label: series.label.clone(), level: series.is_level, values, highs: series.has_peaks().then_some(highs) }
    }
}

/// To more digits than are shown, and far fewer than would be written.
fn rounded(value: f64) -> f64 {
    if value.abs() < 1000.0 { format!("{value:.3e}").parse().unwrap_or(value) } else { value.round() }
}
