//! The API table: every traced function, what it does, and where its arguments are.

mod arguments;
mod errors;
mod graphs;
mod handles;
mod host;
pub mod layouts;
mod memory;
mod nvtx;
mod opencl;
mod plan;
pub(crate) mod pytorch;
pub mod slots;
mod table;

use std::sync::LazyLock;

use gputrace_ebpf::plan::{Fetch, Plan, family, slot};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::{arguments::Argument, errors::error_name};
pub(crate) use self::{
    errors::{DEINITIALIZED, NOT_READY, is_answer},
    handles::HandleUse,
};
pub use self::{
    graphs::{GraphOp, NodeParams},
    handles::{HandleKind, HandleOp},
    memory::MemoryKind,
    nvtx::{NVTX_PREFIX, REGION_FUNCTION, RegionOp},
    opencl::{KernelKind, LOADER as OPENCL_LOADER},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Runtime,
    Driver,
    /// The C library and allocators.
    Host,
    #[serde(rename = "opencl")]
    OpenCl,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime",
            Self::Driver => "driver",
            Self::Host => "host",
            Self::OpenCl => "opencl",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Device,
    Managed,
    Pinned,
    Heap,
    /// Anonymous mappings.
    Mapped,
    /// Blocks of PyTorch's caching allocator. They lie inside device memory, and must never be added to it.
    Tensor,
}

impl Space {
    /// The spaces of CUDA and of the host, which leaves out [`Self::Tensor`].
    pub const ALL: [Self; 5] = [Self::Device, Self::Managed, Self::Pinned, Self::Heap, Self::Mapped];
    /// In the order of their numbers.
    pub(crate) const WITH_TENSORS: [Self; 6] =
        [Self::Device, Self::Managed, Self::Pinned, Self::Heap, Self::Mapped, Self::Tensor];

    /// Whether it is traced with `--host` only.
    pub fn is_host(self) -> bool {
        matches!(self, Self::Heap | Self::Mapped)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Managed => "managed",
            Self::Pinned => "pinned",
            Self::Heap => "heap",
            Self::Mapped => "mapped",
            Self::Tensor => "tensor",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    HtoD,
    DtoH,
    DtoD,
    HtoH,
    PtoP,
    #[serde(rename = "unknown")]
    Unknown,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::HtoD => "HtoD",
            Self::DtoH => "DtoH",
            Self::DtoD => "DtoD",
            Self::HtoH => "HtoH",
            Self::PtoP => "PtoP",
            Self::Unknown => "unknown",
        }
    }
}

/// How a copy function says where its two ends are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Fixed(Direction),
    /// By a `cudaMemcpyKind`, or by the pointers if the row has none. An end with no pointer is on the device.
    CopyKind,
    /// By a `CUmemorytype` for each end.
    MemoryTypes,
    /// By an operand type for each end, in the slots of the arrays: 1 for a pointer, 2 for an array.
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
    /// Counted and timed only.
    Plain,
    /// Asks whether queued work has finished, and returns at once.
    Poll,
    /// Creates, retains or releases a handle, and does nothing else.
    Handle(HandleKind, HandleOp),
    Alloc(Space),
    /// Device memory from a stream-ordered pool, which outlives a reset.
    AllocPooled,
    /// Memory behind a handle, which lives while anything refers to it.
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
    /// `malloc` and its kin. With an `OLD` slot, it is `realloc`.
    HeapAlloc,
    HeapFree,
    /// An allocator's own `operator new`. It may throw.
    New,
    HostCopy,
    /// A system call that changes mappings. Its row belongs to no symbol.
    Map,
    /// An NVTX function, which is in no table of calls.
    Region(RegionOp),
    /// PyTorch's caching allocator has handed out a block, or taken one back.
    Tensor,
    /// It is about to raise `OutOfMemoryError`.
    TensorFailure,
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

/// The position of a row in the table. It is valid within one run only: captures hold names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u16);

#[derive(Debug)]
pub struct Row {
    pub id: RowId,
    /// The symbol, less any `_ptds` or `_ptsz`.
    pub symbol: &'static str,
    /// The documented name that its calls are reported under.
    pub name: &'static str,
    pub layer: Layer,
    pub kind: Kind,
    pub arguments: Vec<Argument>,
    pub plan: Plan,
    pub destination: Option<Destination>,
    /// It only queues its work on a stream.
    pub queues: bool,
    pub(crate) handle: Option<HandleUse>,
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let mut rows = Vec::new();
    let mut declare = |symbols: &'static str, kind, arguments: &[Argument]| {
        for symbol in symbols.split_whitespace() {
            rows.push(Row::new(RowId(rows.len() as u16), symbol, kind, arguments));
        }
    };
    table::declare(&mut declare);
    memory::declare(&mut declare);
    opencl::declare(&mut declare);
    host::declare(&mut declare);
    nvtx::declare(&mut declare);
    pytorch::declare(&mut declare);
    rows
});

