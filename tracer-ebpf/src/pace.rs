//! The records for gaps between CUDA calls, for wake-ups, and for page faults.

use bytemuck::{Pod, Zeroable};

use crate::record::Header;

/// A shorter time between two calls is no gap. CPython makes a thread wait 5 ms for the GIL, which must count.
pub const LEAST_GAP_NS: u64 = 3_000_000;
/// One page fault in this many is sampled, on average.
pub const FAULTS_PER_SAMPLE: u32 = 16;

/// A thread that feeds the GPU is entering a call, and made none since `start_ns`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Gap {
    pub header: Header,
    pub start_ns: u64,
    pub end_ns: u64,
    /// When any thread that feeds the GPU for this process last returned from a call.
    pub fed_ns: u64,
    /// The thread's id in the tracer's PID namespace.
    pub visible_id: u32,
    pub padding: u32,
}

impl Gap {
    /// It is the thread's first call that feeds the GPU, so the gap is that of its process.
    pub const FIRST_CALL: u8 = 1;
    /// There is no gap. The thread feeds the GPU for the first time.
    pub const NEW_FEEDER: u8 = 2;
}

/// A thread of a traced process wakes another. The ids are those of the tracer's PID namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wake {
    pub header: Header,
    pub time_ns: u64,
    /// The address of the futex, or 0 if it wrote to a descriptor.
    pub futex: u64,
    pub waker: u32,
    pub woken: u32,
}

/// A sampled page fault in user code.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Fault {
    pub header: Header,
    pub address: u64,
    pub instruction: u64,
    /// The id of an earlier stack record, or 0.
    pub stack: u64,
    /// The faults that it stands for: itself, and the thread's others since its last sample.
    pub weight: u32,
    pub visible_id: u32,
}

impl Fault {
    pub const WRITE: u8 = 1;
    pub const EXECUTE: u8 = 2;
    /// The page was there, and did not allow the access.
    pub const PRESENT: u8 = 4;
}
