//! How the user has arranged a table, and where in it they are.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    action::{Action, Motion, Side},
    needle::Needle,
    pages::Page,
    sort::{Sort, SortKey},
    view::View,
};
use crate::report::tables::List;

#[derive(Default)]
pub struct Cursors(BTreeMap<Page, Cursor>);

impl Cursors {
    /// A page's list and its cursor, arranged for `view`.
    pub fn of<'a>(&mut self, page: Page, view: &'a View) -> Option<(Box<dyn List + 'a>, &mut Cursor)> {
        let (list, cursor) = (view.list(page)?, self.0.entry(page).or_default());
        cursor.arrange(&*list);
        Some((list, cursor))
    }

    /// The selected row of a page's table, and how many rows are shown.
    pub fn selection(&mut self, page: Page, view: &View) -> Option<(usize, usize)> {
        self.of(page, view).and_then(|(_, cursor)| Some((cursor.row()?, cursor.order.len())))
    }

    pub fn disarrange(&mut self) {
        self.0.values_mut().for_each(Cursor::disarrange);
    }
}

/// The first row, whichever that is, is selected until the user chooses one.
#[derive(Debug, Default)]
pub struct Cursor {
    /// `None` is the report's own order.
    pub sort: Option<Sort>,
    pub filter: String,
    /// The keys of a tree's closed branches.
    folded: BTreeSet<u64>,
    chosen: Option<u64>,
    /// The rows that are shown, in order. It is worked out once for each view, so that a frame costs the same for any
    /// number of rows.
    pub order: Vec<usize>,
    /// The largest weight among them.
    pub heaviest: u64,
    is_arranged: bool,
    /// A place in `order`.
    pub index: usize,
    pub scroll: Scroll,
}

impl Cursor {
    /// To be called when the view, the sort or the filter has changed.
    pub fn disarrange(&mut self) {
        self.is_arranged = false;
    }

    /// While the chosen row is absent, the one in its place stands in.
    pub fn arrange(&mut self, list: &dyn List) {
        if std::mem::replace(&mut self.is_arranged, true) {
            return;
        }
        let (rows, mut needle) = (list.len(), Needle::new(&self.filter));
        let mut kept: Vec<_> = (0..rows).map(|row| self.filter.is_empty() || needle.is_in_row(list, row)).collect();
        // The last list is of the rows at the top, which in a plain table are all.
        let mut children = vec![Vec::new(); if list.is_tree() { rows + 1 } else { 1 }];
        let parents = parents(list);
        for row in (0..rows).rev() {
            let parent = parents.get(row).copied().flatten();
            if kept[row] {
                parent.into_iter().for_each(|parent| kept[parent] = true);
                let top = children.len() - 1;
                children[parent.unwrap_or(top)].push(row);
            }
        }
        // Each list is backwards, to be taken from its end.
        if let Some(Sort { column, reversed }) = self.sort {
            let keys: Vec<_> = (0..rows).map(|row| SortKey::of(&list.cell(row, column))).collect();
            children.iter_mut().for_each(|rows| rows.sort_by(|a, b| keys[*b].compare(&keys[*a], reversed)));
        }
        let mut pending = children.pop().unwrap_or_default();
        self.order.clear();
        while let Some(row) = pending.pop() {
            self.order.push(row);
            if let Some(below) = children.get_mut(row).filter(|_| !self.is_folded(list, row)) {
                pending.append(below);
            }
        }
        self.heaviest = self.order.iter().filter_map(|row| list.weight(*row)).max().unwrap_or(0);
        let found = self.chosen.and_then(|chosen| self.order.iter().position(|row| list.identity(*row) == chosen));
        self.index = found.unwrap_or(self.index).min(self.order.len().saturating_sub(1));
    }

    /// The selected row of the list.
    pub fn row(&self) -> Option<usize> {
        self.order.get(self.index).copied()
    }

