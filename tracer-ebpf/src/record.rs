//! The records in the ring buffer. Each starts with a [`Header`]; those that end in an array are cut to its used part.

use bytemuck::{Pod, Zeroable};

use crate::{
    control::Cookie,
    plan::SLOTS,
    unwind::{MAX_FRAMES, Registers},
};

/// Stack memory is copied in aligned pieces of this size, so that no read crosses into a page that may be missing.
pub const CHUNK_BYTES: usize = 512;
/// The most stack that is copied for one call.
pub const MAX_COPY_BYTES: usize = 512 << 10;
/// Longer kernel names are read from user space.
pub const NAME_BYTES: usize = 4096;
/// Longer library paths are found in `/proc` only.
pub const PATH_BYTES: usize = 480;

/// Reads a record from its bytes. What was cut from its end comes back as zeros.
#[inline]
pub fn read<T: Pod>(bytes: &[u8]) -> T {
    let mut record = T::zeroed();
    let length = bytes.len().min(size_of::<T>());
    bytemuck::bytes_of_mut(&mut record)[..length].copy_from_slice(&bytes[..length]);
    record
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub kind: u8,
    pub flags: u8,
    pub process: u16,
    /// The thread's id in the initial PID namespace.
    pub thread: u32,
}

pub mod kind {
    pub const CALL: u8 = 1;
    /// One element of a batched copy, as a [`Call`](super::Call) sent before the call's own.
    pub const BATCH_ITEM: u8 = 2;
    /// Two [`OpenCall`](super::OpenCall)s: a call, and the last that was made inside it, which has no slots.
    pub const CALL_PAIR: u8 = 12;
    pub const STACK: u8 = 3;
    pub const STACK_CHUNK: u8 = 4;
    pub const NAME: u8 = 5;
    pub const LIBRARY: u8 = 6;
    /// A [`Notice`](super::Notice). It ends a run of `LIBRARY` records.
    pub const LOADER_DONE: u8 = 7;
    /// This and the next two are a [`Kin`](super::Kin).
    pub const EXEC: u8 = 8;
    pub const FORK: u8 = 9;
    pub const EXIT: u8 = 28;
    /// A [`Notice`](super::Notice), without its generation.
    pub const THREAD_EXIT: u8 = 10;
    /// The main thread has ended by itself, and others go on.
    pub const MAIN_THREAD_EXIT: u8 = 11;

    /// This and the next three are in [`regions`](crate::regions).
    pub const THREAD_NAME: u8 = 20;
    pub const LABEL: u8 = 21;
    pub const EDGE: u8 = 22;
    pub const WAIT: u8 = 23;

    /// This and the next two are in [`python`](crate::python).
    pub const PYTHON_PIECE: u8 = 32;
    pub const PYTHON_CODE: u8 = 33;
    pub const PYTHON_STACK: u8 = 34;

    /// This and the next two are in [`pace`](crate::pace).
    pub const GAP: u8 = 40;
    pub const WAKE: u8 = 41;
    pub const FAULT: u8 = 42;
    /// A [`Walk`](crate::meter::Walk).
    pub const WALK: u8 = 43;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub header: Header,
    pub row: u16,
    /// A bit per slot whose value is known.
    pub present: u16,
    pub status: i32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The id of an earlier [`Stack`] record, or 0.
    pub stack: u64,
    /// The return address, or 0 if it was not asked for. A heap free has its own address here.
    pub caller: u64,
    pub slots: [u64; SLOTS],
}

impl Call {
    /// `status` and `end_ns` are valid.
    pub const RETURNED: u8 = 1;
    pub const NESTED: u8 = 2;
    pub const STEPPED: u8 = 4;
    pub const DST_READABLE: u8 = 8;
    pub const SRC_READABLE: u8 = 16;
    /// A stack was wanted, and its record found no room.
    pub const STACK_LOST: u8 = 32;
    /// The return was probed but never came: the thread jumped out of the call, or ended in it.
    pub const ABANDONED: u8 = 128;

