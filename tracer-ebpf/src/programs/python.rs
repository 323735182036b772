//! Reads the current thread's Python frames, and sends the code objects that user space has not seen.
//!
//! A frame is identified by the address of its code object, and by how many code objects have been freed at that
//! address. A probe on their destructor keeps the count, so that the walk need not read them.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
    programs::ProbeContext,
};
use gputrace_ebpf::{
    control::MAX_PROCESSES,
    python::{
        Code, FRAME_WORDS, Frame, Interpreter, Layout, MAX_FRAMES, ObjectHead, PIECE_BYTES, Part, Piece, Stack, field,
    },
    record::{self, Header, kind},
    unwind::{self, End, PAGE_BYTES, mix, space_key},
};

use crate::{
    arch::{self, Probed},
    cookie, kernel,
    maps::{MAX_THREADS, ON_DEMAND, SENT, config},
    output::{self, QUIETLY},
    repeat::repeat,
};

/// The most thread states and interpreters that are looked at to find a thread's own.
const MAX_SEARCH: u32 = 8192;
/// The counters of freed code objects are indexed by a hash of the address. A collision only has a stack sent again.
const FREED_COUNTERS: u32 = 1 << 14;
/// From 3.11 a frame lies just above its caller's, so what is read with it goes this far down.
const WINDOW_WORDS: usize = 128;
const MAX_PIECES: u32 = (Part::Lines.max_length() / PIECE_BYTES as u64) as u32 + 1;

/// The state of a thread of a Python process. The loops keep their changing state here, where the verifier does not try
/// to track it.
#[repr(C)]
pub struct Thread {
    /// Its `PyThreadState` when last seen, which may since have been freed.
    state: u64,
    /// Its thread pointer.
    pointer: u64,
    /// Nonzero once [`Self::lives_in_python`] has found it without Python frames.
    was_native: u64,
    next_interpreter: u64,
    next_frame: u64,
    /// The frames that were read last, and where they lie.
    window: [u64; WINDOW_WORDS + FRAME_WORDS],
    window_address: u64,
    /// One more than the offset of the last of them.
    window_bytes: u64,
    stack: Stack,
    /// The id of the process's generation.
    space: u64,
    code: Code,
    piece: Piece,
    head: ObjectHead,
    /// Where the contents of the part that is being sent end.
    part_end: u64,
    /// Nonzero once a record has found no room.
    no_room: u64,
}

#[map]
pub static INTERPRETERS: Array<Interpreter> = Array::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub static PYTHON_THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(MAX_THREADS, ON_DEMAND);
#[map]
static PYTHON_BLANK: Array<Thread> = Array::with_max_entries(1, 0);
#[map]
static CODE_FREED: Array<u64> = Array::with_max_entries(FREED_COUNTERS, 0);

