//! What happened, typed. Times are nanoseconds on `CLOCK_MONOTONIC`.

use gputrace_ebpf::control::LostCalls;
use serde::{Deserialize, Serialize};

pub use super::memory::{Home, Location as MemoryLocation, MemoryAction, PoolAction};
pub use super::nodes::{NodeCall, NodeWork};
pub use super::task_event::{Flight, Opener, RegionEvent, TaskEvent};
pub use super::tensors::{PyTorch, TensorAction, TensorChange, TensorTracing};
pub use crate::deprecated::event::*;
pub use crate::symbols::KernelId;
use crate::{
    probes::api::{Direction, GraphOp, Layer, NOT_READY, Row, Space},
    symbols::{Code, Location, LocationId, Stack, StackId},
    target::{Pid, ProcessId},
};

/// How the stand-in name of a kernel begins.
pub const UNNAMED_KERNEL: &str = "[unnamed kernel";

/// A thread id in the initial PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

#[derive(Debug)]
pub enum Event<'a> {
    Call(Call<'a>),
    /// Comes before the call's own event.
    Handle(HandleCall),
    Task(TaskEvent<'a>),
    /// Replaces the earlier list. `None` says that the process has exited.
    InFlight(ProcessId, Option<Vec<Flight>>),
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
    KernelCode(KernelId, Code),
    /// Where a kernel that had no name was first launched.
    KernelStack(KernelId, StackId),
    /// Lost calls of which nothing is known but the time by which they were made.
    LostUnknown {
        count: u64,
        until_ns: u64,
    },
    ThreadExit(ProcessId, ThreadId),
    /// Comes after the process's calls, but perhaps for those that its other threads were killed in.
    Exit(ProcessId),
    /// Comes before any other event of the process, and again when its description changes.
    Process(ProcessId, Process),
    Exec(ProcessId),
    Shed(super::Shed),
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
    /// Made inside another traced call.
    pub nested: bool,
    /// Its probe sits on an instruction that the kernel single-steps.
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
    /// Of a module or a library: the same number for those that are loaded from one image.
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
    /// Its event is recorded or awaited as a node, and ties no stream to a capture.
    pub external: bool,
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
    /// Whether it is that of a poll which found the work unfinished.
    #[inline]
    pub(crate) fn is_not_ready(self) -> bool {
        matches!(self, Self::Returned { status: NOT_READY, .. })
    }
}

/// What a call asks for. It happens only if the call succeeds. `None` is what could not be read.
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
    /// `malloc` and its kin have only `allocated`, `free` only `freed`, and `realloc` both. Null is 0. `by` tells one
    /// `free` from another that it wraps.
    Heap {
        freed: u64,
        by: u64,
        allocated: Option<u64>,
        bytes: Option<u64>,
    },
    Map(Remap),
    Tensor(TensorAction),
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
    /// Of the given device, or else the thread's.
    Reset(Option<u32>),
}

/// A change to the address space, in whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remap {
    /// The address and length of what is unmapped.
    pub from: (u64, u64),
    /// Of what is mapped. It replaces whatever was there.
    pub to: (u64, u64),
    pub what: Mapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapped {
    /// Anonymous memory that the program asked for.
    Memory,
    /// Memory that the heap allocator asked for.
    Arena,
    /// The same as what lay at this address.
    Moved(u64),
    /// Anonymous address space that cannot be used as it is.
    Reserved,
    /// A file, or memory that serves a CUDA allocation.
    Other,
}

/// Array handles are opaque, so one may equal an address.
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
    /// From a stream-ordered pool.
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
    /// Stands for OpenCL's local memory, which is set apart from the launch.
    pub const UNKNOWN_BYTES: u64 = u64::MAX;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    /// The PID that it knows itself by, if it is in a container and gputrace outside.
    #[serde(default)]
    pub namespace_pid: Option<Pid>,
    /// Its PID on the host, if gputrace is in a container.
    #[serde(default)]
    pub host_pid: Option<Pid>,
    /// If it is traced as a child.
    #[serde(default)]
    pub parent: Option<Pid>,
    #[serde(default)]
    pub rank: Option<u32>,
    /// `CUDA_VISIBLE_DEVICES` as it was started with it.
    #[serde(default)]
    pub visible_devices: Option<String>,
    #[serde(default)]
    pub hostname: Option<String>,
    /// From its fork until its probes were live, if it was forked during the run.
    #[serde(default)]
    pub gap_ns: Option<u64>,
    #[serde(default)]
    pub late_libraries: Vec<LateLibrary>,
    /// In a merged or filtered recording: when its own capture ended, which is the moment that its ledgers are of.
    #[serde(skip)]
    pub seen_until_ns: Option<u64>,
    pub command: String,
    /// It was probed before any of its code ran.
    pub held: bool,
    /// Its CUDA calls were seen from the first, so it has no CUDA blocks that gputrace does not know.
    pub from_start: bool,
    /// It has no return probes, so latency, errors and memory are unknown.
    pub entry_only: bool,
    /// The files with CUDA functions that it has mapped.
    pub libraries: Vec<Library>,
    /// With `--host`, the files whose heap functions have probes.
    pub allocators: Vec<String>,
    /// If it has mapped PyTorch's CUDA allocator.
    #[serde(default)]
    pub pytorch: Option<PyTorch>,
    /// It is a fork of a process that had used CUDA, and so has no probes. It is only sampled.
    #[serde(default)]
    pub worker: bool,
    /// The workers that had this row before it. Their samples are among its own.
    #[serde(default)]
    pub earlier_workers: u64,
    /// It has mapped a file with CUDA functions that was left without probes, since its code may be copied.
    #[serde(default)]
    pub has_unprobed_cuda: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    pub layer: Layer,
    pub probes: u32,
    /// Of those, the ones on an instruction that the kernel single-steps.
    pub stepped: u32,
}

/// A file that was loaded before it had probes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateLibrary {
    pub path: String,
    /// `None` if it never got any.
    pub blind_ns: Option<u64>,
}

/// The descendants of the chosen processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Children {
    pub count: u64,
    /// Those that lived long enough to be given probes.
    pub probed: u64,
    /// From a fork until the child's probes were live.
    pub longest_gap_ns: Option<u64>,
    /// Those that could have made a call before they had probes.
    pub doubtful: Pids,
    /// With `--no-children`.
    pub untraced: Pids,
    /// The forks that could not use CUDA, and so needed no probes.
    #[serde(default)]
    pub workers: u64,
}

/// Any number of processes, of which the first few are named.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pids {
    pub count: u64,
    pub first: Vec<Pid>,
}

impl Pids {
    pub const NAMED: usize = 8;

    pub fn add(&mut self, pid: Pid) {
        self.count = self.count.saturating_add(1);
        self.first.extend((self.first.len() < Self::NAMED).then_some(pid));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
    /// Calls were, or may have been, missed.
    pub missed_calls: bool,
}