static BY_SYMBOL: LazyLock<FxHashMap<&[u8], &Row>> =
    LazyLock::new(|| rows().iter().map(|row| (row.symbol.as_bytes(), row)).collect());

pub fn rows() -> &'static [Row] {
    &ROWS
}

pub fn row(id: u16) -> Option<&'static Row> {
    rows().get(usize::from(id))
}

/// The row that describes a symbol. The per-thread-stream variants take the same arguments as the plain one.
pub fn row_for_symbol(symbol: &[u8]) -> Option<&'static Row> {
    let plain = symbol.strip_suffix(b"_ptds").or_else(|| symbol.strip_suffix(b"_ptsz")).unwrap_or(symbol);
    BY_SYMBOL.get(plain).copied()
}

/// What every CUDA and OpenCL symbol in the table starts with, to pass over the others quickly.
pub const CUDA_PREFIXES: [&[u8]; 3] = [b"cu", b"__cuda", b"cl"];

impl Row {
    fn new(id: RowId, symbol: &'static str, kind: Kind, arguments: &[Argument]) -> Self {
        let bare = symbol.trim_start_matches('_');
        let (layer, name) = match kind {
            Kind::Region(_) => (Layer::Host, symbol),
            Kind::Tensor | Kind::TensorFailure => (Layer::Host, pytorch::ALLOCATOR),
            Kind::Map => (Layer::Host, symbol.trim_start_matches("sys_")),
            Kind::HeapAlloc | Kind::HeapFree | Kind::New | Kind::HostCopy => (
                Layer::Host,
                match symbol.get(..4) {
                    Some("_Znw") => "operator new",
                    Some("_Zna") => "operator new[]",
                    Some("_Zdl") => "operator delete",
                    Some("_Zda") => "operator delete[]",
                    _ => symbol,
                },
            ),
            _ if symbol.starts_with("cl") => (Layer::OpenCl, symbol),
            _ => {
                let name = if kind == Kind::Launch { bare } else { symbol };
                let layer = if bare.starts_with("cuda") { Layer::Runtime } else { Layer::Driver };
                (layer, name.rsplit_once("_v").map_or(name, |(name, _version)| name))
            }
        };
        let queues = name.ends_with("Async") || layer == Layer::OpenCl;
        let waits = !queues && matches!(kind, Kind::Copy(_) | Kind::Fill(_));
        let arguments: Vec<_> =
            arguments.iter().copied().filter(|it| !waits || it.fetch.slot != slot::STREAM).collect();
        let plan = plan::compile(layer, kind, &arguments);
        let destination = match plan.slots & 1 << slot::STREAM {
            0 if matches!(kind, Kind::Copy(_)) && name.ends_with("BatchAsync") => Some(Destination::UnreadStream),
            0 => None,
            _ if name.contains("GraphAdd") || matches!(kind, Kind::Node(..)) => Some(Destination::Graph),
            _ => Some(Destination::Stream),
        };
        let handle = HandleUse::of(name, layer, kind, &arguments);
        Self { id, symbol, name, layer, kind, arguments, plan, queues, destination, handle }
    }

    /// Left out of the table of calls: only compiler-generated code calls it, or only some of its calls are recorded.
    pub fn is_internal(&self) -> bool {
        self.name.starts_with('_') || matches!(self.kind, Kind::Map | Kind::Region(_)) || self.reports_tensors()
    }

    /// Whether PyTorch's caching allocator reports through it.
    pub(crate) fn reports_tensors(&self) -> bool {
        matches!(self.kind, Kind::Tensor | Kind::TensorFailure)
    }

    /// Whether it does nothing but wait for the device.
    pub fn synchronises(&self) -> bool {
        self.name.ends_with("Synchronize") || matches!(self.name, "clFinish" | "clWaitForEvents")
    }

    /// Whether it is there to create a handle, so that its stack is recorded as an allocation's is. An OpenCL command can
    /// return an event too, but is as frequent as a launch.
    pub(crate) fn creates_handle(&self) -> bool {
        self.handle.is_some_and(|it| it.op == HandleOp::Create && it.slot == slot::HANDLE)
    }

    /// Whether the runtime calls it as the process exits, from outside any function of its own that is traced.
    pub(crate) fn tears_down(&self) -> bool {
        matches!(self.name, "cuLibraryUnload" | "cuModuleUnload" | "cuDevicePrimaryCtxRelease")
    }

    /// Whether `--no-launches` leaves it out: it launches a kernel, adds one to a graph, only tells a kernel's name, or
    /// polls, which a thread may do as often.
    pub fn serves_launches(&self) -> bool {
        matches!(self.kind, Kind::Launch | Kind::LookUp | Kind::Alias | Kind::Register | Kind::OpenClKernel(_))
            || matches!(self.kind, Kind::Find(_) | Kind::Node(_, NodeParams::Kernel) | Kind::Poll)
    }