#[inline(always)]
fn freed_counter(process: u16, code: u64) -> u32 {
    ((code ^ u64::from(process)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 % FREED_COUNTERS
}

/// Identifies a code object. It differs between objects that have had the same address.
#[inline(always)]
fn identity(process: u16, code: u64) -> u64 {
    mix(code, CODE_FREED.get(freed_counter(process, code)).map_or(0, |count| count.rotate_right(17)))
}

#[inline(always)]
pub fn code_freed(context: &ProbeContext) {
    let Some(cookie) = cookie::of(context) else { return };
    let counter = freed_counter(cookie.process(), kernel::registers(context).arguments()[0]);
    if let Some(count) = CODE_FREED.get_ptr_mut(counter) {
        // SAFETY: a map value.
        unsafe { kernel::atomic_add(count, 1) };
    }
}

#[inline(always)]
pub fn forget_thread(id: u32) {
    let _ = PYTHON_THREADS.remove(id);
}

#[inline(always)]
pub fn forget_interpreter(process: u16) {
    if let Some(interpreter) = INTERPRETERS.get_ptr_mut(process.into()) {
        // SAFETY: a map value.
        unsafe { (*interpreter).runtime = 0 };
    }
}

/// `id` must be the current thread's.
#[inline(always)]
fn thread(id: u32) -> Option<&'static mut Thread> {
    let thread = PYTHON_THREADS.get_ptr_mut(id).or_else(|| {
        PYTHON_THREADS.insert(id, PYTHON_BLANK.get(0)?, BPF_NOEXIST.into()).ok()?;
        PYTHON_THREADS.get_ptr_mut(id)
    });
    // SAFETY: only a thread's own probes use or remove its entry, and they do not interrupt each other.
    thread.map(|thread| unsafe { &mut *thread })
}

impl Thread {
    /// The current thread, if its process has an interpreter. It is made ready for [`walk`].
    #[inline(always)]
    pub fn current(header: Header) -> Option<(&'static mut Self, &'static Interpreter)> {
        let interpreter = INTERPRETERS.get(header.process.into()).filter(|interpreter| interpreter.runtime != 0)?;
        let thread = thread(header.thread)?;
        let is_new = core::mem::replace(&mut thread.pointer, kernel::thread_pointer()) == 0;
        thread.next_frame = innermost_frame(thread, &interpreter.layout);
        if is_new {
            search_first(thread, interpreter);
        }
        Some((thread, interpreter))
    }

    /// Whether Python frames alone can stand for its stack: it has some now, and had whenever this was asked before. On
    /// a thread that only calls into Python at times, as PyTorch's backward thread does, they do not say where it came
    /// from.
    #[inline(always)]
    pub fn lives_in_python(&mut self) -> bool {
        self.was_native |= u64::from(self.next_frame == 0);
        self.was_native == 0
    }
}

/// Folds the thread's Python frames into the id of its native stack. If there are any, returns them for [`send`].
#[inline(always)]
pub fn walk<'a>(
    thread: &'a mut Thread,
    interpreter: &Interpreter,
    native: &mut record::Stack,
) -> Option<&'a mut Thread> {
    let header = native.head.header;
    if thread.next_frame == 0 {
        search(thread, interpreter, native);
    }
    if thread.next_frame == 0 {
        return None;
    }
    let head = &mut thread.stack.head;
    head.header = Header { kind: kind::PYTHON_STACK, flags: 0, ..header };
    (head.id, head.frame_count, head.end) = (!native.head.id, 0, End::DepthLimit as u32);
    thread.window_bytes = 0;
    walk_python(MAX_FRAMES as u32, thread, interpreter);
    native.head.id = mix(thread.stack.head.id, thread.stack.head.end.into());
    Some(thread)
}

/// Returns 0 unless `thread.state` is this thread's, and is running Python code. Its id alone does not tell: a state that
/// is made for a new thread bears its maker's id at first, and one that is freed keeps its id.
#[inline(always)]
fn innermost_frame(thread: &Thread, layout: &Layout) -> u64 {
    if thread.state == 0 || !arch::is_pthread_of(word(thread.state, layout.thread_id), thread.pointer) {
        return 0;
    }
    let frame = word(thread.state, layout.thread_frame);
    if layout.has_base_frame() && word(frame, layout.frame_previous) == 0 {
        return 0;
    }
    if layout.has_cframe() { word(frame, layout.cframe_frame) } else { frame }
}

/// Moves a position in a thread's own copy of the bytecode to the first copy, which the line table describes. All threads
/// then share their stacks. If the copy cannot be found, the position is one that has no line.
#[inline(always)]
fn in_first_copy(frame: Frame, copy: u32, layout: &Layout) -> u32 {
    const ENTRIES: u16 = 8;
    const PAST_ANY_CODE: u32 = 1 << 30;
    let start = word(word(frame.code, layout.code_tlbc).wrapping_add(8 * u64::from(copy)), ENTRIES);
    let offset = if start == 0 { PAST_ANY_CODE } else { frame.position.wrapping_sub(start as u32) };
    (frame.code as u32).wrapping_add(layout.code_size.into()).wrapping_add(offset)
}

