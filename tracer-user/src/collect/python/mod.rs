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
pub use self::{interleave::Step, interpreter::Interpreter, packages::Packages};
use crate::{
    probes::Links,
    symbols::{AddressSpace, FileId, Frame, python::threads::state_of},
    target::Memory,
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
        self.records.importer = None;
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
        weave(self.interpreter.as_ref(), native, end, self.records.take_groups(head, 0))
    }

    /// Whether a stack that has yet to be interleaved is inside an import.
    pub fn is_importing(&self, head: &StackHead) -> bool {
        self.records.outermost_import(head).is_some()
    }

    /// Builds a stack of only the outermost import, and the Python frames that led to it.
    pub fn abridge_import(&mut self, head: &StackHead) -> Vec<Step<Frame>> {
        let skipped = self.records.outermost_import(head).unwrap_or(0);
        weave(None, &[], End::Complete, self.records.take_groups(head, skipped))
    }

    /// The address of the code that imports go through, once it has been in a stack.
    pub fn importer(&self) -> Option<u64> {
        self.records.importer
    }

    /// Reads the Python frames of the thread that knows itself by `own_id` from outside. They must not change
    /// meanwhile, as they do not while it is inside a call.
    pub fn read_from_outside(&self, memory: &mut Memory, space: &AddressSpace, own_id: u32) -> Option<Groups> {
        let runtime = self.interpreter.as_ref()?.runtime();
        let states = runtime.threads(memory);
        let thread = state_of(&states, own_id)?;
        Some((runtime.groups(memory, space, thread, &mut FxHashMap::default()), thread.end))
    }

    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter.as_ref()
    }

    pub fn take_links(&mut self) -> Links {
        self.links.drain().map(|(_, links)| links).collect()
    }
}

/// A thread's Python frames, grouped by the call of the evaluator that runs them, and the reason why they end.
pub type Groups = (Vec<Vec<Frame>>, End);

/// Builds a whole stack from its native frames, the reason why they end, and its Python frames if they were read.
pub fn weave(interpreter: Option<&Interpreter>, native: &[u64], end: End, python: Option<Groups>) -> Vec<Step<Frame>> {
    let evaluates = |pc| interpreter.is_some_and(|interpreter| interpreter.evaluates_at(pc));
    let (groups, python_end) = python.unwrap_or((Vec::new(), End::Miss));
    let reason = match python_end {
        End::Complete => None,
        End::DepthLimit => Some("[more Python frames: the stack is deeper than 256]"),
        End::Miss => native.iter().any(|pc| evaluates(*pc)).then_some("[Python frames that were not read]"),
        _ => Some("[more Python frames, which could not be read]"),
    };
    interleave::interleave(native, evaluates, end == End::Complete, groups, reason.map(marker))
}

/// Makes a frame that says what is missing in its place.
pub fn marker(text: &str) -> Frame {
    Frame { function: Some(text.into()), ..Frame::default() }
}
