//! Follows the Python interpreter of one process, and puts its frames among the native ones.

mod interleave;
mod interpreter;
mod packages;
mod records;

use gputrace_ebpf::{
    record::{Header, StackHead, kind},
    unwind::End,
};

pub use self::{interleave::Step, packages::Packages};
use self::{interpreter::Search, records::Records};
use super::Sink;
use crate::{
    probes::{Links, Tracer},
    symbols::{AddressSpace, Frame},
    target::{Process, ProcessId},
};

#[derive(Default)]
pub struct Python {
    search: Search,
    records: Records,
}

impl Python {
    /// Has frames read if an interpreter is among the modules.
    pub fn follow(
        &mut self,
        id: ProcessId,
        process: &Process,
        space: &AddressSpace,
        tracer: &mut Tracer,
        sink: &mut impl Sink,
    ) {
        if tracer.options.python {
            self.search.follow(id, process, space, tracer, sink);
        }
    }

    /// The process has run another program.
    pub fn exec(&mut self) {
        self.search.exec();
    }

    pub fn record(&mut self, header: Header, bytes: &[u8]) {
        match (header.kind, self.search.found()) {
            (kind::PYTHON_PIECE, _) => self.records.piece(bytes),
            (kind::PYTHON_CODE, Some(interpreter)) => self.records.code(bytes, interpreter),
            (kind::PYTHON_STACK, _) => self.records.stack(bytes),
            _ => {}
        }
    }

    /// The whole stack, given its native frames and how they end.
    pub fn interleave(&mut self, head: &StackHead, native: &[u64], end: End) -> Vec<Step<Frame>> {
        let evaluates = |pc| self.search.found().is_some_and(|interpreter| interpreter.evaluates_at(pc));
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
        self.search.take_links()
    }
}

/// A frame that says what is missing in its place.
pub fn marker(text: &str) -> Frame {
    Frame { function: Some(text.into()), ..Frame::default() }
}
