//! What is typed: a filter, or a search.

use super::{Overlay, State};
use crate::report::tables::List;
use crate::tui::{
    action::{Purpose, Side},
    cursor::Cursor,
    keys::Key,
    style::{DIM, MAGENTA},
};

const MAX_TYPED: usize = 200;

pub struct Prompt {
    pub purpose: Purpose,
    pub text: String,
    /// Where the selection was, from which a search starts.
    from: usize,
}

impl State {
    /// Returns the one that it replaces.
    pub(super) fn set_filter(&mut self, text: &str) -> String {
        let replace = |cursor: &mut Cursor, _: &dyn List| {
            cursor.disarrange();
            std::mem::replace(&mut cursor.filter, text.into())
        };
        self.disarrange_flame();
        self.with_cursor(replace).unwrap_or_default()
    }

    pub(super) fn prompt(&mut self, purpose: Purpose) {
        let Some(filter) = self.with_cursor(|cursor, _| cursor.filter.clone()) else {
            return self.say("This page has no table.", DIM);
        };
        if purpose == Purpose::Filter {
            self.drill = None;
        }
        let text = if purpose == Purpose::Filter { filter } else { String::new() };
        self.overlay = Some(Overlay::Prompt(Prompt { purpose, text, from: self.position() }));
    }

    /// What is typed takes effect at once. Enter keeps it, and Esc drops it.
    pub(super) fn type_into(&mut self, mut prompt: Prompt, key: Key) {
        let before = prompt.text.clone();
        match key {
            Key::Char(character) if prompt.text.len() < MAX_TYPED => prompt.text.push(character),
            Key::Backspace => _ = prompt.text.pop(),
            Key::Control(b'u') | Key::Escape => prompt.text.clear(),
            _ => {}
        }
        if prompt.text != before {
            match prompt.purpose {
                Purpose::Filter => _ = self.set_filter(&prompt.text),
                Purpose::Search => {
                    self.search.clone_from(&prompt.text);
                    // From the row before, so that the selected one can be the match.
                    let from = Side::Back.step(prompt.from, self.length());
                    self.find(from, Side::Forward);
                }
            }
        }
        if !matches!(key, Key::Enter | Key::Escape | Key::Click(_)) {
            self.overlay = Some(Overlay::Prompt(prompt));
        }
    }

    /// Of the selection, among the frames or rows that a search goes through.
    pub(super) fn position(&mut self) -> usize {
        match &self.drill {
            Some(drill) => drill.frame,
            None if self.page.is_flame() => self.flame().place().0,
            None => self.with_cursor(|cursor, _| cursor.index).unwrap_or(0),
        }
    }

    fn length(&mut self) -> usize {
        match &self.drill {
            Some(drill) => drill.lines().len(),
            None if self.page.is_flame() => self.flame().place().1,
            None => self.with_cursor(|cursor, _| cursor.order.len()).unwrap_or(0),
        }
    }

    pub(super) fn find(&mut self, from: usize, side: Side) {
        let text = self.search.clone();
        let found = match &mut self.drill {
            _ if text.is_empty() => return,
            Some(drill) => drill.find(&text, from, side),
            None if self.page.is_flame() => self.flame().find(&text, from, side),
            None => self.with_cursor(|cursor, list| cursor.find(&text, from, side, list)) == Some(true),
        };
        if !found {
            self.say(format!("No match for \"{text}\"."), MAGENTA);
        }
    }
}
