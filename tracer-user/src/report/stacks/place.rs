//! Chooses the place of a stack, which is the frame that its row is named after: the user's own line, if it has one.

use std::{hash::Hash, sync::Arc};

use serde::Serialize;

use super::frame::ENGINE;
use crate::report::{Frame, Role};

/// The autograd node that runs any function written in Python. Like [`ENGINE`] it says little, so a package's line is
/// preferred to it.
const PYTHON_NODE: &str = "PyNode";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Place {
    /// The function's name or, on PyTorch's backward thread, the autograd node. Without a name it is `module+0xOFFSET`.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Place {
    pub(crate) fn of(frame: &Frame) -> Self {
        match frame.autograd_node() {
            Some(node) => Self { function: node.into(), file: None, line: None },
            None => Self { function: frame.name(), file: frame.file.clone(), line: frame.line },
        }
    }
}

/// Returns the index of the place among frames that are innermost first.
pub(crate) fn index(frames: &[Arc<Frame>]) -> usize {
    let first = |is_it: fn(&Frame) -> bool| frames.iter().position(|frame| is_it(frame));
    let has_python = first(Frame::is_python).is_some();
    // A program that was itself installed has no line outside the packages. Its own is the first that is not PyTorch's.
    let is_installed_program = |frame: &Frame| frame.python_package().is_some_and(|package| package != "torch");
    // Every stack comes through here, so none is searched for what it is known not to have.
    let (line, node) = (|is_it| if has_python { first(is_it) } else { None }, first(|it| it.autograd_node().is_some()));
    let is_informative =
        |frame: &Frame| frame.autograd_node().is_some_and(|node| ![ENGINE, PYTHON_NODE].contains(&node));
    let named = line(Frame::is_users_line)
        .or_else(|| node.and_then(|_| first(is_informative)))
        .or_else(|| line(is_installed_program))
        .or(node);
    named.unwrap_or_else(|| {
        let hidden = |frame: &Frame| frame.is_plumbing() || (has_python && frame.interpreter);
        // Whatever a pool calls on its way to CUDA is the pool's too.
        let start = first(|frame| matches!(frame.role, Role::Pool(_))).unwrap_or(usize::from(is_in_vdso(frames)));
        (start..frames.len()).find(|at| !hidden(&frames[*at])).unwrap_or(0)
    })
}

/// A sample is often of the kernel's code that reads the clock, which has no file and which only libc calls.
fn is_in_vdso(frames: &[Arc<Frame>]) -> bool {
    matches!(frames, [top, caller, ..] if top.module.is_none() && top.function.is_none() && caller.is_language_runtime())
}

/// Returns the index of the interpreter's frame, if Python code made the call and the stack has no Python frames. The
/// frames inside that one only pass the call on, so none of them is to blame.
pub(crate) fn unread_python(frames: &[Arc<Frame>], place: usize) -> Option<usize> {
    if !frames.get(place)?.interpreter || frames.iter().any(|frame| frame.is_python()) {
        return None;
    }
    let mut glue = frames.iter().enumerate().skip(place).take_while(|(_, it)| it.interpreter || it.is_plumbing());
    glue.find(|(_, frame)| frame.runs_python()).map(|(at, _)| at)
}
