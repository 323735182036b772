//! The text that a filter or a search looks for.

use rustc_hash::FxHashMap;

use crate::report::{
    Frame,
    tables::{List, Value},
};

/// Case is ignored.
pub struct Needle {
    text: String,
    /// By address, since stacks share their frames. So a needle must not outlive the view that it is used on.
    frames: FxHashMap<usize, bool>,
}

impl Needle {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_lowercase(), frames: FxHashMap::default() }
    }

    /// An empty needle is in nothing.
    pub fn is_in(&self, text: &str) -> bool {
        !self.text.is_empty() && text.to_lowercase().contains(&self.text)
    }

    /// Looks into the row's words, its ids and its stacks.
    pub fn is_in_row(&mut self, list: &dyn List, row: usize) -> bool {
        let mut cells = (0..list.headings().len()).map(|column| list.cell(row, column));
        list.has_stack_that(row, &mut |stack| stack.frames.iter().any(|frame| self.is_in_frame(frame)))
            || cells
                .any(|cell| (cell.unit.is_id() || matches!(cell.value, Value::Words(..))) && self.is_in(&cell.text()))
    }

    pub fn is_in_frame(&mut self, frame: &Frame) -> bool {
        let address = std::ptr::from_ref(frame).addr();
        self.frames.get(&address).copied().unwrap_or_else(|| {
            let texts = [Some(frame.name()), frame.source(), frame.module.clone()];
            let found = texts.iter().flatten().any(|text| self.is_in(text));
            self.frames.insert(address, found);
            found
        })
    }
}
