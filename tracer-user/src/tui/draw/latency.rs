//! The selected function's latency: how it is spread, and how it moves over time.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    style::Style,
    text::Line,
};

use super::{
    canvas::Canvas,
    columns, rows,
    scale::{LogScale, TimeScale, tick_text},
};
use crate::{
    report::{Call, Report, or_unknown},
    text::{self, duration},
    tui::style::{BLUE, BOLD, CYAN, DIM, GREEN, MAGENTA, ORANGE, PLAIN, RED, elided, fitted, span},
};

/// Rows that the histogram keeps, with its axis, before lines of figures get any.
const HISTOGRAM_ROWS: u16 = 5;
const UNTIMED: &str = "Latency is unknown: no return was timed.";
/// From the fewest calls a second to the most, on a log scale.
const HEAT: [(char, Style); 4] = [('░', BLUE), ('▒', CYAN), ('▓', ORANGE), ('█', RED)];
/// Holds a label such as `500ms`.
const GUTTER: u16 = 6;

fn scale(call: &Call, columns: u16) -> Option<LogScale> {
    let buckets = call.latency.buckets();
    Some(LogScale::new(buckets.clone().next()?.0, buckets.last()?.0, columns))
}

pub fn histogram(canvas: &mut Canvas, area: Rect, call: &Call) {
    let inner = canvas.frame(area, &call.name);
    let Some(scale) = scale(call, inner.width) else { return canvas.message(inner, UNTIMED) };
    let mut figures = figures(call, inner.width);
    figures.truncate(inner.height.saturating_sub(HISTOGRAM_ROWS).into());
    let [above, bars, axis] = rows(inner, [Length(figures.len() as u16), Fill(1), Length(2)]);
    canvas.lines(above, figures);

    let mut bins = vec![0.0; inner.width.into()];
    for (ns, calls) in call.latency.buckets() {
        if let Some(bin) = bins.get_mut(scale.column(ns)) {
            *bin += calls as f64;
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
        // The median's name goes to the left, where no other is.
        Some(match column + name.len() < axis.width.into() && (name != "p50" || column < name.len()) {
            true => (column, span(format!("▲{name}"), BOLD)),
            false => (column.saturating_sub(name.len()), span(format!("{name}▲"), BOLD)),
        })
    });
    canvas.labels(axis, 0, marks, 0);
    canvas.labels(axis, 1, scale.ticks().map(|(column, ns)| (column, span(format!("╵{}", tick_text(ns)), DIM))), 1);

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

pub fn heat_map(canvas: &mut Canvas, area: Rect, call: &Call, report: &Report) {
    let inner = canvas.frame(area, "Latency over time");
    let [gutter, map] = columns(inner, [Length(GUTTER), Fill(1)]);
    let Some(scale) = scale(call, map.height).filter(|_| !map.is_empty()) else {
        return canvas.message(inner, UNTIMED);
    };
    let (time, top) = (TimeScale::new(report, map.width), usize::from(map.height) - 1);
    let rates = rates(call, report, &scale, &time, map);
    let known = || rates.iter().flatten().copied().filter(|rate| *rate > 0.0);
    let (least, most) = (known().fold(f64::MAX, f64::min), known().fold(0.0, f64::max));
    for (column, rates) in rates.iter().enumerate() {
        for (level, rate) in rates.iter().enumerate().filter(|(_, rate)| **rate > 0.0) {
            // Rates that differ little look alike.
            let share = 1.0 - (most / rate).ln() / (most / least).max(16.0).ln();
            let (character, style) = HEAT[((share * HEAT.len() as f64) as usize).min(HEAT.len() - 1)];
            canvas.cell(map, (column, top - level), character, style);
        }
    }
    let mut labelled = Vec::new();
    for (level, ns) in scale.ticks() {
        if !labelled.contains(&level) {
            labelled.push(level);
            canvas.line(gutter, top - level, Line::from(span(format!("{}┤", tick_text(ns)), DIM)).right_aligned());
        }
    }
    let shades = HEAT.map(|(character, style)| span(character.to_string(), style));
    let legend = [span("few ", DIM)].into_iter().chain(shades).chain([span(" many", DIM)]);
    canvas.on_border(area, area.height - 1, Line::from_iter(legend), false);
    canvas.footer(area, [time.text()]);
}

/// Calls a second, by column of time and level of latency. Old intervals are longer, so counts would not compare.
fn rates(call: &Call, report: &Report, scale: &LogScale, time: &TimeScale, map: Rect) -> Vec<Vec<f64>> {
    let levels = usize::from(map.height);
    let ends: Vec<_> = (0..levels - 1).map(|level| scale.end_of(level)).chain([u64::MAX]).collect();
    let mut cells = vec![(0.0, vec![0.0; levels]); map.width.into()];
    for interval in &report.intervals {
        let mut counts = vec![0.0; levels];
        for (_, stats) in interval.calls.iter().filter(|((_, function), _)| function.name == call.name) {
            let mut level = 0;
            for (ns, calls) in stats.latency.buckets() {
                while level + 1 < levels && ns >= ends[level] {
                    level += 1;
                }
                counts[level] += calls as f64;
            }
        }
        for (seconds, sums) in &mut cells[time.columns(interval)] {
            *seconds += interval.traced_ns().max(1) as f64 / 1e9;
            sums.iter_mut().zip(&counts).for_each(|(sum, count)| *sum += count);
        }
    }
    cells.into_iter().map(|(seconds, sums)| sums.into_iter().map(|sum| sum / seconds).collect()).collect()
}
