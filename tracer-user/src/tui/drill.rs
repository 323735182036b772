//! A row that has been opened: which of its stacks is shown, and which frame.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    action::{Motion, Side},
    cursor::{Scroll, moved},
    needle::Needle,
    pages::Page,
    view::View,
};
use crate::report::{
    Shown, StackLine,
    tables::{Detail, Trace},
};

pub struct Drill {
    /// The page and identity by which the row is found in the next view. Without them it stays as it was opened.
    row: Option<(Page, u64)>,
    pub detail: Detail,
    /// Whether the row is no longer in the view.
    pub is_gone: bool,
    pub trace: usize,
    /// The selected line, as an index into [`Self::lines`].
    pub frame: usize,
    /// The folded lines that the user has opened.
    opened: BTreeSet<usize>,
    pub frames: Scroll,
    /// Whether the facts have the whole screen.
    pub zoomed: bool,
    pub facts: Scroll,
}

impl Drill {
    pub fn new(detail: Detail, row: Option<(Page, u64)>) -> Self {
        let (opened, frames, facts) = Default::default();
        let mut drill = Self { row, detail, is_gone: false, trace: 0, frame: 0, opened, frames, zoomed: false, facts };
        drill.show(0);
        drill
    }

    pub fn current(&self) -> Option<&Trace> {
        self.detail.traces.get(self.trace)
    }

    pub fn shows_stack(&self) -> bool {
        !self.zoomed && self.current().is_some()
    }

    /// Returns the lines of the current stack, including those that a closed fold hides.
    pub fn lines(&self) -> Vec<StackLine<'_>> {
        self.current().map(|trace| trace.stack.outline()).unwrap_or_default()
    }

    /// Returns the indices of the lines that are drawn. The fold around the selected frame always counts as open.
    pub fn visible(&self) -> Vec<usize> {
        let (lines, selected) = (self.lines(), self.enclosing_fold());
        let is_open = |fold: usize| self.opened.contains(&fold) || Some(fold) == selected;
        (0..lines.len()).filter(|at| lines[*at].fold.is_none_or(is_open)).collect()
    }

    fn show(&mut self, trace: usize) {
        (self.trace, self.frames, self.opened) = (trace, Scroll::default(), BTreeSet::new());
        self.frame = place(self.lines().iter().map(|line| &line.shown));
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
            let visible = self.visible();
            let to = moved(visible.partition_point(|at| *at < self.frame), motion, self.frames.page, visible.len());
            self.select(visible.get(to).copied().unwrap_or(0));
        } else {
            self.facts.go(motion);
        }
    }

    /// Moves the selection. A fold that was open because a search ended in it stays open.
    fn select(&mut self, line: usize) {
        self.opened.extend(self.enclosing_fold());
        self.frame = line;
    }

    /// Selects the line that was clicked, and opens or closes it if it is a folded one.
    pub fn click(&mut self, line: usize) {
        self.select(line.min(self.lines().len().saturating_sub(1)));
        if self.is_on_fold() {
            self.toggle_fold();
        }
    }

    pub fn is_on_fold(&self) -> bool {
        self.shows_stack() && self.lines().get(self.frame).is_some_and(|line| matches!(line.shown, Shown::Folded(_)))
    }

    fn enclosing_fold(&self) -> Option<usize> {
        self.lines().get(self.frame)?.fold
    }

    /// Opens or closes the selected folded line, or closes the fold that the selected frame is in.
    pub fn toggle_fold(&mut self) {
        if let Some(fold) = self.enclosing_fold() {
            self.opened.remove(&fold);
            self.frame = fold;
        } else if self.is_on_fold() && !self.opened.remove(&self.frame) {
            self.opened.insert(self.frame);
        }
    }

    pub fn next_trace(&mut self, side: Side) {
        self.show(side.step(self.trace, self.detail.traces.len()));
    }

    /// Selects the next frame that holds `text`, folded or not, and says whether there is one.
    pub fn find(&mut self, text: &str, from: usize, side: Side) -> bool {
        let (lines, mut needle) = (self.lines(), Needle::new(text));
        let holds = |at: &usize| matches!(lines[*at].shown, Shown::Frame { frame, .. } if needle.is_in_frame(frame));
        let found = side.round(from, lines.len()).find(holds);
        found.inspect(|at| self.frame = *at).is_some()
    }
}

/// Returns the position of the line to look at first.
pub fn place<'a>(lines: impl IntoIterator<Item = &'a Shown<'a>>) -> usize {
    lines.into_iter().position(|line| matches!(line, Shown::Frame { is_place: true, .. })).unwrap_or(0)
}
