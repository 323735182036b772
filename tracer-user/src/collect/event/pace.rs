//! The events of collectives and of page faults.

use crate::{symbols::StackId, target::ProcessId};

/// The arguments of a call of NCCL's. A member is `None` if the function has no such argument, or it could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NcclCall {
    /// The address of the communicator, or 0.
    pub communicator: u64,
    pub count: u64,
    pub datatype: Option<u32>,
    pub reduction: Option<u32>,
    pub root: Option<u32>,
}

/// A sampled page fault in user code.
#[derive(Clone, Copy, Debug)]
pub struct PageFault<'a> {
    pub process: ProcessId,
    /// The thread's id in the tracer's PID namespace.
    pub thread: u32,
    pub address: u64,
    pub instruction: u64,
    /// The flags of the [record](gputrace_ebpf::pace::Fault).
    pub flags: u8,
    /// The faults that it stands for.
    pub weight: u64,
    pub stack: Option<StackId>,
    /// What was mapped at the address a moment later, if anything still was.
    pub mapping: Option<&'a str>,
}
