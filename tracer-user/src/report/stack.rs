//! Stacks as flat lists of frames.

use std::sync::Arc;

use serde::Serialize;

use super::{
    Frame, Place,
    owner::{self, Owner},
    place,
    pools::{self, Pool, Role},
};
use crate::{probes::api::pytorch, symbols::Cut, text};

/// The callers of its place that an abridged stack keeps, which is more than a summary shows.
const ABRIDGED_CALLERS: usize = 8;

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    #[serde(skip)]
    pub cut: Option<Cut>,
    #[serde(skip)]
    pub pool: Option<Pool>,
    #[serde(skip)]
    pub(super) owner: Option<Owner>,
    #[serde(skip)]
    pub(super) entry_point: Option<Arc<str>>,
    #[serde(skip)]
    pub(super) place_index: usize,
    /// Python code made the call, and its frames were not read. `place_index` is then the interpreter's frame.
    #[serde(skip)]
    is_unread_python: bool,
    /// `None` if it has no frames.
    #[serde(skip)]
    pub(crate) place: Option<Arc<Place>>,
}

impl Stack {
    pub(super) fn new(frames: Vec<Arc<Frame>>, cut: Option<Cut>) -> Self {
        let (mut owner, mut entry_point) = owner::blame(&frames, cut.is_none());
        let named = place::index(&frames);
        let unread = place::unread_python(&frames, named);
        let (place_index, is_unread_python) = (unread.unwrap_or(named), unread.is_some());
        if is_unread_python && owner == frames[named].owner {
            (owner, entry_point) = (None, None);
        }
        let pool = pools::pool_of(&frames);
        let stack = Self { pool, frames, cut, owner, entry_point, place_index, is_unread_python, place: None };
        Self { place: stack.place().map(|frame| Arc::new(Place::of(frame))), ..stack }
    }

    /// Drops the outer native frames that a summary neither shows nor draws a conclusion from.
    pub(super) fn abridged(self) -> Self {
        let mut callers = 0;
        let kept = self.frames.iter().enumerate().filter(|(at, frame)| {
            let is_near = *at <= self.place_index + ABRIDGED_CALLERS;
            callers += usize::from(*at > self.place_index && !frame.interpreter);
            is_near
                || (callers <= ABRIDGED_CALLERS && !frame.interpreter)
                || frame.is_python()
                || frame.role != Role::None
        });
        Self { frames: kept.map(|(_, frame)| frame.clone()).collect(), ..self }
    }

    pub(super) fn owner_name(&self) -> Option<Arc<str>> {
        self.owner.as_ref().map(|owner| owner.name.clone())
    }

    /// The frame to look at first: the user's own Python line, or an autograd node, or else the first frame that is not
    /// inside CUDA, the C or C++ library, or a caching allocator. Failing that, the first.
    pub fn place(&self) -> Option<&Frame> {
        self.is_unread_python.then(Frame::unread_python).or_else(|| self.frames.get(self.place_index).map(Arc::as_ref))
    }

    fn has_python(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_python())
    }

    /// Whether its place is a line of Python or an autograd node.
    pub(super) fn is_named_by_line_or_node(&self) -> bool {
        self.place().is_some_and(Frame::is_python) || self.is_backward()
    }

    /// Whether its place is an autograd node.
    pub(super) fn is_backward(&self) -> bool {
        self.place().is_some_and(|frame| frame.autograd_node().is_some())
    }

    /// Whether it passes through PyTorch's allocator of device memory.
    pub(super) fn is_in_pytorch_allocator(&self) -> bool {
        self.frames.iter().any(|frame| frame.module.as_ref().is_some_and(|it| it.starts_with(pytorch::ALLOCATOR_FILE)))
            || self.pool == Some(Pool::PyTorch)
    }

    /// Innermost first.
    pub(super) fn users_lines(&self) -> impl Iterator<Item = Place> {
        self.frames.iter().filter(|frame| frame.is_users_line()).map(|frame| Place::of(frame))
    }

    pub(super) fn passes_through(&self, line: &Place) -> bool {
        self.frames.iter().any(|frame| frame.is_python() && (&frame.file, frame.line) == (&line.file, line.line))
    }

    /// Where there are Python frames, they say what the interpreter's own frames would.
    pub fn shown(&self) -> Vec<Shown<'_>> {
        let (folds, place, mut next) = (self.has_python(), self.place_index, 0);
        let runs = self.frames.chunk_by(|inner, outer| folds && inner.interpreter && outer.interpreter);
        runs.map(|run| {
            let at = next;
            next += run.len();
            match folds && run[0].interpreter {
                true => Shown::Folded(format!("… {}", text::counted(run.len() as u64, "interpreter frame"))),
                false => Shown::Frame { frame: &run[0], is_place: at == place },
            }
        })
        .collect()
    }

    /// The frames among [`Self::shown`].
    pub fn unfolded(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        let folds = self.has_python();
        self.frames.iter().map(Arc::as_ref).filter(move |frame| !(folds && frame.interpreter))
    }

    /// The place, and the callers that are worth a line of a digest.
    pub fn place_and_callers(&self) -> impl Iterator<Item = &Frame> {
        let folds = self.has_python() || self.is_unread_python;
        let is_users = self.place().is_some_and(Frame::is_users_line);
        let callers = self.frames.iter().skip(self.place_index + 1).map(Arc::as_ref);
        let outer = self.place().into_iter().chain(callers.filter(|frame| !frame.is_start_up()));
        outer.filter(move |frame| if is_users { frame.is_users_line() } else { !(folds && frame.interpreter) })
    }

    /// Why it is not whole.
    pub fn cut_text(&self) -> Option<String> {
        self.cut.map(|cut| format!("The stack ends here because {}.", cut.reason()))
    }
}

/// One line of a stack as people see it.
#[derive(Debug)]
pub enum Shown<'a> {
    Frame {
        frame: &'a Frame,
        is_place: bool,
    },
    /// Stands for a run of the Python interpreter's own frames.
    Folded(String),
}
