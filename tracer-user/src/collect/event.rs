//! The typed events that the collector hands to the model. Times are nanoseconds on `CLOCK_MONOTONIC`.

mod memory;
mod pace;
pub(super) mod process;
mod task;

use gputrace_ebpf::control::LostCalls;
use serde::{Deserialize, Serialize};

pub use self::{
    memory::{Home, MemoryAction, MemoryLocation, PoolAction, TensorAction, TensorChange},
    pace::{NcclCall, PageFault},
    process::{Children, LateLibrary, Library, Pids, Process, PyTorch, TensorTracing},
    task::{Flight, Opener, RegionEvent, TaskEvent},
};
pub use crate::deprecated::event::*;
pub use crate::symbols::KernelId;
use crate::{
    probes::api::{Direction, GraphOp, NOT_READY, Row, Space},
    symbols::{Code, Location, LocationId, Stack, StackId},
    target::ProcessId,
};

/// The start of the placeholder name of a kernel whose real name is unknown.
pub const UNNAMED_KERNEL: &str = "[unnamed kernel";

/// A thread id in the initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

#[derive(Debug)]
pub enum Event<'a> {
    Call(Call<'a>),
    /// What a call does to a handle. It comes before the call's own event.
    Handle(HandleCall),
    /// The stack of a call that may hide a wait. The call's own event comes next.
    WaitStack(StackId),
    /// An estimate of the nanoseconds that a thread has spent in stack walks since the last such event.
    Walked(ProcessId, ThreadId, u64),
    PageFault(PageFault<'a>),
    Task(TaskEvent<'a>),
    /// The process's in-flight calls, which replace the earlier list. `None` says that it has exited.
    InFlight(ProcessId, Option<Vec<Flight>>),
    /// Calls that found no room in the buffer since the last such event.
    Lost {
        process: ProcessId,
        row: &'static Row,
        nested: bool,
        calls: LostCalls,
    },
    /// Defines a stack, before any call refers to it.
    Stack(StackId, Stack),
    /// Defines a location before any stack refers to it, and again once its names are known.
    Location(LocationId, Location),
    /// Names a kernel: first with a placeholder, and again if its real name is found.
    Kernel(KernelId, String),
    KernelCode(KernelId, Code),
    /// Where a kernel that had no name was first launched.
    KernelStack(KernelId, StackId),
    /// Lost calls of which nothing is known but the time by which they were made.
    LostUnknown {
        count: u64,
        until_ns: u64,
    },
    ThreadExit(ProcessId, ThreadId),
    /// The process has exited. Its calls have come before, except perhaps those that its other threads were killed in.
    Exit(ProcessId),
    /// Describes a process before any other event of it, and again when the description changes.
    Process(ProcessId, Process),
    Exec(ProcessId),
    Shed(process::Shed),
    Children(Children),
    Note(Note),
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub process: ProcessId,
    pub thread: ThreadId,
    pub row: &'static Row,
    pub start_ns: u64,
    pub outcome: Outcome,
    /// Whether it was made inside another traced call.
    pub nested: bool,
    /// Whether its probe sits on an instruction that the kernel single-steps.
    pub stepped: bool,
    pub stack: Option<StackId>,
    pub action: Action<'a>,
    pub queue: Queue,
}

/// A call that creates, retains or releases a stream, an event, a module or the like. Its row says which.
#[derive(Clone, Copy, Debug)]
pub struct HandleCall {
    pub process: ProcessId,
    pub thread: ThreadId,
    pub row: &'static Row,
    pub start_ns: u64,
    pub outcome: Outcome,
    pub nested: bool,
    pub stack: Option<StackId>,
    pub handle: u64,
    /// For a module or a library, a number that is the same for all that are loaded from one image.
    pub image: Option<u64>,
}

/// What a call hands its work to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    None,
    Stream(u64),
    /// The work becomes a node of this graph.
    Graph(u64),
    /// A stream that could not be read.
    Unread,
}

impl Queue {
    pub fn stream(self) -> Option<u64> {
        if let Self::Stream(stream) = self { Some(stream) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GraphCall {
    pub op: GraphOp,
    /// The event, graph or executable graph that it makes or acts on.
    pub handle: Option<u64>,
    /// The graph that it reads.
    pub source: Option<u64>,
    /// Whether its event is recorded or awaited as a graph node, which ties no stream to a capture.
    pub external: bool,
}

/// A call that adds a node to a graph, or changes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeCall {
    pub op: GraphOp,
    /// The graph that gets the node, or the executable graph in which it changes.
    pub owner: Option<u64>,
    pub node: Option<u64>,
    pub work: NodeWork,
}

/// What a node does after the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeWork {
    Kernel(KernelId, Option<Shape>),
    Copy(Copy),
    /// A memset of this many bytes.
    Memset(Option<u64>),
    /// It runs a copy of another graph, or that graph itself if it was moved into the node.
    Child {
        graph: u64,
        moved: bool,
    },
    /// It is switched on or off, and keeps its parameters.
    Enabled(bool),
    Destroyed,
    /// Nothing that is counted, such as waiting for an event.
    Uncounted,
    Unread,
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

impl Outcome {
    /// Whether this call and the thread's previous one were both polls that found the work unfinished. Such a thread is
    /// only waiting, so the call's probes delay nothing and do not count as overhead.
    ///
    /// `is_polling` is the thread's state. Pass it in with each of the thread's calls, in order.
    #[inline]
    pub(crate) fn repeats_poll(self, is_polling: &mut bool) -> bool {
        std::mem::replace(is_polling, matches!(self, Self::Returned { status: NOT_READY, .. })) && *is_polling
    }
}

/// What a call asks for, which happens only if the call succeeds. A member is `None` if it could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    None,
    Alloc(Alloc),
    Free(BlockId),
    Memory(MemoryAction),
    /// `whole` is false if elements of a batch are missing.
    Copy {
        copies: &'a [Copy],
        whole: bool,
    },
    /// A memset or a host copy: it has a size, and no more.
    Fill {
        bytes: Option<u64>,
    },
    Launch {
        kernel: KernelId,
        shape: Option<Shape>,
    },
    /// A call of the heap allocator. `malloc` and the like have only `allocated`, `free` has only `freed`, and
    /// `realloc` has both. A null pointer is 0. `by` is the caller's address, which tells a `free` from another that it
    /// wraps.
    Heap {
        freed: u64,
        by: u64,
        allocated: Option<u64>,
        bytes: Option<u64>,
    },
    Map(Remap),
    Tensor(TensorAction),
    Nccl(NcclCall),
    Graph(GraphCall),
    Node(&'a NodeCall),
    SetDevice(u32),
    NewContext {
        context: u64,
        device: u32,
        primary: bool,
    },
    /// The context stands for another.
    AliasContext {
        context: u64,
        of: u64,
    },
    DestroyContext(u64),
    SetContext(u64),
    PushContext(u64),
    PopContext,
    /// A reset of the given device, or else of the thread's current one.
    Reset(Option<u32>),
}

/// A change to the address space, in whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remap {
    /// The address and length of what is unmapped.
    pub from: (u64, u64),
    /// The address and length of what is mapped. It replaces whatever was there.
    pub to: (u64, u64),
    pub what: Mapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapped {
    /// Anonymous memory that the program asked for.
    Memory,
    /// Memory that the heap allocator asked for.
    Arena,
    /// Memory that `mremap` moved here from this address.
    Moved(u64),
    /// Anonymous address space that cannot be used as it is.
    Reserved,
    /// A file, or memory that serves a CUDA allocation.
    Other,
}

/// Identifies an allocation. The kinds are kept apart because an opaque handle may equal an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BlockId {
    Address(u64),
    Array(u64),
    /// A handle with a count of references.
    Counted(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alloc {
    pub block: Option<BlockId>,
    pub space: Space,
    pub bytes: Option<u64>,
    /// Whether it comes from a stream-ordered pool.
    pub pooled: bool,
    /// For an array, the size of one element.
    pub element_bytes: Option<u8>,
    pub home: Home,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copy {
    pub ends: Ends,
    /// Bytes, or elements of the array `elements_of`.
    pub units: Option<u64>,
    pub elements_of: Option<u64>,
    /// The source and the destination, where the call gives them as addresses.
    pub pointers: [Option<u64>; 2],
    /// Their devices, where the call names them.
    pub devices: [Option<u32>; 2],
    pub synchronous: bool,
}

/// The direction of a copy as the call states it, or else what is known of the memory at each end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    Stated(Direction),
    Found { from: Place, to: Place },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Device,
    Unified { cpu_can_read: bool },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u64,
}

impl Shape {
    /// Stands for the size of OpenCL's local memory, which a launch does not state.
    pub const UNKNOWN_BYTES: u64 = u64::MAX;
}

/// A sentence for the report, about something that limits what it shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
    /// Whether calls were, or may have been, missed.
    pub missed_calls: bool,
}