/// Reads a word of the target, or returns 0 if it cannot be read.
#[inline(always)]
fn word(base: u64, offset: u16) -> u64 {
    kernel::read_user(base.wrapping_add(offset.into())).unwrap_or(0)
}

/// Looks through the threads of every interpreter for this one.
#[inline(never)]
fn search(thread: &mut Thread, interpreter: &Interpreter, native: &record::Stack) {
    (thread.state, thread.next_interpreter) = (0, 0);
    if native.head.end == End::Complete as u16 {
        find_evaluator(native.head.frame_count.into(), thread, interpreter, native);
    } else {
        begin_search(thread, interpreter);
    }
    search_states(MAX_SEARCH, thread, interpreter);
}

/// As [`search`], for a thread's first stack.
#[inline(never)]
fn search_first(thread: &mut Thread, interpreter: &Interpreter) {
    begin_search(thread, interpreter);
    search_states(MAX_SEARCH, thread, interpreter);
}

#[inline(always)]
fn begin_search(thread: &mut Thread, interpreter: &Interpreter) {
    thread.next_interpreter = word(interpreter.runtime, interpreter.layout.runtime_interpreters);
}

repeat!(
    fn find_evaluator(thread: &mut Thread, interpreter: &Interpreter, native: &record::Stack) = begin_search_if_inside,
    at most unwind::MAX_FRAMES
);

/// Starts a search only if a native frame is in the interpreter, so that threads which never run Python do not pay for
/// one on every call.
#[inline(always)]
fn begin_search_if_inside(index: u32, thread: &mut Thread, interpreter: &Interpreter, native: &record::Stack) -> bool {
    let Some(pc) = native.frames.get(kernel::opaque(index.into()) as usize) else { return false };
    let inside = (interpreter.code[0]..interpreter.code[1]).contains(pc);
    if inside {
        begin_search(thread, interpreter);
    }
    !inside
}

repeat!(fn search_states(thread: &mut Thread, interpreter: &Interpreter) = try_next_state, at most MAX_SEARCH);

#[inline(always)]
fn try_next_state(_round: u32, thread: &mut Thread, interpreter: &Interpreter) -> bool {
    let layout = &interpreter.layout;
    if thread.state != 0 {
        thread.state = word(thread.state, layout.thread_next);
    } else if thread.next_interpreter != 0 {
        thread.state = word(thread.next_interpreter, layout.interpreter_threads);
        thread.next_interpreter = word(thread.next_interpreter, layout.interpreter_next);
    } else {
        return false;
    }
    thread.next_frame = innermost_frame(thread, layout);
    thread.next_frame == 0
}

repeat!(fn walk_python(thread: &mut Thread, interpreter: &Interpreter) = read_frame, at most MAX_FRAMES);

#[inline(always)]
fn read_frame(index: u32, thread: &mut Thread, interpreter: &Interpreter) -> bool {
    let layout = &interpreter.layout;
    let head = &mut thread.stack.head;
    let mut offset = thread.next_frame.wrapping_sub(thread.window_address);
    if offset >= thread.window_bytes {
        // The page below may be missing.
        offset =
            (thread.next_frame % PAGE_BYTES).min(if layout.minor < 11 { 0 } else { 8 * (WINDOW_WORDS as u64 - 1) });
        (thread.window_address, thread.window_bytes) = (thread.next_frame - offset, offset + 1);
        if !kernel::read_user_prefix(&mut thread.window, offset + layout.frame_size(), thread.window_address) {
            head.end = End::Unreadable as u32;
            return false;
        }
    }
    let Some(words) = thread.window[kernel::opaque(offset / 8) as usize % WINDOW_WORDS..].first_chunk() else {
        return false;
    };
    thread.next_frame = field(words, layout.frame_previous);
    if thread.next_frame == 0 {
        head.end = End::Complete as u32;
        if layout.has_base_frame() {
            return false;
        }
    }
    let mut frame = layout.frame(words);
    let copy = field(words, layout.frame_tlbc_index) as u32;
    if layout.code_tlbc != 0 && copy != 0 && frame.code != 0 {
        frame.position = in_first_copy(frame, copy, layout);
    }
    let Some(slot) = thread.stack.frames.get_mut(kernel::opaque(index.into()) as usize) else { return false };
    *slot = frame;
    head.frame_count = index + 1;
    let place = u64::from(frame.position) << 1 | u64::from(frame.entry);
    head.id = mix(head.id, identity(head.header.process, frame.code) ^ place);
    thread.next_frame != 0
}

