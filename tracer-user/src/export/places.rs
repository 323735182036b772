//! Gives a number to each distinct frame, for the formats that list a frame once and then refer to it.

use rustc_hash::FxHashMap;

use crate::report::{Frame, Sample, Stack};

/// A line of a function, the traced function itself, or a remark that stands for missing frames.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub function: String,
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Default)]
pub(super) struct Places {
    pub all: Vec<Place>,
    by_value: FxHashMap<Place, usize>,
    /// A report's stacks share their frames, so most are found by address.
    by_frame: FxHashMap<*const Frame, usize>,
}

impl Places {
    /// Returns a sample's stack as indices into [`Self::all`], innermost first. The first is the traced function's.
    pub fn of(&mut self, sample: &Sample<'_>) -> Vec<usize> {
        let mut stack = vec![self.named(sample.function)];
        stack.extend(sample.stack.into_iter().flat_map(Stack::unfolded).map(|frame| self.frame(frame)));
        stack.extend(sample.missing_text().map(|text| self.named(text)));
        stack
    }

    fn named(&mut self, function: &str) -> usize {
        self.index(Place { function: function.into(), ..Place::default() })
    }

    fn frame(&mut self, frame: &Frame) -> usize {
        if let Some(known) = self.by_frame.get(&std::ptr::from_ref(frame)) {
            return *known;
        }
        let (module, file) = (frame.module.clone(), frame.file.clone());
        let index = self.index(Place { function: frame.short_name(), module, file, line: frame.line });
        self.by_frame.insert(frame, index);
        index
    }

    fn index(&mut self, place: Place) -> usize {
        *self.by_value.entry(place).or_insert_with_key(|place| {
            self.all.push(place.clone());
            self.all.len() - 1
        })
    }
}
