//! A call stack as a list of resolved frames, with its place, its owner and the pool that it passes through.

use std::{hash::Hasher, sync::Arc};

use rustc_hash::FxHasher;
use serde::Serialize;

use super::{owner::Owner, place};
use crate::{
    probes::api::pytorch,
    report::{Frame, Place, Pool, Role},
    symbols::Cut,
    text,
};

/// The callers of its place that an abridged stack keeps, which is more than a summary shows.
const ABRIDGED_CALLERS: usize = 8;

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Stack {
    /// The innermost comes first.
    pub frames: Vec<Arc<Frame>>,
    #[serde(skip)]
    pub cut: Option<Cut>,
    #[serde(skip)]
    pub pool: Option<Pool>,
    #[serde(skip)]
    pub(crate) owner: Option<Owner>,
    #[serde(skip)]
    pub(crate) entry_point: Option<Arc<str>>,
    #[serde(skip)]
    pub(crate) place_index: usize,
    /// Whether Python code made the call and its frames were not read. `place_index` is then the interpreter's frame.
    #[serde(skip)]
    is_unread_python: bool,
    /// This is `None` if it has no frames.
    #[serde(skip)]
    pub(crate) place: Option<Arc<Place>>,
    /// A hash that is the same for stacks that differ only in addresses, as those from an unrolled loop do. It covers
    /// the frames that [`Self::abridged`] drops.
    #[serde(skip)]
    pub(crate) lines_hash: u64,
}

impl Stack {
    /// Whether it passes through Python's import machinery.
    pub(crate) fn is_importing(&self) -> bool {
        let mut files = self.frames.iter().filter(|it| it.is_python()).filter_map(|it| it.file.as_deref());
        files.any(|file| file.contains("<frozen importlib"))
    }

    pub(crate) fn new(frames: Vec<Arc<Frame>>, cut: Option<Cut>) -> Self {
        let (mut owner, mut entry_point) = owner_of(&frames, cut.is_none());
        let named = place::index(&frames);
        let unread = place::unread_python(&frames, named);
        let (place_index, is_unread_python) = (unread.unwrap_or(named), unread.is_some());
        if is_unread_python && owner == frames[named].owner {
            (owner, entry_point) = (None, None);
        }
        let pool = pool_of(&frames);
        let mut hasher = FxHasher::default();
        frames.iter().for_each(|frame| hasher.write_u64(frame.line_hash));
        let lines_hash = hasher.finish();
        let stack =
            Self { pool, frames, cut, owner, entry_point, place_index, is_unread_python, place: None, lines_hash };
        Self { place: stack.place().map(|frame| Arc::new(Place::of(frame))), ..stack }
    }

    /// Drops the outer native frames that a summary neither shows nor draws a conclusion from.
    pub(crate) fn abridged(self) -> Self {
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

    pub(crate) fn owner_name(&self) -> Option<Arc<str>> {
        self.owner.as_ref().map(|owner| owner.name.clone())
    }

    /// Returns the frame to look at first: the user's own Python line, or an autograd node, or else the first frame
    /// that is not inside CUDA, the C or C++ library, or a caching allocator. Failing that, the first.
    pub fn place(&self) -> Option<&Frame> {
        self.is_unread_python.then(Frame::unread_python).or_else(|| self.frames.get(self.place_index).map(Arc::as_ref))
    }

    pub(crate) fn has_python(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_python())
    }

    /// Says whether its place is a line of Python or an autograd node.
    pub(crate) fn is_named_by_line_or_node(&self) -> bool {
        self.place().is_some_and(Frame::is_python) || self.is_backward()
    }

    /// Says whether its place is an autograd node.
    pub(crate) fn is_backward(&self) -> bool {
        self.place().is_some_and(|frame| frame.autograd_node().is_some())
    }