    pub fn apply(&mut self, action: Action, list: &dyn List) {
        let by = |column| Some(Sort { column, reversed: false });
        let reversed = self.sort.map(|sort| Sort { reversed: !sort.reversed, ..sort });
        match action {
            Action::Move(motion) => self.go(motion, list),
            Action::Fold => self.fold(list),
            Action::Sort(column) if self.sort.is_some_and(|sort| sort.column == column) => self.sort_by(reversed),
            Action::Sort(column) if column < list.headings().len() => self.sort_by(by(column)),
            Action::Reverse => self.sort_by(reversed.or(Some(Sort { column: list.main_column(), reversed: true }))),
            Action::NextSort(side) => {
                // The place after the last column stands for the report's own order. Blank columns are not shown.
                let columns = list.headings().len();
                let is_shown = |at: &usize| self.order.iter().any(|row| !list.cell(*row, *at).is_blank());
                let from = self.sort.map_or(columns, |sort| sort.column);
                let next = side.round(from, columns + 1).take_while(|at| *at < columns).find(is_shown);
                self.sort_by(next.and_then(by));
            }
            _ => {}
        }
    }

    fn go(&mut self, motion: Motion, list: &dyn List) {
        self.select(moved(self.index, motion, self.scroll.page, self.order.len()), list);
    }

    pub fn select(&mut self, index: usize, list: &dyn List) {
        self.index = index.min(self.order.len().saturating_sub(1));
        self.chosen = self.row().map(|row| list.identity(row));
    }

    /// A new order is looked at from its top.
    fn sort_by(&mut self, sort: Option<Sort>) {
        (self.sort, self.chosen, self.index, self.is_arranged) = (sort, None, 0, false);
    }

    /// Selects the next row that holds `text`, and says whether there is one.
    pub fn find(&mut self, text: &str, from: usize, side: Side, list: &dyn List) -> bool {
        let mut needle = Needle::new(text);
        let found = side.round(from, self.order.len()).find(|at| needle.is_in_row(list, self.order[*at]));
        found.inspect(|at| self.select(*at, list)).is_some()
    }

    pub fn is_folded(&self, list: &dyn List, row: usize) -> bool {
        !self.folded.is_empty() && self.folded.contains(&list.identity(row))
    }

    fn fold(&mut self, list: &dyn List) {
        self.select(self.index, list);
        if let Some(key) = self.chosen.filter(|_| list.is_tree()) {
            _ = self.folded.remove(&key) || self.folded.insert(key);
            self.disarrange();
        }
    }

    /// The places to show in `page` lines, the selected one among them.
    pub fn window(&mut self, page: usize) -> Range<usize> {
        self.scroll.around(self.index..self.index + 1, self.order.len(), page)
    }
}

/// Of each row of a tree, whose rows come after their parent and before its next sibling.
fn parents(list: &dyn List) -> Vec<Option<usize>> {
    let mut path = Vec::new();
    let parent = |row| {
        path.truncate(list.depth(row));
        let parent = path.last().copied();
        path.push(row);
        parent
    };
    (0..if list.is_tree() { list.len() } else { 0 }).map(parent).collect()
}

#[derive(Debug, Default)]
pub struct Scroll {
    top: usize,
    /// This and `last_top` are as of the last drawing.
    pub page: usize,
    last_top: usize,
}

impl Scroll {
    pub fn go(&mut self, motion: Motion) {
        self.top = moved(self.top, motion, self.page, self.last_top + 1);
    }

    /// Which of `lines` lines to show in a space of `page`.
    pub fn window(&mut self, lines: usize, page: usize) -> Range<usize> {
        (self.page, self.last_top) = (page, lines.saturating_sub(page));
        self.top = self.top.min(self.last_top);
        self.top..lines.min(self.top + page)
    }

    /// [`Self::window`], moved as little as it takes to show `wanted`, or else its start.
    pub fn around(&mut self, wanted: Range<usize>, lines: usize, page: usize) -> Range<usize> {
        self.top = self.top.max(wanted.end.saturating_sub(page)).min(wanted.start);
        self.window(lines, page)
    }
}

pub fn moved(from: usize, motion: Motion, page: usize, length: usize) -> usize {
    let to = match motion {
        Motion::Up => from.saturating_sub(1),
        Motion::Down => from + 1,
        Motion::PageUp => from.saturating_sub(page.max(1)),
        Motion::PageDown => from + page.max(1),
        Motion::First => 0,
        Motion::Last => length,
    };
    to.min(length.saturating_sub(1))
}
