//! The counters and timings from which gputrace estimates what tracing costs each thread.

use bytemuck::{Pod, Zeroable};

use crate::record::Header;

/// The bit of the `SHED` map that switches stacks off. The lower bits switch off families of calls.
pub const STACKS: u64 = 1 << 8;

/// Running totals of one thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Spent {
    /// Traps of ordinary probes.
    pub entries: u64,
    /// How many of those traps were on an instruction that the kernel single-steps.
    pub steps: u64,
    /// Traps of return probes.
    pub returns: u64,
    pub walk_ns: u64,
}

/// One in this many of a thread's stack walks is timed.
pub const WALKS_PER_TIMING: u64 = 7;

/// How long one stack walk took.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Walk {
    pub header: Header,
    pub ns: u64,
}
