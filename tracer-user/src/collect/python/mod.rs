//! Follows the Python interpreter of one process, and puts its frames among the native ones.

mod interleave;
mod interpreter;
mod packages;
mod records;

use gputrace_ebpf::{
    record::{Header, StackHead, kind},
    unwind::End,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::records::Records;
pub use self::{
    interleave::{Step, interleave},
    interpreter::Interpreter,
    packages::Packages,
};
use crate::{
    probes::Links,
    symbols::{FileId, Frame},
};

#[derive(Default)]
pub struct Python {
    interpreter: Option<Interpreter>,
    /// The files that have been searched for an interpreter.
    seen: FxHashSet<FileId>,
    /// The probes on the destructor of code objects. They outlast an exec, as every probe does.
    links: FxHashMap<FileId, Links>,
    records: Records,
}

impl Python {
    /// Forgets the interpreter, because the process has exec'd another program.
    pub fn exec(&mut self) {
        self.interpreter = None;
        self.seen.clear();
    }

    pub fn record(&mut self, header: Header, bytes: &[u8]) {
        match (header.kind, self.interpreter.as_ref()) {
            (kind::PYTHON_PIECE, _) => self.records.piece(bytes),
            (kind::PYTHON_CODE, Some(interpreter)) => self.records.code(bytes, interpreter),
            (kind::PYTHON_STACK, _) => self.records.stack(bytes),
            _ => {}
        }
    }

    /// Builds the whole stack from its native frames, the reason why they end, and the Python frames that came before
    /// them.
    pub fn interleave(&mut self, head: &StackHead, native: &[u64], end: End) -> Vec<Step<Frame>> {
        let evaluates = |pc| self.interpreter.as_ref().is_some_and(|interpreter| interpreter.evaluates_at(pc));
        let (groups, python_end) = self.records.take_groups(head).unwrap_or((Vec::new(), End::Miss));
        let reason = match python_end {
            End::Complete => None,
            End::DepthLimit => Some("[more Python frames: the stack is deeper than 256]"),
            End::Miss => native.iter().any(|pc| evaluates(*pc)).then_some("[Python frames that were not read]"),
            _ => Some("[more Python frames, which could not be read]"),
        };
        interleave::interleave(native, evaluates, end == End::Complete, groups, reason.map(marker))
    }

    pub fn take_links(&mut self) -> Links {
        self.links.drain().map(|(_, links)| links).collect()
    }
}

/// Makes a frame that says what is missing in its place.
pub fn marker(text: &str) -> Frame {
    Frame { function: Some(text.into()), ..Frame::default() }
}
