//! From the state to a screen: where each box goes.

mod canvas;
mod chrome;
mod flame;
mod histograms;
mod latency;
mod memory;
mod notes;
mod overlays;
mod overview;
mod picture;
mod scale;
mod stack;
mod strips;
mod table;

use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{self, Fill, Length},
        Layout, Rect, Size,
    },
};

use self::canvas::Canvas;
use super::{pages::Page, state::State};
use crate::{
    report::Bucket,
    text::bytes,
    topics::{
        memory::tables::{CHURN, LEDGERS},
        processes::tables::PROCESSES,
    },
};

pub const MIN_SIZE: Size = Size::new(80, 24);
/// From this many rows between the tabs and the status line, and from this many columns, there is room for more.
const TALL: u16 = 33;
const WIDE: u16 = 120;

/// Also leaves in `state` how far each box can scroll at this size, and what a click does where.
pub fn screen(state: &mut State, area: Rect) -> Buffer {
    let mut canvas = Canvas { buffer: Buffer::empty(area), targets: Vec::new() };
    if area.width < MIN_SIZE.width || area.height < MIN_SIZE.height {
        chrome::too_small(&mut canvas, area, state);
    } else {
        let [header, tabs, body, status] = rows(area, [Length(1), Length(1), Fill(1), Length(1)]);
        chrome::header(&mut canvas, header, state);
        chrome::tabs(&mut canvas, tabs, state);
        page(&mut canvas, body, state);
        chrome::status(&mut canvas, status, state);
        overlays::overlay(&mut canvas, body, state);
    }
    state.targets = canvas.targets;
    state.appearance.apply(&mut canvas.buffer);
    canvas.buffer
}

fn page(canvas: &mut Canvas, area: Rect, state: &mut State) {
    match state.page {
        _ if state.drill.is_some() => stack::opened(canvas, area, state),
        Page::OVERVIEW => overview::overview(canvas, area, state),
        Page::NOTES => notes::notes(canvas, area, state),
        page if page.is_flame() => flame::flame(canvas, area, state),
        page => match state.cursors.selection(page, &state.view) {
            Some((row, count)) if !state.zoomed => table_and_more(canvas, area, state, row, count),
            _ => table::main(canvas, area, state),
        },
    }
}

/// The page's table of `count` rows, and below it what there is to show of the selected `row`.
fn table_and_more(canvas: &mut Canvas, area: Rect, state: &mut State, row: usize, count: usize) {
    let (tall, wide) = (area.height >= TALL, area.width >= WIDE);
    let has_chart = matches!(
        state.page,
        Page::CALLS | Page::LEAKS | Page::GROWTH | Page::LEDGERS | Page::BALANCES | Page::GPUS | Page::PROCESSES
    );
    let most = match (has_chart, tall) {
        (false, _) => area.height * 4 / 7,
        (true, false) => area.height * 3 / 7,
        (true, true) => area.height / 3,
    };
    // In steps, so that the boxes below do not move with every new row.
    let [upper, lower] = rows(area, [Length((count.next_multiple_of(3) + 3).min(most.into()) as u16), Fill(1)]);
    table::main(canvas, upper, state);
    let report = &state.view.report;
    // What has no room for the selected row's stack leaves it to Enter.
    let [chart, rest] = if tall { rows(lower, [Fill(1), Fill(1)]) } else { [lower, Rect::default()] };
    let preview = match state.page {
        Page::CALLS => {
            let [histogram, heat] = columns(chart, [Fill(1), Fill(1)]);
            latency::histogram(canvas, histogram, &report.calls[row]);
            latency::heat_map(canvas, heat, &report.calls[row], report);
            rest
        }
        Page::LEAKS => {
            let [lower, chart] = if tall { [chart, rest] } else { [lower, Rect::default()] };
            let [stack, side] = columns(lower, [Fill(1), Length(if wide { histograms::WIDTH } else { 0 })]);
            let churn = &report.leak_rows()[row].churn;
            histograms::site(canvas, side, &Bucket::all(&churn.sizes), &Bucket::all(&churn.lifetimes));
            memory::charts(canvas, chart, &state.view);
            stack
        }
        Page::CHURN => {
            let churn = &state.view.rows(&CHURN)[row];
            let [stack, side] = columns(lower, [Fill(1), Length(histograms::WIDTH)]);
            histograms::site(canvas, side, &churn.sizes, &churn.lifetimes_ns);
            stack
        }
        Page::COPIES => {
            let [stack, side] = columns(lower, [Fill(1), Length(histograms::WIDTH)]);
            histograms::histogram(canvas, side, "Sizes", &report.transfers[row].sizes, bytes);
            stack
        }
        Page::GROWTH if tall => {
            memory::charts(canvas, rest, &state.view);
            chart
        }
        Page::PROCESSES if state.view.rows(&PROCESSES)[row].counters.is_some() => {
            strips::process(canvas, chart, report, &state.view.rows(&PROCESSES)[row]);
            rest
        }
        Page::LEDGERS if report.tensors.is_some() => {
            let ledger = &state.view.rows(&LEDGERS)[row];
            let lower = picture::top(canvas, lower, report, ledger.pid, ledger.device);
            let [chart, rest] = if tall { rows(lower, [Fill(1), Fill(1)]) } else { [lower, Rect::default()] };
            memory::charts(canvas, chart, &state.view);
            rest
        }
        Page::LEDGERS | Page::BALANCES => {
            memory::charts(canvas, chart, &state.view);
            rest
        }
        Page::GPUS => return strips::gpu(canvas, lower, report, report.gpus.get(row)),
        _ => lower,
    };
    stack::preview(canvas, preview, state);
}

fn rows<const N: usize>(area: Rect, heights: [Constraint; N]) -> [Rect; N] {
    Layout::vertical(heights).areas(area)
}

fn columns<const N: usize>(area: Rect, widths: [Constraint; N]) -> [Rect; N] {
    Layout::horizontal(widths).areas(area)
}
