//! What the user is looking at.

use std::{ops::ControlFlow, sync::Arc};

use super::action::{Action, Motion};
use crate::report::{Call, Gpu, Kernel, Leak, LeakId, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Calls,
    Leaks,
    Stack,
    Kernels,
    Memory,
    Gpu,
    Notes,
}

impl Pane {
    /// In the order of their keys.
    pub const ALL: [Self; 7] =
        [Self::Calls, Self::Leaks, Self::Stack, Self::Kernels, Self::Memory, Self::Gpu, Self::Notes];

    pub fn number(self) -> usize {
        self as usize + 1
    }

    fn after(self, steps: usize) -> Self {
        Self::ALL[(self as usize + steps) % Self::ALL.len()]
    }
}

pub struct State {
    pub report: Report,
    pub focus: Pane,
    pub zoomed: bool,
    pub help: bool,
    pub calls: Selection<Call>,
    pub leaks: Selection<Leak>,
    pub kernels: Selection<Kernel>,
    pub gpus: Selection<Gpu>,
    pub stack: Scroll,
    pub notes: Scroll,
}

impl State {
    pub fn new(report: Report) -> Self {
        Self {
            report,
            focus: Pane::Calls,
            zoomed: false,
            help: false,
            calls: Selection::new(),
            leaks: Selection::new(),
            kernels: Selection::new(),
            gpus: Selection::new(),
            stack: Scroll::default(),
            notes: Scroll::default(),
        }
    }

    pub fn refresh(&mut self, report: Report) {
        self.keeping_stack(|state| {
            state.calls.follow(&report.calls);
            state.leaks.follow(&report.leaks);
            state.kernels.follow(&report.kernels);
            state.gpus.follow(&report.gpus);
            state.report = report;
        });
    }

    /// Breaks if the user quits.
    pub fn apply(&mut self, action: Action) -> ControlFlow<()> {
        match action {
            Action::Quit => return ControlFlow::Break(()),
            Action::Redraw | Action::Scan => {}
            _ if self.help => self.help = false,
            Action::Escape => return ControlFlow::Break(()),
            Action::Help => self.help = true,
            Action::Focus(pane) if pane != self.focus => self.focus = pane,
            Action::Focus(_) | Action::Zoom => self.zoomed = !self.zoomed,
            Action::NextPane => self.focus = self.focus.after(1),
            Action::PreviousPane => self.focus = self.focus.after(Pane::ALL.len() - 1),
            Action::Move(motion) => self.go(motion),
        }
        ControlFlow::Continue(())
    }

    fn go(&mut self, motion: Motion) {
        match self.focus {
            Pane::Calls => self.calls.go(motion, &self.report.calls),
            Pane::Leaks => self.keeping_stack(|state| state.leaks.go(motion, &state.report.leaks)),
            Pane::Stack => {
                // Scrolling a stack is choosing its leak: a larger one must not take its place.
                self.leaks.select(self.leaks.index, &self.report.leaks);
                self.stack.go(motion);
            }
            Pane::Kernels => self.kernels.go(motion, &self.report.kernels),
            Pane::Memory => {}
            Pane::Gpu => self.gpus.go(motion, &self.report.gpus),
            Pane::Notes => self.notes.go(motion),
        }
    }

    /// The stack stays scrolled only if `change` leaves the same leak selected.
    fn keeping_stack(&mut self, change: impl FnOnce(&mut Self)) {
        let selected = |state: &Self| state.leaks.of(&state.report.leaks).map(Leak::id);
        let before = selected(self);
        change(self);
        if selected(self) != before {
            self.stack.top = 0;
        }
    }
}

/// A row that can be recognised in the next report.
pub trait Row {
    type Key: PartialEq;

    fn key(&self) -> Self::Key;
}

impl Row for Call {
    type Key = Arc<str>;

    fn key(&self) -> Self::Key {
        self.name.clone()
    }
}

impl Row for Leak {
    type Key = LeakId;

    fn key(&self) -> Self::Key {
        self.id()
    }
}

impl Row for Kernel {
    type Key = (Option<String>, [Option<[u32; 3]>; 2], Option<u64>);

    fn key(&self) -> Self::Key {
        (self.name.clone(), [self.grid, self.block], self.dynamic_shared_bytes)
    }
}

impl Row for Gpu {
    type Key = u32;

    fn key(&self) -> Self::Key {
        self.index
    }
}

/// The first row, whichever that is, until the user chooses one.
pub struct Selection<R: Row> {
    chosen: Option<R::Key>,
    pub index: usize,
    pub scroll: Scroll,
}

impl<R: Row> Selection<R> {
    fn new() -> Self {
        Self { chosen: None, index: 0, scroll: Scroll::default() }
    }

    pub fn of<'a>(&self, rows: &'a [R]) -> Option<&'a R> {
        rows.get(self.index)
    }

    /// While the chosen row is absent, the one in its place stands in.
    fn follow(&mut self, rows: &[R]) {
        let found = self.chosen.as_ref().and_then(|chosen| rows.iter().position(|row| row.key() == *chosen));
        self.index = found.unwrap_or(self.index).min(rows.len().saturating_sub(1));
    }

    fn go(&mut self, motion: Motion, rows: &[R]) {
        self.select(moved(self.index, motion, self.scroll.page, rows.len().saturating_sub(1)), rows);
    }

    fn select(&mut self, index: usize, rows: &[R]) {
        (self.index, self.chosen) = (index, rows.get(index).map(R::key));
    }

    /// The rows to show in `page` lines, the selected one among them.
    pub fn window(&mut self, rows: usize, page: usize) -> std::ops::Range<usize> {
        self.scroll.top = self.scroll.top.max((self.index + 1).saturating_sub(page)).min(self.index);
        self.scroll.window(rows, page)
    }
}

#[derive(Debug, Default)]
pub struct Scroll {
    top: usize,
    /// This and `last_top` are as of the last drawing.
    page: usize,
    last_top: usize,
}

impl Scroll {
    fn go(&mut self, motion: Motion) {
        self.top = moved(self.top, motion, self.page, self.last_top);
    }

    /// Which of `lines` lines to show in a space of `page`.
    pub fn window(&mut self, lines: usize, page: usize) -> std::ops::Range<usize> {
        (self.page, self.last_top) = (page, lines.saturating_sub(page));
        self.top = self.top.min(self.last_top);
        self.top..lines.min(self.top + page)
    }
}

fn moved(from: usize, motion: Motion, page: usize, last: usize) -> usize {
    let to = match motion {
        Motion::Up => from.saturating_sub(1),
        Motion::Down => from + 1,
        Motion::PageUp => from.saturating_sub(page.max(1)),
        Motion::PageDown => from + page.max(1),
        Motion::First => 0,
        Motion::Last => last,
    };
    to.min(last)
}
