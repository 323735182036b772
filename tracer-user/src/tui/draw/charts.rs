//! Memory and GPU metrics over the whole run, each on its own scale from zero.

use std::sync::Arc;

use ratatui::{
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::canvas::{BOLD, CYAN, Canvas, DIM, GREEN, MAGENTA, PLAIN, elided, span};
use crate::{
    model::{Gauge, Interval},
    probes::api::Space,
    report::{Report, metric_label, metric_text, or_unknown},
    samplers::Metric,
    text::{bytes, duration},
    tui::state::{Pane, State},
};

/// The most telling first, as a short pane has room for only a few.
const GPU_METRICS: [Metric; 8] = [
    Metric::UtilizationPercent,
    Metric::MemoryUsedBytes,
    Metric::PowerWatts,
    Metric::TemperatureCelsius,
    Metric::SmClockMhz,
    Metric::MemoryUtilizationPercent,
    Metric::MemoryClockMhz,
    Metric::ProcessMemoryBytes,
];
/// Holds any size up to `1023.9 MiB`.
const VALUE_WIDTH: usize = 10;

/// A quantity's value in one interval, if it is known.
type Value = dyn Fn(&Interval) -> Option<f64>;

/// One quantity: its figures, and its chart beside them.
struct Strip {
    label: &'static str,
    now: String,
    /// Further figures, shown where the strip is tall enough.
    details: Vec<String>,
    /// The value at the chart's top, unless the data go higher.
    ceiling: f64,
    style: Style,
    value: Box<Value>,
}

pub fn memory(canvas: &mut Canvas, area: Rect, report: &Report) {
    let inner = canvas.frame(area, Some(Pane::Memory), "Memory");
    let mut strips = Vec::new();
    for ((space, usage), style) in report.memory.spaces().zip([GREEN, MAGENTA, MAGENTA, CYAN, GREEN]) {
        let expected = match space {
            Space::Device => report.has_cuda() || !report.run.host,
            _ => space == Space::Heap,
        };
        if expected || usage.is_some_and(|usage| usage.allocs > 0) {
            strips.push(Strip {
                label: space.name(),
                now: or_unknown(usage, |usage| bytes(usage.live_bytes)),
                details: Vec::from_iter(usage.map(|usage| format!("peak {}", bytes(usage.peak_bytes)))),
                ceiling: 0.0,
                style,
                value: Box::new(move |interval| Some(interval.memory.get(&space)?.high as f64)),
            });
        }
    }
    if !report.gpus.is_empty() {
        let sum = |interval: &Interval, part: fn(&Gauge) -> f64| {
            let gauges = interval.gpus.iter().filter(|((_, metric), _)| *metric == Metric::ProcessMemoryBytes);
            gauges.map(|(_, gauge)| part(gauge)).reduce(|sum, bytes| sum + bytes)
        };
        let now = latest_samples(report).and_then(|interval| sum(interval, |gauge| gauge.last));
        let strip = Strip {
            label: "NVML process",
            now: or_unknown(now, |value| metric_text(Metric::ProcessMemoryBytes, value)),
            details: Vec::new(),
            ceiling: 0.0,
            style: CYAN,
            value: Box::new(move |interval| sum(interval, |gauge| gauge.max)),
        };
        strips.insert(strips.len().min(1), strip);
    }
    let late = report.processes.iter().any(|process| process.is_late(&report.run));
    let scope = late.then(|| span("ledger since attach", DIM));
    let hidden = draw(canvas, inner, &strips, report);
    canvas.footer(area, hidden.into_iter().chain(scope).chain([time_axis(report)]));
}

pub fn gpu(canvas: &mut Canvas, area: Rect, state: &State) {
    let report = &state.report;
    let Some(gpu) = state.gpus.of(&report.gpus) else {
        let inner = canvas.frame(area, Some(Pane::Gpu), "GPU");
        return canvas.message(inner, report.nvml_absent.as_deref().unwrap_or("No sample from NVML yet."));
    };
    let title = format!("GPU {} {}", gpu.index, gpu.name.as_deref().unwrap_or_default());
    let mut inner = canvas.frame(area, Some(Pane::Gpu), title.trim_end());
    if let Some(reason) = &report.nvml_absent {
        canvas.line(inner, 0, elided(&span(reason, MAGENTA), inner.width.into()));
        (inner.y, inner.height) = (inner.y + 1, inner.height.saturating_sub(1));
    }
    let reading = |metric| gpu.metrics.get(&metric).copied().flatten();
    let latest = latest_samples(report);
    let mut metrics = GPU_METRICS;
    metrics.sort_by_key(|metric| reading(*metric).is_none());
    let strips = metrics.into_iter().zip([GREEN, CYAN, MAGENTA].into_iter().cycle()).map(|(metric, style)| {
        let key = (gpu.index, metric);
        Strip {
            label: metric_label(metric),
            now: or_unknown(latest.and_then(|interval| interval.gpus.get(&key)), |gauge| {
                metric_text(metric, gauge.last)
            }),
            details: Vec::from_iter(reading(metric).map(|reading| format!("max {}", metric_text(metric, reading.max)))),
            ceiling: match metric {
                Metric::MemoryUsedBytes => reading(Metric::MemoryTotalBytes).map_or(0.0, |total| total.max),
                Metric::UtilizationPercent | Metric::MemoryUtilizationPercent | Metric::TemperatureCelsius => 100.0,
                _ => 0.0,
            },
            style,
            value: Box::new(move |interval| interval.gpus.get(&key).map(Gauge::mean)),
        }
    });
    let hidden = draw(canvas, inner, &strips.collect::<Vec<_>>(), report);
    let choice = (report.gpus.len() > 1).then(|| span(format!("↑↓ {} GPUs", report.gpus.len()), CYAN));
    canvas.footer(area, choice.into_iter().chain(hidden).chain([time_axis(report)]));
}

/// The last interval in which NVML answered, unless it has stopped for good.
fn latest_samples(report: &Report) -> Option<&Interval> {
    let latest = report.intervals.iter().rfind(|interval| !interval.gpus.is_empty());
    latest.filter(|_| report.nvml_absent.is_none()).map(Arc::as_ref)
}

fn time_axis(report: &Report) -> Span<'static> {
    span(format!("0 to {}", duration(report.run.elapsed_ns)), DIM)
}

