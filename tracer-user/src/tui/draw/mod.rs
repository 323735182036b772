//! From the state to a screen: where each pane goes.

mod calls;
mod canvas;
mod charts;
mod chrome;
mod histograms;
mod leaks;
mod notes;
mod table;
mod work;

use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{self, Fill, Length},
        Layout, Rect, Size,
    },
    style::Color,
};

use self::canvas::Canvas;
use super::state::{Pane, State};

pub const MIN_SIZE: Size = Size::new(80, 24);
/// From this many rows the overview has room for every pane.
const TALL: u16 = 36;

/// Also leaves in `state` how far each pane can scroll at this size.
pub fn screen(state: &mut State, area: Rect, colour: bool) -> Buffer {
    let mut canvas = Canvas { buffer: Buffer::empty(area), focus: state.focus };
    if area.width < MIN_SIZE.width || area.height < MIN_SIZE.height {
        chrome::too_small(&mut canvas, area);
    } else {
        let [header, body, status] = rows(area, [Length(1), Fill(1), Length(1)]);
        chrome::header(&mut canvas, header, &state.report);
        if state.zoomed {
            zoomed(&mut canvas, body, state);
        } else {
            overview(&mut canvas, body, state);
        }
        chrome::status(&mut canvas, status, state);
        if state.help {
            chrome::help(&mut canvas, body);
        }
    }
    if !colour {
        canvas.buffer.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
    canvas.buffer
}

fn overview(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let beside = |area| columns(area, [Fill(3), Fill(2)]);
    let (tables, charts, work, notes) = if canvas.buffer.area.height >= TALL {
        let [tables, work, charts, notes] = rows(area, [Fill(19), Fill(6), Fill(8), Fill(5)]);
        (tables, Some(charts), Some(work), Some(notes))
    } else {
        // The bottom row is the charts', unless a pane that has no other place is in focus.
        let [tables, bottom] = rows(area, [Fill(15), Fill(7)]);
        match state.focus {
            Pane::Kernels => (tables, None, Some(bottom), None),
            Pane::Notes => (tables, None, None, Some(bottom)),
            _ => (tables, Some(bottom), None, None),
        }
    };
    if !state.report.is_waiting() {
        let [[calls, latency], [leaks, stack]] = rows(tables, [Fill(1), Fill(1)]).map(beside);
        calls::table(canvas, calls, state);
        calls::latency(canvas, latency, state);
        leaks::table(canvas, leaks, state);
        leaks::stack(canvas, stack, state);
    } else {
        chrome::waiting(canvas, tables);
    }
    if let Some([kernels, copies]) = work.map(beside) {
        work::kernels(canvas, kernels, state);
        work::copies(canvas, copies, &state.report);
    }
    if let Some([memory, gpu]) = charts.map(beside) {
        charts::memory(canvas, memory, &state.report);
        charts::gpu(canvas, gpu, state);
    }
    if let Some(notes) = notes {
        notes::notes(canvas, notes, state);
    }
}

fn zoomed(canvas: &mut Canvas, area: Rect, state: &mut State) {
    let [upper, lower] = rows(area, [Fill(1), Fill(1)]);
    match state.focus {
        Pane::Calls => {
            calls::table(canvas, upper, state);
            calls::latency(canvas, lower, state);
        }
        Pane::Leaks => {
            leaks::table(canvas, upper, state);
            let [stack, histograms] = columns(lower, [Fill(1), Length(histograms::WIDTH)]);
            leaks::stack(canvas, stack, state);
            histograms::site(canvas, histograms, state);
        }
        Pane::Stack => leaks::stack(canvas, area, state),
        Pane::Kernels => {
            let [kernels, copies] = rows(area, [Fill(1), Length(state.report.copies.len().max(1) as u16 + 3)]);
            work::kernels(canvas, kernels, state);
            work::copies(canvas, copies, &state.report);
        }
        Pane::Memory => charts::memory(canvas, area, &state.report),
        Pane::Gpu => charts::gpu(canvas, area, state),
        Pane::Notes => notes::notes(canvas, area, state),
    }
}

fn rows<const N: usize>(area: Rect, heights: [Constraint; N]) -> [Rect; N] {
    Layout::vertical(heights).areas(area)
}

fn columns<const N: usize>(area: Rect, widths: [Constraint; N]) -> [Rect; N] {
    Layout::horizontal(widths).areas(area)
}
