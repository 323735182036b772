//! Puts code objects and Python stacks together from their records.

use gputrace_ebpf::{
    python::{self, Part, Piece},
    record::{self, StackHead},
    unwind::End,
};
use rustc_hash::FxHashMap;

use super::{interpreter::Interpreter, marker};
use crate::symbols::{Frame, python::Code};

#[derive(Default)]
pub struct Records {
    /// Code objects by address. Records come in order, so each is the object that lay there when the current stack was
    /// taken.
    code: FxHashMap<u64, Code>,
    /// The parts of the code objects that are under way, by thread.
    parts: FxHashMap<u32, [Object; Part::ALL.len()]>,
    /// The stacks whose native half has yet to come, by thread.
    stacks: FxHashMap<u32, python::Stack>,
    /// The address of the code of importlib's `_find_and_load`, which every import of a new module goes through.
    pub importer: Option<u64>,
}

#[derive(Default)]
struct Object {
    address: u64,
    bytes: Vec<u8>,
}

impl Records {
    pub fn piece(&mut self, bytes: &[u8]) {
        let piece: Piece = record::read(bytes);
        let parts = self.parts.entry(piece.header.thread).or_default();
        let Some(object) = parts.get_mut(usize::from(piece.header.flags)) else { return };
        if piece.offset == 0 {
            *object = Object { address: piece.object, bytes: Vec::new() };
        }
        if (object.address, object.bytes.len()) == (piece.object, piece.offset as usize) {
            object.bytes.extend(piece.bytes.iter().take(piece.length as usize));
        }
    }

    pub fn code(&mut self, bytes: &[u8], Interpreter { module, build }: &Interpreter) {
        let code: python::Code = record::read(bytes);
        let parts = self.parts.remove(&code.header.thread).unwrap_or_default();
        let object = |part: Part, address: u64| {
            let sent = Some(&parts[part as usize]).filter(|sent| sent.address == address);
            // Objects that are built into the interpreter can lie on pages that the process has never touched.
            let built_in = module.elf.bytes_at(address.wrapping_sub(module.bias)).filter(|_| address != 0);
            built_in.or(sent.map(|sent| &sent.bytes[..])).unwrap_or_default()
        };
        let read = Code::read(&build.layout, &code, object);
        self.importer.take_if(|address| *address == code.address);
        if read.is_named("_find_and_load", "<frozen importlib._bootstrap>") {
            self.importer = Some(code.address);
        }
        self.code.insert(code.address, read);
    }

    pub fn stack(&mut self, bytes: &[u8]) {
        let stack: python::Stack = record::read(bytes);
        self.stacks.insert(stack.head.header.thread, stack);
    }

    /// Returns the place of the outermost import among the Python frames of a native stack.
    pub fn outermost_import(&self, native: &StackHead) -> Option<usize> {
        let importer = self.importer?;
        let stack = self.stacks.get(&native.header.thread).filter(|stack| stack.head.id == native.id)?;
        stack.frames.get(..stack.head.frame_count as usize)?.iter().rposition(|frame| frame.code == importer)
    }

    /// Takes the Python frames of a native stack, grouped by the call of the evaluator that runs them, and the reason
    /// why they end. So many of the innermost are `skipped`.
    pub fn take_groups(&mut self, native: &StackHead, skipped: usize) -> Option<(Vec<Vec<Frame>>, End)> {
        let stack = self.stacks.remove(&native.header.thread).filter(|stack| stack.head.id == native.id)?;
        let name = |frame: &python::Frame| match self.code.get(&frame.code) {
            _ if frame.code == 0 => None,
            Some(code) => code.frame_at(frame.position),
            None => Some(marker("[unreadable Python function]")),
        };
        let groups =
            stack.frames.get(skipped..stack.head.frame_count as usize)?.split_inclusive(|frame| frame.entry != 0);
        let groups = groups.map(|group| group.iter().filter_map(name).collect()).collect();
        Some((groups, End::from_code(stack.head.end as u16)))
    }
}
