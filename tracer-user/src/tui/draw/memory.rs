//! Memory over time: the spaces stacked, or the tensors in PyTorch's cache, against NVML's line.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
    text::Line,
};

use super::{canvas::Canvas, columns, rows, scale::TimeScale, strips::latest_samples};
use crate::{
    model::{AllocatorStats, Gauge, Interval, Level},
    probes::api::Space,
    report::{Allocator, Backend, Report, or_unknown},
    samplers::Metric,
    text::bytes,
    tui::{
        style::{BLUE, CYAN, DIM, GREEN, MAGENTA, ORANGE, fitted, reversed, span},
        view::View,
    },
};

/// From the bottom up. The patterns tell them apart without colour.
const LAYERS: [char; 3] = ['█', '▒', '░'];
const ON_DEVICE: [(Space, Style); 2] = [(Space::Device, GREEN), (Space::Managed, BLUE)];
const ON_HOST: [(Space, Style); 3] = [(Space::Heap, CYAN), (Space::Pinned, MAGENTA), (Space::Mapped, BLUE)];
/// Holds any size up to `1023.9 MiB`.
const GUTTER: u16 = 11;

fn used(report: &Report, spaces: &[(Space, Style)]) -> Vec<(Space, Style)> {
    let is_used =
        |space| report.memory.spaces().any(|(own, usage)| own == space && usage.is_some_and(|it| it.peak_bytes > 0));
    let expected = |space| match space {
        Space::Device => report.has_cuda() || !report.run.host,
        space => space == Space::Heap && report.run.host,
    };
    spaces.iter().copied().filter(|(space, _)| expected(*space) || is_used(*space)).collect()
}

/// The height of a layer's upper edge in an interval.
type Edge = dyn Fn(&Interval) -> Option<f64>;

/// One area of a chart, which lies on those before it.
struct Layer {
    name: &'static str,
    now: Option<u64>,
    pattern: char,
    style: Style,
    top: Box<Edge>,
}

struct Chart {
    title: &'static str,
    layers: Vec<Layer>,
    with_nvml: bool,
    /// Its figures include what was allocated before the attach.
    is_absolute: bool,
}

impl Chart {
    /// `None` if none of the spaces is used.
    fn of_spaces(report: &Report, title: &'static str, spaces: &[(Space, Style)], with_nvml: bool) -> Option<Self> {
        let spaces = used(report, spaces);
        let layers = spaces.iter().zip(LAYERS).enumerate().map(|(at, (&(space, style), pattern))| {
            let usage = report.memory.spaces().find(|(own, _)| *own == space).and_then(|(_, usage)| usage);
            let under = spaces[..=at].to_vec();
            let top = move |interval: &Interval| {
                let levels = under.iter().filter_map(|(space, _)| interval.memory.get(space));
                levels.map(|level| level.high as f64).reduce(|sum, bytes| sum + bytes)
            };
            Layer { name: space.name(), now: usage.map(|usage| usage.live_bytes), pattern, style, top: Box::new(top) }
        });
        (!spaces.is_empty()).then(|| Self { title, layers: layers.collect(), with_nvml, is_absolute: false })
    }

    /// The tensors within what PyTorch has reserved. They lie inside device memory, so they share no chart with it.
    fn of_cache(report: &Report) -> Option<Self> {
        let allocators = &report.tensors.as_ref().filter(|_| report.has_cached_tensors())?.allocators;
        let layer = |name, pattern, style, now: fn(&Allocator) -> Option<u64>, level: fn(&AllocatorStats) -> Level| {
            let top = move |interval: &Interval| {
                interval.allocators.values().map(|stats| level(stats).high as f64).reduce(|sum, bytes| sum + bytes)
            };
            let caches = allocators.iter().filter(|it| it.backend == Backend::Caching);
            Layer { name, now: caches.filter_map(now).reduce(u64::saturating_add), pattern, style, top: Box::new(top) }
        };
        let layers = vec![
            layer("in tensors", '█', GREEN, |it| Some(it.allocated_bytes), |it| it.allocated),
            layer("reserved", '░', CYAN, |it| it.reserved_bytes, |it| it.reserved),
        ];
        Some(Self { title: "PyTorch's cache", layers, with_nvml: !report.gpus.is_empty(), is_absolute: true })
    }

    /// Those that have something to show, the most telling first.
    fn all(report: &Report) -> Vec<Self> {
        let device = Self::of_spaces(report, "GPU memory", &ON_DEVICE, !report.gpus.is_empty());
        let host = Self::of_spaces(report, "Host memory", &ON_HOST, false);
        [Self::of_cache(report), device, host].into_iter().flatten().collect()
    }
}

/// PyTorch's cache, the device's ledgers and the host's, side by side.
pub fn charts(canvas: &mut Canvas, area: Rect, view: &View) {
    let charts = Chart::all(&view.report);
    let areas = Layout::horizontal([Fill(3), Fill(2), Fill(2)].into_iter().take(charts.len())).split(area);
    charts.iter().zip(areas.iter()).for_each(|(chart, area)| stacked(canvas, *area, view, chart));
}