    /// Only passes its arguments on to the function of its documented name.
    pub fn is_forwarder(&self) -> bool {
        self.symbol.starts_with('_') && self.kind == Kind::Launch
    }

    /// Whether a return probe on it could end the process, so that its `ret` instructions are probed instead. `new` may
    /// throw. A copy may be made by a signal handler on another stack, which makes the kernel forget the open ones.
    pub fn is_followed_by_exits(&self) -> bool {
        matches!(self.kind, Kind::New | Kind::HostCopy)
    }

    /// Whether its return is worth a second trap.
    pub fn needs_return(&self) -> bool {
        !matches!(self.kind, Kind::Register | Kind::HeapFree) && !self.reports_tensors()
    }

    pub fn allocates(&self) -> bool {
        self.plan.opens & family::ALLOCATING != 0
    }

    /// The space in which missing one of its calls can make a block look leaked. `Device` stands for all of CUDA's.
    pub fn releases(&self) -> Option<Space> {
        match self.kind {
            Kind::Free | Kind::FreeArray | Kind::DestroyContext | Kind::Reset => Some(Space::Device),
            Kind::HeapAlloc | Kind::HeapFree if self.fetches(slot::OLD) => Some(Space::Heap),
            Kind::Map => Some(Space::Mapped),
            Kind::Tensor => Some(Space::Tensor),
            Kind::Memory(kind) if kind.releases() => Some(Space::Device),
            _ => None,
        }
    }

    /// Whether its calls have a size in bytes.
    pub fn has_size(&self) -> bool {
        self.allocates() || matches!(self.kind, Kind::Copy(_) | Kind::Fill(_) | Kind::HostCopy)
    }

    pub fn fetches(&self, slot: u8) -> bool {
        self.plan.slots & 1 << slot != 0
    }

    /// A bit per argument word that must still be intact where the probe sits.
    pub fn words_needed(&self) -> u16 {
        let fetches = self.arguments.iter().map(|argument| argument.fetch).filter(|fetch| fetch.mode != Fetch::RESULT);
        fetches.fold(0, |words, fetch| words | 1 << fetch.word)
    }
}

#[cfg(test)]
mod tests {
    use gputrace_ebpf::plan::{MAX_ROWS, REGISTER_WORDS, SLOTS, WORDS};

    use super::*;

    #[test]
    fn every_row_fits_the_programs() {
        assert!(rows().len() <= MAX_ROWS as usize);
        assert_eq!(BY_SYMBOL.len(), rows().len(), "a symbol is listed twice");
        for row in rows() {
            assert_eq!(row.plan.slots.count_ones() as usize, row.arguments.len(), "{} reuses a slot", row.symbol);
            assert!(usize::from(row.plan.slot_count) <= SLOTS, "{}", row.symbol);
            assert!(REGISTER_WORDS + usize::from(row.plan.stack_words) <= WORDS, "{}", row.symbol);
            let is_cuda = CUDA_PREFIXES.iter().any(|prefix| row.symbol.as_bytes().starts_with(prefix));
            assert_eq!(is_cuda, row.layer != Layer::Host, "{}", row.symbol);
        }
    }

    #[test]
    fn only_the_form_that_queues_has_a_stream_and_it_is_read_whole() {
        for (symbol, word) in [("cudaMemcpy", None), ("cudaMemcpyAsync", Some(4)), ("cuMemcpyHtoDAsync", Some(3))] {
            let fetches = row_for_symbol(symbol.as_bytes()).unwrap().arguments.iter().map(|argument| argument.fetch);
            let streams: Vec<_> = fetches.filter(|fetch| fetch.slot == slot::STREAM).collect();
            assert_eq!(streams, Vec::from_iter(word.map(|word| arguments::stream(word).fetch)), "{symbol}");
        }
    }

    #[test]
    fn variants_fold_into_the_documented_name() {
        for (symbol, name, layer) in [
            ("cuMemcpyHtoDAsync_v2_ptsz", "cuMemcpyHtoDAsync", Layer::Driver),
            ("cuCtxCreate_v4", "cuCtxCreate", Layer::Driver),
            ("cudaMemcpy_ptds", "cudaMemcpy", Layer::Runtime),
            ("__cudaLaunchKernel_ptsz", "cudaLaunchKernel", Layer::Runtime),
        ] {
            let row = row_for_symbol(symbol.as_bytes()).unwrap();
            assert_eq!((row.name, row.layer), (name, layer));
        }
        assert!(row_for_symbol(b"cuMemAlloc_v9").is_none(), "an unknown version may take other arguments");
    }
}
