//! What a traced function does, in the terms that the decoder and the model work with.

use serde::{Deserialize, Serialize};

use super::{Direction, Space};

/// How a copy function says where its two ends are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Fixed(Direction),
    /// A `cudaMemcpyKind` gives the direction, or else the pointers do. An end with no pointer is on the device.
    CopyKind,
    /// Each end has a `CUmemorytype`.
    MemoryTypes,
    /// Each end has an operand type, in the slot of its array: 1 for a pointer, 2 for an array.
    Operands,
}

/// What a function returns about a library, a module or a kernel that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The handles of its kernels, without their names.
    Kernels,
    /// The module of a library.
    Module,
    /// The name of a kernel.
    Name,
}

/// What a function does, as far as the model cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is only counted and timed.
    Plain,
    /// Asks whether queued work has finished, and returns at once.
    Poll,
    /// Creates, retains or releases a handle, and does nothing else.
    Handle(HandleKind, HandleOp),
    Alloc(Space),
    /// Allocates device memory from a stream-ordered pool, which outlives a device reset.
    AllocPooled,
    /// Allocates memory behind a reference-counted handle, as `cuMemCreate` and `clCreateBuffer` do.
    AllocCounted,
    Memory(MemoryKind),
    OpenClKernel(KernelKind),
    AllocArray,
    Free,
    FreeArray,
    Copy(Route),
    /// A memset, with the bytes per unit of its width.
    Fill(u8),
    Launch,
    Graph(GraphOp),
    /// Adds one node to a graph, or changes one.
    Node(GraphOp, NodeParams),
    /// Loads a module or library of kernels, from memory or from a file.
    LoadImage,
    /// Returns the handle of a kernel, given its name.
    LookUp,
    /// Returns the handle of a kernel, given its host stub or another handle.
    Alias,
    Find(Found),
    /// Ties a host stub to a name that stays in the program's file. It returns nothing.
    Register,
    SetDevice,
    RetainPrimaryContext,
    CreateContext,
    /// Returns a context that stands for a green context.
    ConvertContext,
    DestroyContext,
    SetContext,
    PushContext,
    PopContext,
    /// Destroys the primary context of the given device, or of the thread's.
    Reset,
    /// `malloc` or a similar function. If it reads the `OLD` slot, it is a `realloc`.
    HeapAlloc,
    HeapFree,
    /// A function through which the helper of `--preload` calls on the BPF programs.
    HeapHelper,
    /// An allocator's own `operator new`. It may throw.
    New,
    HostCopy,
    /// A system call that changes mappings. Its row belongs to no symbol.
    Map,
    /// An NVTX function. Reports do not list its calls.
    Region(RegionOp),
    /// PyTorch's caching allocator has handed out a block, or taken one back.
    Tensor,
    /// PyTorch's caching allocator is about to raise `OutOfMemoryError`.
    TensorFailure,
    Nccl(NcclOp),
}

/// What a function of NCCL does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NcclOp {
    /// One of the five collectives that NCCL itself counts. Every rank makes these in the same order.
    Collective,
    /// A send, a receive, or a collective that NCCL makes of those.
    Exchange,
    Create,
    Destroy,
    GroupStart,
    GroupEnd,
}

/// What a function hands its work to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Stream,
    /// The work becomes a node.
    Graph,
    /// A stream, in an argument that CUDA 12 and 13 put in different places.
    UnreadStream,
}

/// What a function does to memory that it neither allocates nor frees outright.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Takes a reference to a handle, or to the one that is mapped at an address.
    Retain,
    Release,
    /// Returns a handle with no memory of its own: to a part of another, or to nothing.
    View,
    ImportHandle,
    ImportAddress,
    Export,
    Map,
    Unmap,
    Reserve,
    Unreserve,
    CreatePool,
    DestroyPool,
    FindDefaultPool,
    FindCurrentPool,
    SetCurrentPool,
    SetPoolAttribute,
    ReleasePrimaryContext,
    /// Queues the frees of an array of addresses.
    FreeEach,
}

impl MemoryKind {
    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::Unmap | Self::FreeEach | Self::ReleasePrimaryContext)
    }
}

/// What a function does to stream captures and graphs. One that adds a memory node has the kind of an allocation or a
/// free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphOp {
    BeginCapture,
    /// Captures over the nodes that a graph has.
    Recapture,
    EndCapture,
    RecordEvent,
    WaitEvent,
    Create,
    /// Adds a node whose parameters are read.
    AddNode,
    /// Adds the nodes of one graph to another.
    AddChild,
    /// Adds a node whose work is not read.
    AddUnread,
    /// Changes or removes a node. The call does not say of which graph.
    ChangeNode,
    Destroy,
    Instantiate,
    /// Replaces the work of an executable graph.
    Update,
    ChangeExecutable,
    DestroyExecutable,
    Launch,
}

/// The parameters that a function gives a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeParams {
    Kernel,
    Copy(Route),
    Memset,
    Child,
    /// A `CUgraphNodeParams`, which can hold those of any type of node.
    Any,
    /// Whether the node is switched on.
    Enabled,
    /// There are none, since the node is destroyed.
    Destroyed,
}

/// The kind of object behind a handle. Handles of memory are tracked as blocks, and are not among these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandleKind {
    Stream,
    /// A CUDA event or an OpenCL event.
    Event,
    Module,
    Library,
    Graph,
    GraphExec,
    /// This and the next two are OpenCL's.
    Queue,
    Program,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleOp {
    Create,
    Retain,
    /// Drops a reference. A CUDA handle has only one, so this destroys it.
    Release,
    /// Begins a capture into a graph that exists. The end of the capture returns that graph, and creates none.
    CaptureInto,
}

/// What a function does to a `cl_kernel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelKind {
    Create,
    Clone,
    /// Asks for one of its properties, which may be its name.
    Describe,
    Retain,
    Release,
}

/// What an NVTX function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionOp {
    Push,
    Pop,
    Start,
    End,
    Mark,
    CreateDomain,
    RegisterString,
    /// A function that `--region` names. Its row belongs to no symbol.
    Function,
}