/// The first of [`charts`].
pub fn chart(canvas: &mut Canvas, area: Rect, view: &View) {
    Chart::all(&view.report).iter().take(1).for_each(|chart| stacked(canvas, area, view, chart));
}

fn nvml(interval: &Interval, part: fn(&Gauge) -> f64) -> Option<f64> {
    let gauges = interval.gpus.iter().filter(|((_, metric), _)| *metric == Metric::ProcessMemoryBytes);
    gauges.map(|(_, gauge)| part(gauge)).reduce(|sum, bytes| sum + bytes)
}

fn stacked(canvas: &mut Canvas, area: Rect, view: &View, chart: &Chart) {
    let &Chart { title, ref layers, with_nvml, is_absolute } = chart;
    let (inner, report) = (canvas.frame(area, title), &view.report);
    let entry = |it: &Layer| span(format!("{} {} {}", it.pattern, it.name, or_unknown(it.now, bytes)), it.style);
    let mut legend: Vec<_> = layers.iter().map(entry).collect();
    if with_nvml {
        let now = latest_samples(report).and_then(|interval| nvml(interval, |gauge| gauge.last));
        let whose = if report.processes.len() > 1 || report.gpus.len() > 1 { ", all processes and GPUs," } else { "" };
        legend.insert(
            if is_absolute { layers.len() } else { 1 },
            span(format!("─ NVML{whose} {}", or_unknown(now, |now| bytes(now as u64))), ORANGE),
        );
    }
    let mut lines = Vec::new();
    while let Some(line) = Some(fitted(legend.clone(), inner.width)).filter(|line| line.width() > 0) {
        legend.retain(|part| !line.spans.contains(part));
        lines.push(line);
    }
    // A small box leaves the figures to the picture above it, and keeps its rows for the chart.
    lines.truncate(if is_absolute { usize::from(inner.height / 3).max(1) } else { usize::MAX });
    let [above, below] = rows(inner, [Length(lines.len() as u16), Fill(1)]);
    let [gutter, plot] = columns(below, [Length(if inner.width >= 4 * GUTTER { GUTTER } else { 0 }), Fill(1)]);
    canvas.lines(above, lines);

    let time = TimeScale::new(report, plot.width);
    let tops: Vec<_> = layers.iter().map(|layer| time.series(report, &*layer.top)).collect();
    let line = time.series(report, &|interval| nvml(interval, |gauge| gauge.max).filter(|_| with_nvml));
    let ceiling = tops.iter().chain([&line]).flatten().flatten().copied().fold(1.0, f64::max);
    let height = usize::from(plot.height);
    for (layer, tops) in tops.iter().enumerate().rev() {
        for (column, share) in tops.iter().map(|top| top.unwrap_or(0.0) / ceiling).enumerate() {
            match layer {
                0 => canvas.bar(plot, column as u16, share, layers[0].style),
                _ => (height - ((share * height as f64).round() as usize).min(height)..height)
                    .for_each(|row| canvas.cell(plot, (column, row), layers[layer].pattern, layers[layer].style)),
            }
        }
    }
    let marks = || report.marks.iter().rev().filter_map(|mark| Some((time.column(mark.at_ns)?, mark.number)));
    marks().for_each(|(column, _)| (0..height).for_each(|row| canvas.cell(plot, (column, row), '┊', CYAN)));
    trace(canvas, plot, &line, ceiling);
    canvas.labels(plot, 0, marks().map(|(column, number)| (column, span(number.to_string(), reversed(CYAN)))), 0);
    for row in (0..height).step_by(3).filter(|_| ceiling > 1.0) {
        let label = bytes((ceiling * (height - row) as f64 / height as f64) as u64);
        canvas.line(gutter, row, Line::from(span(format!("{label}┤"), DIM)).right_aligned());
    }
    let late = !is_absolute && report.processes.iter().any(|process| process.is_late(&report.run));
    let scope = late.then(|| span("ledger since attach", DIM));
    canvas.footer(area, scope.into_iter().chain([time.text()]));
}

/// A line through `values`, with gaps where they are unknown.
fn trace(canvas: &mut Canvas, area: Rect, values: &[Option<f64>], ceiling: f64) {
    let height = f64::from(area.height);
    let row_of = |value: f64| (height - (value / ceiling * height).ceil().min(height).max(1.0)) as usize;
    let mut before = None;
    for (column, row) in values.iter().map(|value| value.map(row_of)).enumerate() {
        if let Some(row) = row {
            let from = before.unwrap_or(row);
            (from.min(row)..from.max(row)).for_each(|between| canvas.cell(area, (column, between), '│', ORANGE));
            let [leaving, arriving] = match row.cmp(&from) {
                std::cmp::Ordering::Less => ['╯', '╭'],
                std::cmp::Ordering::Equal => ['─', '─'],
                std::cmp::Ordering::Greater => ['╮', '╰'],
            };
            canvas.cell(area, (column, from), leaving, ORANGE);
            canvas.cell(area, (column, row), arriving, ORANGE);
        }
        before = row;
    }
}
