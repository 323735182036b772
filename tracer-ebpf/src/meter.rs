//! The counters from which `--max-overhead` estimates what tracing costs each thread.

use bytemuck::{Pod, Zeroable};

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