    /// On an `mmap`, `munmap` or `mremap`, this says that it was made inside a heap call.
    pub const IN_HEAP: u8 = 8;
    /// This marks the first item of a batch. Any items before it belong to a call that was lost.
    pub const FIRST_ITEM: u8 = 1;

    pub const FIXED_BYTES: usize = core::mem::offset_of!(Call, slots);

    #[inline(always)]
    pub const fn has(&self, flag: u8) -> bool {
        self.header.flags & flag != 0
    }

    #[inline(always)]
    pub const fn value(&self, slot: u8) -> Option<u64> {
        if self.present & (1 << slot) != 0 { Some(self.slots[slot as usize]) } else { None }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct OpenCall {
    pub record: Call,
    pub cookie: Cookie,
    /// The stack pointer on entry, which is the address of the return address.
    pub sp: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackHead {
    pub header: Header,
    pub id: u64,
    /// Counts the unloads and execs of the process: addresses mean the same within one generation.
    pub generation: u32,
    /// An [`End`](crate::unwind::End).
    pub end: u16,
    pub frame_count: u16,
    /// The registers of the last frame.
    pub resume: Registers,
}

impl StackHead {
    /// The chunks that this thread sent since its last stack continue this one from `resume`.
    pub const COPIED: u8 = 1;
    /// It is the stack of a call to the heap's allocator.
    pub const HEAP: u8 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stack {
    pub head: StackHead,
    /// Innermost first.
    pub frames: [u64; MAX_FRAMES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackChunk {
    pub header: Header,
    pub address: u64,
    pub words: [u64; CHUNK_BYTES / 8],
}

impl StackChunk {
    /// The chunk that starts a copy. Any before it belong to a stack whose record was lost.
    pub const FIRST: u8 = 1;
    /// On arm64, a chunk that follows the first and holds no stack. For each open call, outermost first, `words` has the
    /// stack pointer at entry and the real return address. `address` is the number of those pairs.
    pub const RETURNS: u8 = 2;
}

/// The name passed to the call that this thread records next.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Name {
    pub header: Header,
    /// Including the terminator; 0 or less if the string could not be read.
    pub length: i64,
    pub text: [u8; NAME_BYTES],
}

/// An entry of the dynamic loader's list that has not been sent in this generation.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Library {
    pub header: Header,
    /// What was added to the file's addresses.
    pub bias: u64,
    /// Where its dynamic section is.
    pub dynamic: u64,
    pub path: [u8; PATH_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Notice {
    pub header: Header,
    pub time_ns: u64,
    pub generation: u32,
    pub padding: u32,
}

impl Notice {
    /// On `LOADER_DONE`, this says that no entry of the loader's list was left out for lack of room.
    pub const WHOLE_LIST: u8 = 1;
}

/// A fork, an exec or an exit. For a fork, the header names the parent. PIDs are those of the tracer's namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Kin {
    pub header: Header,
    pub time_ns: u64,
    pub generation: u32,
    pub pid: u32,
    /// For an exit, this is the status that `wait` would give.
    pub parent: u32,
    pub padding: u32,
    /// For an exec, the path of the program, or of a script's interpreter.
    pub path: [u8; 256],
}

impl Kin {
    /// On a fork, this says that the child shares its parent's address space, as after `vfork`.
    pub const SHARES_MEMORY: u8 = 1;
    /// On an exec, this says that a thread other than the main one called it.
    pub const NEW_LEADER: u8 = 1;
    /// On an exit, this and the next say whether a child hit a breakpoint that it had inherited.
    pub const TRAPPED: u8 = 1;
    pub const NEVER_TRAPPED: u8 = 2;

    pub const fn trapped(flags: u8) -> Option<bool> {
        if flags == 0 { None } else { Some(flags == Self::TRAPPED) }
    }
}
