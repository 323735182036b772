//! Sampled quantities over time, each on its own scale from zero.

use std::sync::Arc;

use ratatui::{
    layout::{Constraint::Fill, Layout, Rect},
    style::Style,
    text::{Line, Span},
};

use super::{canvas::Canvas, scale::TimeScale};
use crate::{
    model::{Counters, Gauge, Interval},
    report::{Gpu, Report, UNKNOWN, metric_label, metric_text, or_unknown},
    samplers::Metric,
    text,
    topics::processes::tables::ProcessRow,
    tui::style::{BLUE, BOLD, CYAN, DIM, GREEN, MAGENTA, elided, paragraph, span},
};

/// The most telling, which come first, as a short box has room for only a few.
const FIRST_METRICS: [Metric; 6] = [
    Metric::UtilizationPercent,
    Metric::MemoryUsedBytes,
    Metric::HostAvailableBytes,
    Metric::PowerWatts,
    Metric::TemperatureCelsius,
    Metric::SmClockMhz,
];
/// Those that are charted. The opened row has all.
const STATUS_LINES: [&str; 5] = ["VmRSS", "RssAnon", "RssFile", "VmSize", "VmSwap"];
const STYLES: [Style; 4] = [GREEN, CYAN, MAGENTA, BLUE];
/// Holds any size up to `1023.9 MiB`.
const VALUE_WIDTH: usize = 10;
/// The least that a column of strips gets.
const COLUMN_WIDTH: u16 = 38;

/// A quantity's value in one interval, if it is known.
type Value = dyn Fn(&Interval) -> Option<f64>;

/// One quantity: its figures, and its chart beside them.
struct Strip {
    label: &'static str,
    now: String,
    /// Shown where the strip is tall enough.
    highest: Option<String>,
    /// The value at the chart's top, unless the data go higher.
    ceiling: f64,
    value: Box<Value>,
}

pub fn gpu(canvas: &mut Canvas, area: Rect, report: &Report, gpu: Option<&Gpu>) {
    let Some(gpu) = gpu else {
        let inner = canvas.frame(area, "GPU");
        return canvas.message(inner, report.nvml_absent.as_deref().unwrap_or("No sample from NVML."));
    };
    let title = format!("GPU {} {}", gpu.index, gpu.name.as_deref().unwrap_or_default());
    let mut inner = canvas.frame(area, title.trim_end());
    if let Some(reason) = &report.nvml_absent {
        canvas.line(inner, 0, elided(&span(reason, MAGENTA), inner.width.into()));
        (inner.y, inner.height) = (inner.y + 1, inner.height.saturating_sub(1));
    }
    let reading = |metric| gpu.metrics.get(&metric).copied().flatten();
    let latest = latest_samples(report);
    let mut metrics: Vec<_> =
        gpu.metrics.keys().copied().filter(|metric| *metric != Metric::MemoryTotalBytes).collect();
    // A reason for throttling that never applied says nothing.
    metrics.retain(|metric| !metric.is_throttle_reason() || reading(*metric).is_some_and(|it| it.max > 0.0));
    let place = |metric: &Metric| FIRST_METRICS.iter().position(|first| first == metric).unwrap_or(usize::MAX);
    metrics.sort_by_key(place);
    let (metrics, refused): (Vec<_>, Vec<_>) = metrics.into_iter().partition(|metric| reading(*metric).is_some());
    if !refused.is_empty() {
        let names: Vec<_> = refused.iter().map(|metric| metric_label(*metric)).collect();
        let lines = paragraph(&format!("{UNKNOWN}: {}", names.join(", ")), DIM, inner.width);
        if lines.len() + metrics.len() <= inner.height.into() {
            inner.height -= lines.len() as u16;
            canvas.lines(Rect { y: inner.bottom(), height: lines.len() as u16, ..inner }, lines);
        }
    }
    let strips = metrics.into_iter().map(|metric| {
        let key = (gpu.index, metric);
        let now = latest.and_then(|interval| interval.gpus.get(&key));
        Strip {
            label: metric_label(metric),
            now: or_unknown(now, |gauge| metric_text(metric, gauge.last)),
            highest: reading(metric).map(|reading| metric_text(metric, reading.max)),
            ceiling: match metric {
                Metric::MemoryUsedBytes => reading(Metric::MemoryTotalBytes).map_or(0.0, |total| total.max),
                Metric::TemperatureCelsius => 100.0,
                _ if metric_text(metric, 0.0).ends_with('%') => 100.0,
                _ => 0.0,
            },
            value: Box::new(move |interval| interval.gpus.get(&key).map(Gauge::mean)),
        }
    });
    let footer = draw(canvas, inner, &strips.collect::<Vec<_>>(), report);
    canvas.footer(
        area,
        footer.into_iter().chain((!refused.is_empty()).then(|| span(format!("{} {UNKNOWN}", refused.len()), DIM))),
    );
}