/// Returns the footer's words about strips that had no room.
fn draw(canvas: &mut Canvas, area: Rect, strips: &[Strip], report: &Report) -> Option<Span<'static>> {
    let hidden = strips.len().saturating_sub(area.height.into());
    let strips = &strips[..strips.len() - hidden];
    let (each, spare) = (area.height.checked_div(strips.len() as u16)?, area.height % strips.len() as u16);
    let label_width = strips.iter().map(|strip| strip.label.len()).max()?;
    let value_width = strips.iter().map(|strip| span(&strip.now, PLAIN).width()).max()?.max(VALUE_WIDTH - 1);
    // A strip of one line has its value beside its label, and a taller one below it.
    let gutter = if each == 1 { label_width + 1 + value_width } else { label_width.max("peak ".len() + VALUE_WIDTH) };
    let gutter = gutter.min(area.width.into()) as u16;
    let mut y = area.y;
    for (at, strip) in strips.iter().enumerate() {
        let height = each + u16::from((at as u16) < spare);
        let figures = Rect::new(area.x, y, gutter, height);
        let (label, now) = (span(strip.label, strip.style), span(&strip.now, BOLD));
        if each == 1 {
            canvas.line(figures, 0, label);
            canvas.line(figures, 0, Line::from(now).right_aligned());
        } else {
            let details = strip.details.iter().map(|detail| span(detail, DIM));
            canvas.lines(figures, [label, now].into_iter().chain(details).map(Line::from));
        }
        let chart = Rect::new(area.x + gutter + 1, y, area.width.saturating_sub(gutter + 1), height);
        let series = series(report, chart.width, &strip.value);
        let ceiling = series.iter().flatten().copied().fold(strip.ceiling, f64::max);
        // An eighth of a line stays free, to part this chart from the one above.
        let full = 1.0 - 0.126 / f64::from(height);
        for (column, value) in series.into_iter().enumerate() {
            canvas.bar(chart, column as u16, value.map_or(0.0, |value| value / ceiling * full), strip.style);
        }
        y += height;
    }
    (hidden > 0).then(|| span(format!("{hidden} more"), DIM))
}

/// For each column, the highest value of the intervals that overlap its share of the run.
fn series(report: &Report, columns: u16, value: &Value) -> Vec<Option<f64>> {
    let mut series = vec![None::<f64>; columns.into()];
    let (elapsed_ns, columns) = (u128::from(report.run.elapsed_ns.max(1)), u128::from(columns));
    for interval in &report.intervals {
        let Some(value) = value(interval).filter(|value| value.is_finite()) else { continue };
        let first = (u128::from(interval.start_ns) * columns / elapsed_ns).min(columns);
        let end = (u128::from(interval.end_ns) * columns).div_ceil(elapsed_ns).clamp(first, columns);
        for slot in &mut series[first as usize..end as usize] {
            *slot = Some(slot.map_or(value, |other| other.max(value)));
        }
    }
    series
}