/// Sends the frames that [`walk`] found, as those of the native stack `head`. Returns false if there was no room.
#[inline(always)]
pub fn send(thread: &mut Thread, head: &record::StackHead) -> bool {
    let Some(interpreter) = INTERPRETERS.get(head.header.process.into()) else { return false };
    (thread.stack.head.id, thread.no_room) = (head.id, 0);
    thread.space = space_key(config!(seed), head.header.process, head.generation);
    let count = thread.stack.head.frame_count;
    send_codes(count, thread, interpreter);
    let length = core::mem::offset_of!(Stack, frames) + size_of_val(&thread.stack.frames[0]) * count as usize;
    thread.no_room == 0 && output::send(&thread.stack, length, QUIETLY)
}

repeat!(fn send_codes(thread: &mut Thread, interpreter: &Interpreter) = send_code, at most MAX_FRAMES);

#[inline(always)]
fn send_code(index: u32, thread: &mut Thread, interpreter: &Interpreter) -> bool {
    let layout = &interpreter.layout;
    let Some(frame) = thread.stack.frames.get(kernel::opaque(index.into()) as usize) else { return false };
    let header = thread.stack.head.header;
    let id = mix(thread.space.rotate_left(1), identity(header.process, frame.code));
    if frame.code == 0 || SENT.get_ptr(id).is_some() {
        return true;
    }
    (thread.code.header, thread.code.address) = (Header { kind: kind::PYTHON_CODE, ..header }, frame.code);
    kernel::read_user_prefix(&mut thread.code.words, layout.code_size.into(), frame.code);
    send_part(thread, layout, Part::Name);
    send_part(thread, layout, Part::File);
    send_part(thread, layout, Part::Lines);
    if thread.no_room != 0 || !output::send(&thread.code, size_of::<Code>(), QUIETLY) {
        thread.no_room = 1;
        return false;
    }
    let _ = SENT.insert(id, 1, BPF_ANY.into());
    true
}

/// Sends as much of a part as can be read.
#[inline(always)]
fn send_part(thread: &mut Thread, layout: &Layout, part: Part) {
    let piece = &mut thread.piece;
    piece.header = Header { kind: kind::PYTHON_PIECE, flags: part as u8, ..thread.stack.head.header };
    (piece.object, piece.offset) = (field(&thread.code.words, layout.part(part)), 0);
    // A read that fails leaves zeros.
    kernel::read_user_into(&mut thread.head, piece.object.wrapping_add(layout.header_extra.into()));
    thread.part_end = layout.contents(part, &thread.head).map_or(0, |contents| contents.end);
    send_pieces(MAX_PIECES, thread);
}

repeat!(fn send_pieces(thread: &mut Thread) = send_piece, at most MAX_PIECES);

#[inline(always)]
fn send_piece(_round: u32, thread: &mut Thread) -> bool {
    let piece = &mut thread.piece;
    let length = thread.part_end.saturating_sub(piece.offset.into()).min(PIECE_BYTES as u64);
    let address = piece.object.wrapping_add(piece.offset.into());
    if length == 0 || !kernel::read_user_prefix(&mut piece.bytes, length, address) {
        return false;
    }
    piece.length = length as u32;
    // Like copies of the stack, these leave half of the buffer to the calls.
    if output::fill() >= config!(copy_fill)
        || !output::send(piece, core::mem::offset_of!(Piece, bytes) + length as usize, QUIETLY)
    {
        thread.no_room = 1;
        return false;
    }
    piece.offset += length as u32;
    true
}
