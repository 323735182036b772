//! A row of the API table, compiled for the generic BPF programs. It says which arguments to fetch, and into which
//! slots of the call's record.

use bytemuck::{Pod, Zeroable};

/// The most rows that the API table can have.
pub const MAX_ROWS: u32 = 1024;
/// The number of slots in a call's record. Each holds one value.
pub const SLOTS: usize = 11;
/// The argument words that are in registers, and all that a plan can refer to.
pub const REGISTER_WORDS: usize = if cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64")) { 8 } else { 6 };
pub const WORDS: usize = 16;
/// The most elements of one batched copy that are recorded. The size of a larger batch is reported as unknown.
pub const MAX_BATCH: u32 = 1 << 16;
/// Both `cudaMemcpyDefault` and `CU_MEMORYTYPE_UNIFIED`: the pointer alone says where the memory is.
pub const UNIFIED: u64 = 4;

/// What each slot means. Kinds of call that cannot occur together share numbers.
pub mod slot {
    /// The block, array, kernel or context that the call is about.
    pub const HANDLE: u8 = 0;
    pub const WIDTH: u8 = 1;
    pub const HEIGHT: u8 = 2;
    pub const DEPTH: u8 = 3;

    pub const PITCH: u8 = 4;
    /// An array's `CUarray_format`, or the `x` and `y` of its channel description.
    pub const FORMAT: u8 = 4;
    /// An array's channel count, or the `z` and `w` of its channel description.
    pub const CHANNELS: u8 = 5;
    pub const LEVELS: u8 = 6;
    pub const ARRAY_FLAGS: u8 = 7;
    /// The `f` of a channel description.
    pub const CHANNEL_KIND: u8 = 8;

    pub const DST: u8 = 0;
    pub const SRC: u8 = 4;
    /// The `cudaMemcpyKind` of the whole copy, or the memory type of its destination.
    pub const KIND: u8 = 5;
    pub const SRC_KIND: u8 = 6;
    pub const DST_ARRAY: u8 = 7;
    pub const SRC_ARRAY: u8 = 8;
    /// The number of elements in a batch.
    pub const COUNT: u8 = 9;

    pub const GRID: [u8; 3] = [1, 2, 3];
    pub const BLOCK: [u8; 3] = [4, 5, 6];
    pub const SHARED: u8 = 7;
    /// A kernel node's kernel handle, which counts if its `HANDLE` is null.
    pub const NODE_KERNEL: u8 = 8;
    /// The stream that is given the work, or the graph.
    pub const STREAM: u8 = 10;
    /// The graph that a graph call reads.
    pub const SOURCE_GRAPH: u8 = 1;
    pub const EVENT_FLAGS: u8 = 1;

    /// The module in which a kernel is looked up.
    pub const MODULE: u8 = 2;
    /// The address of a module's image, and words of its header.
    pub const IMAGE: u8 = 2;
    pub const IMAGE_HEAD: [u8; 4] = [3, 4, 5, 6];

    /// A kernel's name, or the host stub or other handle that stands for it.
    pub const NAMED_BY: u8 = 1;
    pub const DEVICE: u8 = 1;

    /// The block or mapping that a host call gives up, and for a mapping its length.
    pub const OLD: u8 = 4;
    pub const OLD_BYTES: u8 = 5;
    pub const MAP_FLAGS: u8 = 6;
    pub const PROTECTION: u8 = 7;

    /// Where a function that returns a handle stores its error code.
    pub const STATUS_AT: u8 = 9;
}

/// The reports of PyTorch's caching allocator: their slots, and what the programs must know of their arguments.
pub mod tensor {
    pub const ADDRESS: u8 = 0;
    /// Negative for a free.
    pub const BYTES: u8 = 1;
    pub const ALLOCATED: u8 = 2;
    pub const RESERVED: u8 = 3;
    /// A `c10::Device`, which is a byte for its type and then one for its index.
    pub const DEVICE: u8 = 4;

    /// The arguments that hold the size and the device in the report of a block.
    pub const SIZE_WORD: u8 = 1;
    pub const DEVICE_WORD: u8 = 4;
    /// `c10::DeviceType::CUDA`.
    pub const CUDA: u8 = 1;
}

/// Where one value comes from.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Fetch {
    pub slot: u8,
    /// The first [`REGISTER_WORDS`] are the argument registers; the others count eight-byte words on the stack.
    pub word: u8,
    pub mode: u8,
    /// Bits to drop at the low end, then at the high end: a `dim3` packs two values into one register.
    pub shift: u8,
    pub trim: u8,
    /// Distance between the elements of a batch.
    pub stride: u8,
    /// Added to the argument before it is dereferenced.
    pub offset: u16,
}

