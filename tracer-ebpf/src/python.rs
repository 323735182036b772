//! The layouts of CPython's frames and code objects, and the records in which the programs send them to user space.

use bytemuck::{Pod, Zeroable};

use crate::record::Header;

/// The most Python frames that are kept of one stack. The interpreter's entry frames count too.
pub const MAX_FRAMES: usize = 256;
/// Enough words for the fields of a frame, in every version.
pub const FRAME_WORDS: usize = 16;
/// Enough words for the fields of a code object, in every version.
pub const CODE_WORDS: usize = 32;
pub const PIECE_BYTES: usize = 512;

/// The `owner` of the frames that mark where C entered the interpreter, from 3.12.
const ENTRY_OWNER: u8 = 3;

/// Byte offsets in the structs of one version of CPython.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    pub minor: u16,
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    /// The innermost frame, or in 3.11 and 3.12 the `_PyCFrame` that has it at `cframe_frame`.
    pub thread_frame: u16,
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// Before 3.11 an index into the bytecode, and from then on a pointer.
    pub frame_position: u16,
    /// `is_entry` in 3.11, and `owner` later.
    pub frame_entry: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_lines: u16,
    pub code_first_line: u16,
    pub code_first_traceable: u16,
    /// From 3.11 the bytecode follows.
    pub code_size: u16,
    /// Where the characters of an ASCII string begin, and those of any other.
    pub ascii_size: u16,
    pub unicode_size: u16,
    /// How much longer than 16 bytes the header of every object is. This and the rest are 0 in a build with the GIL.
    pub header_extra: u16,
    /// How many bits further up than usual a string's flags lie.
    pub state_shift: u16,
    /// From 3.14 each thread runs a copy of the bytecode of its own. This is which copy a frame runs.
    pub frame_tlbc_index: u16,
    /// The array of those copies. The first is the one that follows the code object.
    pub code_tlbc: u16,
}

/// The word that holds the byte at `offset`, shifted so that this byte is its lowest.
#[inline(always)]
pub const fn field<const N: usize>(words: &[u64; N], offset: u16) -> u64 {
    words[offset as usize / 8 % N] >> (offset % 8 * 8)
}

impl Layout {
    #[inline(always)]
    pub const fn has_cframe(&self) -> bool {
        matches!(self.minor, 11 | 12)
    }

    /// Whether every thread's frames end in one that runs nothing, and that is there even when no Python code runs.
    #[inline(always)]
    pub const fn has_base_frame(&self) -> bool {
        self.minor >= 15
    }

    /// How much of a frame [`Self::frame`] needs.
    #[inline(always)]
    pub fn frame_size(&self) -> u64 {
        u64::from(self.frame_position.max(self.frame_entry) | 7) + 1
    }

    #[inline(always)]
    pub const fn frame(&self, words: &[u64; FRAME_WORDS]) -> Frame {
        let entry = field(words, self.frame_entry) as u8;
        if self.minor >= 12 && entry >= ENTRY_OWNER {
            return Frame { code: 0, position: 0, entry: 1 };
        }
        Frame {
            // 3.14 keeps a tag in the low bits.
            code: field(words, self.frame_code) & !7,
            position: field(words, self.frame_position) as u32,
            entry: (self.minor < 11 || (self.minor == 11 && entry != 0)) as u32,
        }
    }

    /// Which field of a code object points to a part.
    #[inline(always)]
    pub const fn part(&self, part: Part) -> u16 {
        match part {
            Part::Name => self.code_name,
            Part::File => self.code_file,
            Part::Lines => self.code_lines,
        }
    }

    /// Where the contents of a part lie in its object. `None` for a string that keeps them elsewhere.
    #[inline(always)]
    pub fn contents(&self, part: Part, head: &ObjectHead) -> Option<Contents> {
        const BYTES_START: u64 = 32;
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let state = head.state >> (self.state_shift % 64);
        let (start, width) = match part {
            Part::Lines => (BYTES_START + u64::from(self.header_extra), 1),
            _ if state & COMPACT == 0 => return None,
            _ => (if state & ASCII == 0 { self.unicode_size } else { self.ascii_size }.into(), state >> 2 & 7),
        };
        Some(Contents { start, end: start + head.length.min(part.max_length()) * width, width })
    }
}

/// The objects that a code object refers to, and that name its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Name,
    File,
    Lines,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Name, Self::File, Self::Lines];

    /// The characters, or bytes, that are read. The rest is left out.
    #[inline(always)]
    pub const fn max_length(self) -> u64 {
        match self {
            Self::Name | Self::File => 4096,
            Self::Lines => 256 << 10,
        }
    }
}

/// The start of a `str` or `bytes` object, after [`Layout::header_extra`] bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ObjectHead {
    object: [u64; 2],
    length: u64,
    hash: u64,
    state: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub start: u64,
    pub end: u64,
    /// Bytes in a character.
    pub width: u64,
}

/// The interpreter of one traced process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of `_PyRuntime`, or 0 if no Python frames are to be read.
    pub runtime: u64,
    /// Where its machine code lies. A whole stack that does not pass through it has no Python frames.
    pub code: [u64; 2],
    pub layout: Layout,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Frame {
    /// The address of an earlier [`Code`] record, or 0 for a frame that only marks an entry.
    pub code: u64,
    /// The low half of the field at [`Layout::frame_position`], as if the frame ran the first copy of the bytecode.
    pub position: u32,
    /// Nonzero if this is the outermost frame that its call of `_PyEval_EvalFrameDefault` runs.
    pub entry: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackHead {
    pub header: Header,
    /// The id of the native stack, which this thread sends next.
    pub id: u64,
    /// An [`End`](crate::unwind::End).
    pub end: u32,
    pub frame_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stack {
    pub head: StackHead,
    /// Innermost first.
    pub frames: [Frame; MAX_FRAMES],
}

/// Bytes of a [`Part`] of the code object that this thread sends next. The header's flags say which part.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Piece {
    pub header: Header,
    pub object: u64,
    pub offset: u32,
    pub length: u32,
    pub bytes: [u8; PIECE_BYTES],
}

/// A code object, sent before the first stack that it is in. It replaces any earlier one at its address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Code {
    pub header: Header,
    pub address: u64,
    /// Zeros if it could not be read.
    pub words: [u64; CODE_WORDS],
}
