//! The table of calls, and the selected one's latency.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    style::Style,
    text::{Line, Span},
};

use super::{
    canvas::{ALERT, BOLD, CYAN, Canvas, DIM, GREEN, MAGENTA, PLAIN, RED, elided, fitted, span},
    rows,
    table::{self, Column},
};
use crate::{
    report::{Call, or_unknown},
    text::{self, count, duration},
    tui::state::{Pane, State},
};

/// Rows that the histogram keeps, with its axis, before lines of figures get any.
const HISTOGRAM_ROWS: u16 = 5;

const COLUMNS: [Column<Call>; 13] = [
    Column::new("function", 0, |call| span(&call.name, PLAIN)),
    Column::new("count", 1, |call| span(count(call.count), PLAIN)),
    Column::new("lost", 4, |call| trouble(Some(call.lost))),
    Column::new("errors", 2, |call| trouble(call.errors)),
    Column::new("bytes", 7, |call| span(call.bytes_text(), PLAIN)),
    Column::new("bandwidth", 7, |call| span(call.bandwidth_text(), PLAIN)),
    Column::new("total", 6, |call| time(call.total_ns)),
    Column::new("mean", 9, |call| time(call.mean_ns)),
    Column::new("p50", 3, |call| time(call.p50_ns)),
    Column::new("p90", 10, |call| time(call.p90_ns)),
    Column::new("p99", 5, |call| time(call.p99_ns)),
    Column::new("p99.9", 11, |call| time(call.p999_ns)),
    Column::new("max", 8, |call| time(call.max_ns)),
];

fn time(ns: Option<u64>) -> Span<'static> {
    span(or_unknown(ns, duration), if ns.is_some() { PLAIN } else { DIM })
}

/// A count of things that went wrong: blank if none did.
pub fn trouble(number: Option<u64>) -> Span<'static> {
    match number {
        Some(0) => Span::default(),
        _ => span(or_unknown(number, count), if number.is_some() { ALERT } else { DIM }),
    }
}

pub fn table(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let (title, rows) = ("Calls (host time, not GPU time)", (&state.report.calls[..], &mut state.calls));
    table::selectable(
        canvas,
        area,
        (Pane::Calls, title),
        &COLUMNS,
        rows,
        if state.report.run.traces_host() { "No traced call yet." } else { "No CUDA call yet." },
    );
}

pub fn latency(canvas: &mut Canvas, area: Rect, state: &State) {
    let Some(call) = state.calls.of(&state.report.calls) else {
        canvas.frame(area, None, "Latency");
        return;
    };
    let inner = canvas.frame(area, None, &call.name);
    let buckets = call.latency.buckets();
    let Some(((low, _), (high, _))) = buckets.first().zip(buckets.last()) else {
        return canvas.message(inner, "Latency is unknown: no return was timed.");
    };
    let mut figures = figures(call, inner.width);
    figures.truncate(inner.height.saturating_sub(HISTOGRAM_ROWS).into());
    let [above, bars, axis] = rows(inner, [Length(figures.len() as u16), Fill(1), Length(2)]);
    canvas.lines(above, figures);

    let scale = LogScale::new(*low, *high, inner.width);
    let mut bins = vec![0.0; inner.width.into()];
    for (ns, calls) in buckets {
        if let Some(bin) = bins.get_mut(scale.column(*ns)) {
            *bin += *calls as f64;
        }
    }
    let tallest = bins.iter().copied().fold(1.0, f64::max);
    let [p50, p99] = [call.p50_ns, call.p99_ns].map(|ns| ns.map_or(0, |ns| scale.column(ns)));
    for (column, calls) in bins.iter().enumerate() {
        let style = [GREEN, CYAN, MAGENTA][usize::from(column > p50) + usize::from(column > p99)];
        canvas.bar(bars, column as u16, calls / tallest, style);
    }

    canvas.line(axis, 0, span("─".repeat(axis.width.into()), DIM));
    let marks = [("p50", call.p50_ns), ("p99", call.p99_ns), ("p90", call.p90_ns), ("p99.9", call.p999_ns)];
    let marks = marks.into_iter().filter_map(|(name, ns)| {
        let column = scale.column(ns?);
        Some(match column + name.len() < axis.width.into() {
            true => (column, span(format!("▲{name}"), BOLD)),
            false => (column.saturating_sub(name.len()), span(format!("{name}▲"), BOLD)),
        })
    });
    labels(canvas, axis, 0, marks, 0);
    labels(canvas, axis, 1, scale.ticks().map(|(column, ns)| (column, span(format!("╵{}", tick_text(ns)), DIM))), 1);

    let probe = or_unknown(call.probe_percent(), |percent| format!("~{}", text::percent(percent)));
    canvas.footer(area, [span(format!("probe {probe} of mean"), DIM), span("log scale", DIM)]);
}

fn figures(call: &Call, width: u16) -> Vec<Line<'static>> {
    let lost = (call.lost > 0).then(|| format!("lacks {}", text::counted(call.lost, "lost call")));
    let troubles = lost.into_iter().chain(call.error_codes.iter().take(3).map(|error| error.text()));
    let times = [
        ("p50", call.p50_ns),
        ("p99", call.p99_ns),
        ("max", call.max_ns),
        ("mean", call.mean_ns),
        ("min", call.min_ns),
    ];
    let times = times.map(|(name, ns)| span(format!("{name} {}", or_unknown(ns, duration)), PLAIN));
    troubles.map(|text| elided(&span(text, RED), width.into()).into()).chain([fitted(times, width)]).collect()
}

/// Draws each label at its column, unless it would run off the edge or come within `gap` of an earlier one.
fn labels(
    canvas: &mut Canvas,
    area: Rect,
    row: usize,
    labels: impl Iterator<Item = (usize, Span<'static>)>,
    gap: usize,
) {
    let mut taken: Vec<(usize, usize)> = Vec::new();
    for (start, label) in labels {
        let end = start + label.width();
        if end <= area.width.into() && taken.iter().all(|(from, to)| end + gap <= *from || to + gap <= start) {
            taken.push((start, end));
            let place = Rect::new(area.x + start as u16, area.y + row as u16, label.width() as u16, 1);
            canvas.buffer.set_style(place, Style::reset());
            canvas.line(place.intersection(area), 0, label);
        }
    }
}

/// A round number of nanoseconds, such as `20µs`.
fn tick_text(ns: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| ns >= *scale).unwrap_or((1, "ns"));
    format!("{}{unit}", ns / scale)
}

/// Nanoseconds to columns. It starts and ends on round numbers, so that it holds still as calls come in.
struct LogScale {
    low: u64,
    high: u64,
    columns: usize,
}

impl LogScale {
    fn new(low: u64, high: u64, columns: u16) -> Self {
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

    fn column(&self, ns: u64) -> usize {
        let share = (ns as f64 / self.low as f64).ln() / (self.high as f64 / self.low as f64).ln();
        ((share * self.columns as f64) as usize).min(self.columns.saturating_sub(1))
    }

    fn ticks(&self) -> impl Iterator<Item = (usize, u64)> {
        Self::round_numbers().filter(|ns| (self.low..self.high).contains(ns)).map(|ns| (self.column(ns), ns))
    }
}