impl Fetch {
    /// The argument itself.
    pub const VALUE: u8 = 0;
    /// What it points to on entry.
    pub const FIELD: u8 = 1;
    /// What it points to after a successful return.
    pub const OUT: u8 = 2;
    /// One value per element of the array it points to.
    pub const EACH: u8 = 3;
    /// Not an argument, but what the call returns.
    pub const RESULT: u8 = 4;

    /// Extracts the value from a word in which it begins at bit `shift`.
    #[inline(always)]
    pub const fn bits(&self, word: u64, shift: u8) -> u64 {
        word >> (shift % 64) << (self.trim % 64) >> (self.trim % 64)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Plan {
    pub fetches: [Fetch; SLOTS],
    pub fetch_count: u8,
    /// The number of slots up to the last one used. Only these are sent.
    pub slot_count: u8,
    /// Bytes per unit of width, if the call's size is that times width, height and depth; otherwise 0.
    pub unit_bytes: u8,
    pub flags: u8,
    /// A bit per slot that is fetched.
    pub slots: u16,
    /// A bit per slot that holds only a pointer until the call returns.
    pub deferred: u16,
    /// A call is nested if it is made inside another that shares a bit of this with it.
    pub family: u8,
    /// The bits that it adds to those of the open calls: its family's, and perhaps `ALLOCATING`.
    pub opens: u8,
    pub returns: u8,
    /// How many words must be read from the caller's stack pointer on to reach the last argument.
    pub stack_words: u8,
    /// A bit per slot that comes from the stack, and a bit per slot that is a [`Fetch::FIELD`].
    pub stacked: u16,
    pub fields: u16,
    /// If the fields are several members of one struct, the bytes that cover them all, and the slot of one. Otherwise
    /// both are 0.
    pub struct_bytes: u8,
    pub first_field: u8,
}

/// A family is a group of functions. A call is nested only inside a call of its own family, so a `malloc` inside
/// `cudaMalloc` is an outermost heap call.
pub mod family {
    pub const CUDA: u8 = 1;
    pub const HEAP: u8 = 2;
    pub const COPY: u8 = 4;
    /// The family of mappings: one that is made to serve an allocation is nested in it.
    pub const ALLOCATING: u8 = 8;
    /// `operator new` is not in the heap's family, since a `malloc` inside it may be for its result, or for an
    /// exception.
    pub const NEW: u8 = 16;
    /// PyTorch's report of a block, which is never nested.
    pub const TENSOR: u8 = 32;
    /// NCCL has a family of its own, so that the CUDA calls which it makes stay outermost ones.
    pub const NCCL: u8 = 64;
    /// An NVTX function may pass its call on to a tool's, and calls itself again after its first use.
    pub const NVTX: u8 = 128;
}

/// How a function reports failure.
pub mod returns {
    /// It returns a nonzero `int`.
    pub const STATUS: u8 = 0;
    /// It returns a null pointer, though it was asked for some bytes.
    pub const POINTER: u8 = 1;
    pub const NOTHING: u8 = 2;
    /// It returns a null handle, and stores a code through `STATUS_AT`. If there is none to read, the status is
    /// [`NO_CODE`].
    pub const HANDLE: u8 = 3;

    /// OpenCL's own codes are negative.
    pub const NO_CODE: i32 = 1;
}

impl Plan {
    /// `DST` and `SRC` may be unified addresses: note whether the CPU can read them.
    pub const UNIFIED: u8 = 1;
    /// `NAMED_BY` points to a string that may not outlive the call.
    pub const NAME: u8 = 2;
    pub const BATCH: u8 = 4;
    /// It is a `realloc`. While it is open, a block's contents may be at an address that no record has given yet.
    pub const MOVES: u8 = 8;
    /// A nested call's arguments are not fetched: they repeat those of the call around it.
    pub const OUTER_ONLY: u8 = 128;
}

/// The arguments of the functions through which the heap helper of `--preload` calls on the BPF programs.
pub mod helper {
    /// The slots of the key that the helper has for a stack, of its id for the thread, and of its count of unloads.
    pub const KEY: u8 = 0;
    pub const THREAD: u8 = 1;
    pub const UNLOADS: u8 = 2;
    /// The words that have the registers of the frame that called the allocator.
    pub const SP_WORD: u8 = 3;
    pub const BP_WORD: u8 = 4;
    /// The word that has the value for [`Gate::heap_flag`](crate::control::Gate::heap_flag).
    pub const FLAG_WORD: u8 = 5;
    /// On arm64, the word that has the return address of the frame that called the allocator.
    pub const PC_WORD: u8 = 6;
}
