//! Decodes a CPython code object, from the bytes of it and of the strings that it refers to.

use gputrace_ebpf::{
    python::{self, Layout, ObjectHead, Part, field},
    record,
};

use super::lines::line_at;
use crate::symbols::Frame;

pub struct Code {
    minor: u16,
    name: Option<String>,
    file: Option<String>,
    first_line: i32,
    lines: Option<Vec<u8>>,
    /// The low half of the bytecode's address, from 3.11.
    bytecode: u32,
    /// Where the instructions that set a frame up end, from 3.11.
    prologue_bytes: i32,
}

impl Code {
    /// `object` gives the bytes at an address, as far as they are known. What they do not hold whole stays unknown.
    pub fn read<'a>(layout: &Layout, code: &python::Code, object: impl Fn(Part, u64) -> &'a [u8]) -> Self {
        let contents = |part| {
            let bytes = object(part, field(&code.words, layout.part(part)));
            let head: ObjectHead = record::read(bytes.get(layout.header_extra.into()..)?);
            let contents = layout.contents(part, &head)?;
            Some((bytes.get(contents.start as usize..contents.end as usize)?, contents.width as usize))
        };
        let text = |part| contents(part).and_then(|(bytes, width)| decode(bytes, width));
        Self {
            minor: layout.minor,
            name: text(Part::Name),
            file: text(Part::File),
            first_line: field(&code.words, layout.code_first_line) as i32,
            lines: contents(Part::Lines).map(|(bytes, _)| bytes.to_vec()),
            bytecode: code.address.wrapping_add(layout.code_size.into()) as u32,
            prologue_bytes: (field(&code.words, layout.code_first_traceable) as i32).saturating_mul(2),
        }
    }

    pub(crate) fn is_named(&self, name: &str, file: &str) -> bool {
        (self.name.as_deref(), self.file.as_deref()) == (Some(name), Some(file))
    }

    /// The function and line at a position in the bytecode. It is `None` for a frame that has not begun, which Python's
    /// own tracebacks leave out too.
    pub fn frame_at(&self, position: u32) -> Option<Frame> {
        let offset = match self.minor {
            ..=9 => position.cast_signed(),
            10 => position.cast_signed().saturating_mul(2),
            _ => Some(position.wrapping_sub(self.bytecode).cast_signed()).filter(|at| *at >= self.prologue_bytes)?,
        };
        let line = match u32::try_from(offset) {
            Ok(offset) => {
                self.lines.as_ref().and_then(|table| line_at(self.minor, table, self.first_line.into(), offset))
            }
            Err(_) => self.first_line.try_into().ok(),
        };
        let function = self.name.clone().unwrap_or_else(|| "[unreadable Python function]".into());
        Some(Frame { function: Some(function), symbol: None, file: self.file.clone(), line })
    }
}

/// A string holds code points of one, two or four bytes each.
fn decode(bytes: &[u8], width: usize) -> Option<String> {
    let character = |bytes| char::from_u32(record::read(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
    matches!(width, 1 | 2 | 4).then(|| bytes.chunks(width).map(character).collect())
}