/// Its counters in `/proc`, and the machine's load.
pub fn process(canvas: &mut Canvas, area: Rect, report: &Report, row: &ProcessRow) {
    let (inner, id) = (canvas.frame(area, &format!("pid {}", row.process.pid)), row.id);
    let strip = |label, show: fn(f64) -> String, ceiling, value: Box<Value>| {
        let values = || report.intervals.iter().filter_map(|interval| value(interval));
        let (now, highest) = (or_unknown(values().next_back(), show), values().reduce(f64::max).map(show));
        Strip { label, now, highest, ceiling, value }
    };
    let counter =
        |value: fn(&Counters) -> Option<f64>| Box::new(move |interval: &Interval| value(interval.counters.get(&id)?));
    let mut strips = vec![
        strip("CPU", text::percent, 100.0, counter(Counters::cpu_percent)),
        strip("busiest thread", text::percent, 100.0, counter(Counters::busiest_thread_percent)),
        strip("threads", |threads| text::count(threads as u64), 0.0, counter(|it| Some(it.threads?.last as f64))),
    ];
    strips.extend(STATUS_LINES.map(|line| {
        let value = move |interval: &Interval| Some(interval.counters.get(&id)?.memory.get(line)?.last as f64);
        strip(line, |bytes| text::bytes(bytes as u64), 0.0, Box::new(value))
    }));
    let load = report.load_average.map(|load| span(format!("load average {:.2}", load.last), DIM));
    let footer = draw(canvas, inner, &strips, report);
    canvas.footer(area, load.into_iter().chain(footer));
}

/// The last interval in which NVML answered, unless it has stopped for good.
pub fn latest_samples(report: &Report) -> Option<&Interval> {
    let latest = report.intervals.iter().rfind(|interval| !interval.gpus.is_empty());
    latest.filter(|_| report.nvml_absent.is_none()).map(Arc::as_ref)
}

/// In as few columns as give each two lines. Returns the footer's words about time, and about strips that had no room.
fn draw(canvas: &mut Canvas, area: Rect, strips: &[Strip], report: &Report) -> Vec<Span<'static>> {
    if area.is_empty() || strips.is_empty() {
        return Vec::new();
    }
    let height = usize::from(area.height);
    let count = (2 * strips.len()).div_ceil(height).min(usize::from(area.width / COLUMN_WIDTH)).max(1);
    let shown = &strips[..strips.len().min(count * height)];
    let places = Layout::horizontal(vec![Fill(1); count]).spacing(2).split(area);
    let each = shown.len().div_ceil(count);
    for (strips, place) in shown.chunks(each).zip(places.iter()) {
        column(canvas, *place, strips, (height / each) as u16, report);
    }
    let hidden = strips.len() - shown.len();
    let more = (hidden > 0).then(|| span(format!("{hidden} more"), DIM));
    more.into_iter().chain([TimeScale::new(report, 0).text()]).collect()
}

fn column(canvas: &mut Canvas, area: Rect, strips: &[Strip], height: u16, report: &Report) {
    let label_width = strips.iter().map(|strip| strip.label.len()).max().unwrap_or(0);
    let value_width = strips.iter().map(|strip| span(&strip.now, BOLD).width()).fold(VALUE_WIDTH - 1, usize::max);
    // A strip of one line has its value beside its label, and a taller one below it.
    let gutter = if height == 1 { label_width + 1 + value_width } else { label_width.max("max ".len() + value_width) };
    let gutter = gutter.min(area.width.into()) as u16;
    let time = TimeScale::new(report, area.width.saturating_sub(gutter + 1));
    for (at, (strip, style)) in strips.iter().zip(STYLES.into_iter().cycle()).enumerate() {
        let figures = Rect::new(area.x, area.y + at as u16 * height, gutter, height);
        let (label, now) = (span(strip.label, style), span(&strip.now, BOLD));
        if height == 1 {
            canvas.line(figures, 0, label);
            canvas.line(figures, 0, Line::from(now).right_aligned());
        } else {
            let highest = strip.highest.iter().map(|highest| span(format!("max {highest}"), DIM));
            let fits = |figure: &Span<'_>| figure.width() <= gutter.into();
            canvas.lines(figures, [label, now].into_iter().chain(highest.filter(fits)).map(Line::from));
        }
        let chart = Rect { x: area.x + gutter + 1, width: area.width.saturating_sub(gutter + 1), ..figures };
        let series = time.series(report, &strip.value);
        let ceiling = series.iter().flatten().copied().fold(strip.ceiling, f64::max);
        // An eighth of a line stays free, to part this chart from the one above.
        let full = 1.0 - 0.126 / f64::from(height);
        for (column, value) in series.into_iter().enumerate() {
            canvas.bar(chart, column as u16, value.map_or(0.0, |value| value / ceiling * full), style);
        }
    }
}
