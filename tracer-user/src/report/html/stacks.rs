//! The stacks that rows and findings refer to, each stored once, as is each frame.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::report::{FrameKind, Shown, Stack, StackLine};

/// The rough limit on the size of all stacks together. Past it, a stack has only the frame to look at first.
const MAX_BYTES: usize = 2 << 20;
/// What a frame adds to a stack that has it.
const INDEX_BYTES: usize = 6;

/// A frame's name, source position and kind, as the page shows them.
type Line = (String, Option<String>, FrameKind);

#[derive(Default, Serialize)]
pub struct Stacks {
    frames: Vec<Line>,
    stacks: Vec<Listed>,
    #[serde(skip)]
    known_frames: FxHashMap<Line, usize>,
    #[serde(skip)]
    known_stacks: FxHashMap<*const Stack, usize>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Default, Serialize)]
struct Listed {
    /// Indices into [`Stacks::frames`], innermost first.
    frames: Vec<usize>,
    /// Maps the position of each folded line in `frames` to the number of frames after it that it hides.
    folds: BTreeMap<usize, usize>,
    place: Option<usize>,
    /// Why the stack ends early, if it does.
    end: Option<String>,
}

impl Stacks {
    pub fn add(&mut self, stack: &Stack) -> usize {
        if let Some(known) = self.known_stacks.get(&std::ptr::from_ref(stack)) {
            return *known;
        }
        let (mut listed, mut lines) = (Listed { end: stack.cut_text(), ..Listed::default() }, stack.outline());
        if self.bytes > MAX_BYTES {
            lines.retain(|line| matches!(line.shown, Shown::Frame { is_place: true, .. }));
            listed.end = Some("The other frames are left out to keep this file small: --format json has them.".into());
        }
        for StackLine { shown, fold } in lines {
            if let Some(fold) = fold {
                *listed.folds.entry(fold).or_default() += 1;
            }
            let line = match shown {
                Shown::Folded(text) => (text, None, FrameKind::Group),
                Shown::Frame { frame, is_place } => {
                    listed.place = listed.place.or(is_place.then_some(listed.frames.len()));
                    let inlined = if frame.inlined { " (inlined)" } else { "" };
                    (frame.name() + inlined, frame.source(), FrameKind::of(frame))
                }
            };
            self.bytes += INDEX_BYTES;
            listed.frames.push(*self.known_frames.entry(line).or_insert_with_key(|line| {
                self.bytes += line.0.len() + line.1.as_ref().map_or(0, String::len);
                self.frames.push(line.clone());
                self.frames.len() - 1
            }));
        }
        self.known_stacks.insert(stack, self.stacks.len());
        self.stacks.push(listed);
        self.stacks.len() - 1
    }
}
