//! What happened, typed. Times are nanoseconds on `CLOCK_MONOTONIC`.

use gputrace_ebpf::control::LostCalls;
use serde::{Deserialize, Serialize};

use crate::{
    probes::api::{Direction, Row, Space},
    symbols::{Location, LocationId, Stack, StackId},
    target::ProcessId,
};

/// A thread id in the initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KernelId(pub u32);

#[derive(Debug)]
pub enum Event<'a> {
    Call(Call<'a>),
    /// Calls that found no room in the buffer since the last such event.
    Lost {
        process: ProcessId,
        row: &'static Row,
        nested: bool,
        calls: LostCalls,
    },
    /// Comes before any call that refers to it.
    Stack(StackId, Stack),
    /// Comes before any stack that refers to it, and again once its names are known.
    Location(LocationId, Location),
    /// Likewise: first under a stand-in name, and again if its real one is found.
    Kernel(KernelId, String),
    ThreadExit(ProcessId, ThreadId),
    Exec(ProcessId),
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub process: ProcessId,
    pub thread: ThreadId,
    pub row: &'static Row,
    pub start_ns: u64,
    pub outcome: Outcome,
    /// Made inside another traced call.
    pub nested: bool,
    /// Its probe sits on an instruction that the kernel single-steps.
    pub stepped: bool,
    pub stack: Option<StackId>,
    pub action: Action<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned {
        end_ns: u64,
        status: i32,
    },
    /// There is no return probe.
    Unobserved,
    /// The thread jumped out of the call, or ended in it.
    Abandoned,
}

/// What a call asks for. It happens only if the call succeeds. `None` is what could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    None,
    Alloc(Alloc),
    Free(BlockId),
    /// `whole` is false if elements of a batch are missing.
    Copy {
        copies: &'a [Copy],
        whole: bool,
    },
    Fill {
        bytes: Option<u64>,
    },
    Launch {
        kernel: KernelId,
        shape: Option<Shape>,
    },
    SetDevice(u32),
    NewContext {
        context: u64,
        device: u32,
        primary: bool,
    },
    DestroyContext(u64),
    SetContext(u64),
    PushContext(u64),
    PopContext,
    /// Of the given device, or else the thread's.
    Reset(Option<u32>),
}

/// Array handles are opaque, so one may equal an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BlockId {
    Address(u64),
    Array(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alloc {
    pub block: Option<BlockId>,
    pub space: Space,
    pub bytes: Option<u64>,
    /// From a stream-ordered pool.
    pub pooled: bool,
    /// For an array, the size of one element.
    pub element_bytes: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copy {
    pub ends: Ends,
    /// Bytes, or elements of the array `elements_of`.
    pub units: Option<u64>,
    pub elements_of: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Stated(Direction),
    Found { from: Place, to: Place },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Device,
    Unified { address: u64, cpu_can_read: bool },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u64,
}