    /// Says whether it passes through PyTorch's allocator of device memory.
    pub(crate) fn is_in_pytorch_allocator(&self) -> bool {
        self.frames.iter().any(|frame| frame.module.as_ref().is_some_and(|it| it.starts_with(pytorch::ALLOCATOR_FILE)))
            || self.pool == Some(Pool::PyTorch)
    }

    /// Lists them with the innermost first.
    pub(crate) fn users_lines(&self) -> impl Iterator<Item = Place> {
        self.frames.iter().filter(|frame| frame.is_users_line()).map(|frame| Place::of(frame))
    }

    pub(crate) fn passes_through(&self, line: &Place) -> bool {
        self.frames.iter().any(|frame| frame.is_python() && (&frame.file, frame.line) == (&line.file, line.line))
    }

    /// Returns the frames, with each run of the interpreter's own as one line if the stack has Python frames.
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

    /// Returns the frames among [`Self::shown`].
    pub fn unfolded(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        let folds = self.has_python();
        self.frames.iter().map(Arc::as_ref).filter(move |frame| !(folds && frame.interpreter))
    }

    /// Returns the place, and the callers that are worth a line of a digest.
    pub fn place_and_callers(&self) -> impl Iterator<Item = &Frame> {
        let folds = self.has_python() || self.is_unread_python;
        let is_users = self.place().is_some_and(Frame::is_users_line);
        let callers = self.frames.iter().skip(self.place_index + 1).map(Arc::as_ref);
        let outer = self.place().into_iter().chain(callers.filter(|frame| !frame.is_start_up()));
        outer.filter(move |frame| if is_users { frame.is_users_line() } else { !(folds && frame.interpreter) })
    }

    /// Says why the stack ends early, if it does.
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
    /// Stands for a run of frames that are not the user's.
    Folded(String),
}

/// Returns the owner of a stack's allocation, and the function through which that library was entered.
fn owner_of(frames: &[Arc<Frame>], whole: bool) -> (Option<Owner>, Option<Arc<str>>) {
    let has_python = frames.iter().any(|frame| frame.is_python());
    let acts_for_caller =
        |frame: &Frame| frame.is_language_runtime() || frame.is_python_library() || (has_python && frame.interpreter);
    let mut own = frames.iter().filter(|frame| !acts_for_caller(frame)).peekable();
    let Some(owner) = own.peek().map(|frame| &frame.owner) else {
        // Nobody asked for it, as when the loader starts the program. In a short stack, somebody may have.
        return (frames.first().filter(|_| whole).and_then(|frame| frame.owner.clone()), None);
    };
    if owner.as_ref().is_none_or(Owner::is_application) {
        return (owner.clone(), None);
    }
    let mut outermost = None;
    while let Some(frame) = own.next_if(|frame| frame.owner == *owner) {
        outermost = frame.function.as_ref().filter(|_| !frame.inlined).map(|_| frame).or(outermost);
    }
    // A stack that ends inside the library does not show the way in.
    let entry = outermost.filter(|_| whole || own.peek().is_some());
    (owner.clone(), entry.map(|frame| frame.short_name().into()))
}

fn pool_of(frames: &[Arc<Frame>]) -> Option<Pool> {
    let first = frames.iter().position(|frame| frame.role != Role::None)?;
    let roles = || frames[first..].iter().map(|frame| frame.role);
    if let Some(Role::Pool(pool)) = roles().find(|role| matches!(role, Role::Pool(_))) {
        return Some(pool);
    }
    let uncached = roles().any(|role| role == Role::TorchUncached)
        || frames.iter().find(|frame| !frame.system).is_some_and(|caller| caller.role == Role::TorchAllocate);
    (!uncached).then_some(Pool::PyTorch)
}

/// Says where a block was allocated, in one line.
pub(crate) fn place_text(allocator: &str, stack: Option<&Stack>) -> String {
    stack.and_then(Stack::place).map_or_else(|| format!("{allocator} (no stack)"), Frame::brief)
}
