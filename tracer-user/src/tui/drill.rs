//! A row that has been opened: which of its stacks is shown, and which frame.

use std::sync::Arc;

use super::{
    action::{Motion, Side},
    cursor::{Scroll, moved},
    needle::Needle,
    pages::Page,
    view::View,
};
use crate::report::{
    Shown,
    tables::{Detail, Trace},
};

pub struct Drill {
    /// The page and identity by which the row is found in the next view. Without them it stays as it was opened.
    row: Option<(Page, u64)>,
    pub detail: Detail,
    /// The row is no longer in the view.
    pub is_gone: bool,
    pub trace: usize,
    /// A line of the stack as it is shown.
    pub frame: usize,
    pub frames: Scroll,
    /// The facts have the whole screen.
    pub zoomed: bool,
    pub facts: Scroll,
}

impl Drill {
    pub fn new(detail: Detail, row: Option<(Page, u64)>) -> Self {
        let (frames, facts) = Default::default();
        let mut drill = Self { row, detail, is_gone: false, trace: 0, frame: 0, frames, zoomed: false, facts };
        drill.show(0);
        drill
    }

    pub fn current(&self) -> Option<&Trace> {
        self.detail.traces.get(self.trace)
    }

    pub fn shows_stack(&self) -> bool {
        !self.zoomed && self.current().is_some()
    }

    pub fn lines(&self) -> Vec<Shown<'_>> {
        self.current().map(|trace| trace.stack.shown()).unwrap_or_default()
    }

    fn show(&mut self, trace: usize) {
        (self.trace, self.frames) = (trace, Scroll::default());
        self.frame = place(&self.lines());
    }

    pub fn refresh(&mut self, view: &View) {
        let Some((list, identity)) = self.row.and_then(|(page, row)| view.list(page).zip(Some(row))) else { return };
        let row = (0..list.len()).find(|row| list.identity(*row) == identity);
        self.is_gone = row.is_none();
        let Some(detail) = row.map(|row| list.wider_detail(row)) else { return };
        let is_same = |old: &Trace, new: &Trace| Arc::ptr_eq(&old.stack, &new.stack) && old.pid == new.pid;
        let same = self.current().and_then(|old| detail.traces.iter().position(|new| is_same(old, new)));
        self.detail = detail;
        match same {
            Some(trace) => self.trace = trace,
            None => self.show(self.trace.min(self.detail.traces.len().saturating_sub(1))),
        }
    }

    pub fn go(&mut self, motion: Motion) {
        if self.shows_stack() {
            self.frame = moved(self.frame, motion, self.frames.page, self.lines().len());
        } else {
            self.facts.go(motion);
        }
    }

    pub fn next_trace(&mut self, side: Side) {
        self.show(side.step(self.trace, self.detail.traces.len()));
    }

    /// Selects the next frame that holds `text`, and says whether there is one.
    pub fn find(&mut self, text: &str, from: usize, side: Side) -> bool {
        let (lines, mut needle) = (self.lines(), Needle::new(text));
        let holds = |at: &usize| matches!(lines[*at], Shown::Frame { frame, .. } if needle.is_in_frame(frame));
        let found = side.round(from, lines.len()).find(holds);
        found.inspect(|at| self.frame = *at).is_some()
    }
}

/// The line to look at first.
pub fn place(lines: &[Shown<'_>]) -> usize {
    lines.iter().position(|line| matches!(line, Shown::Frame { is_place: true, .. })).unwrap_or(0)
}
