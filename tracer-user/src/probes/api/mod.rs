//! The API table: every traced function, what it does, and where its arguments are.
//!
//! Each traced library has a descriptor, a `Library`, that lists its functions. The table is made from `LIBRARIES`.

mod arguments;
pub(crate) mod cuda;
mod handles;
mod kind;
pub mod layouts;
pub(crate) mod libc;
mod library;
mod nccl;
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

use self::table::{Function, Table, Trait};
pub use self::{
    arguments::Argument,
    kind::{
        Destination, Found, GraphOp, HandleKind, HandleOp, KernelKind, Kind, MemoryKind, NcclOp, NodeParams, RegionOp,
        Route,
    },
    nvtx::{NVTX_PREFIX, REGION_FUNCTION},
    opencl::LOADER as OPENCL_LOADER,
};
pub(crate) use self::{
    cuda::errors::{DEINITIALIZED, NOT_READY},
    handles::HandleUse,
    library::{Library, Linkage},
    nccl::{datatype, reduction_name},
};

/// Every traced library.
pub(crate) const LIBRARIES: &[Library] =
    &[cuda::RUNTIME, cuda::DRIVER, opencl::OPENCL, libc::LIBC, nvtx::NVTX, pytorch::PYTORCH, nccl::NCCL];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Runtime,
    Driver,
    /// The C library and allocators.
    Host,
    #[serde(rename = "opencl")]
    OpenCl,
    Nccl,
}

impl Layer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime",
            Self::Driver => "driver",
            Self::Host => "host",
            Self::OpenCl => "opencl",
            Self::Nccl => "nccl",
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
    /// Every space, in the order in which the enum declares them.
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

/// The position of a row in the table. It is valid within one run only: captures hold names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u16);

#[derive(Debug)]
pub struct Row {
    pub id: RowId,
    /// The symbol without its `_ptds` or `_ptsz` suffix.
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
    pub(crate) library: &'static Library,
    /// Its calls are reported by the helper of `--preload`, and cost no trap.
    pub(crate) is_preloaded: bool,
    traits: Vec<Trait>,
    expected_errors: &'static [i32],
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let mut rows = Vec::new();
    for library in LIBRARIES {
        let mut table = Table::default();
        (library.functions)(&mut table);
        for function in table.functions {
            rows.push(Row::new(RowId(rows.len() as u16), function, library));
        }
    }
    rows
});

static BY_SYMBOL: LazyLock<FxHashMap<&[u8], &Row>> =
    LazyLock::new(|| rows().iter().map(|row| (row.symbol.as_bytes(), row)).collect());

static BY_NAME: LazyLock<FxHashMap<&str, &Row>> =
    LazyLock::new(|| rows().iter().rev().map(|row| (row.name, row)).collect());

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

/// The first row with a documented name. This is how a view learns about a function that a capture names.
pub(crate) fn row_named(name: &str) -> Option<&'static Row> {
    BY_NAME.get(name).copied()
}

/// Whether the allocator of this name takes its blocks from one of CUDA's stream-ordered pools.
pub(crate) fn is_stream_ordered(allocator: &str) -> bool {
    row_named(allocator).is_some_and(|row| row.kind == Kind::AllocPooled && row.queues)
}

/// The name of an error code, such as `cudaErrorMemoryAllocation`.
pub fn error_name(layer: Layer, code: i32) -> Option<String> {
    LIBRARIES.iter().filter(|library| library.layer == layer).find_map(|library| library.error_name(code))
}

/// Whether a status other than 0 says that nothing is wrong.
#[inline]
pub(crate) fn is_answer(layer: Layer, status: i32) -> bool {
    if layer == Layer::Nccl { status == nccl::IN_PROGRESS } else { cuda::errors::is_answer(layer, status) }
}

/// Whether a function answers a question with this error code, so that healthy programs get it too.
pub(crate) fn is_expected_error(name: &str, code: i32) -> bool {
    row_named(name)
        .is_some_and(|row| row.expected_errors.contains(&code) || row.library.errors.expected.contains(&code))
}

/// The prefixes of the symbols that are probed without `--host`.
pub(crate) fn prefixes() -> impl Iterator<Item = &'static [u8]> {
    LIBRARIES.iter().flat_map(|library| library.prefixes).copied()
}

/// What every CUDA and OpenCL symbol in the table starts with.
pub const CUDA_PREFIXES: [&[u8]; 3] = [b"cu", b"__cuda", b"cl"];

impl Row {
    fn new(id: RowId, mut function: Function, library: &'static Library) -> Self {
        let (name, layer) = ((library.documented_name)(&function), library.layer);
        let queues = library.always_queues || function.traits.contains(&Trait::Queued);
        if !queues && matches!(function.kind, Kind::Copy(_) | Kind::Fill(_)) {
            function.arguments.retain(|argument| argument.fetch.slot != slot::STREAM);
        }
        let (plan, handle) = (plan::compile(&function, library), HandleUse::of(&function, layer));
        let Function { symbol, kind, arguments, traits, expected_errors } = function;
        let destination = match plan.slots & 1 << slot::STREAM {
            0 => traits.contains(&Trait::UnreadStream).then_some(Destination::UnreadStream),
            _ if traits.contains(&Trait::AddsNode) || matches!(kind, Kind::Node(..)) => Some(Destination::Graph),
            _ => Some(Destination::Stream),
        };
        Self {
            id,
            symbol,
            name,
            layer,
            kind,
            arguments,
            plan,
            queues,
            destination,
            handle,
            library,
            is_preloaded: symbol.starts_with(libc::PRELOADED),
            traits,
            expected_errors,
        }
    }

    fn has(&self, fact: Trait) -> bool {
        self.traits.contains(&fact)
    }

    /// Whether reports leave it out of the table of calls, because only compiler-generated code calls it, or only some
    /// of its calls are recorded.
    pub fn is_internal(&self) -> bool {
        self.has(Trait::Internal)
            || matches!(self.kind, Kind::Map | Kind::Region(_) | Kind::HeapHelper)
            || self.reports_tensors()
    }

    /// Whether PyTorch's caching allocator reports through it.
    pub(crate) fn reports_tensors(&self) -> bool {
        matches!(self.kind, Kind::Tensor | Kind::TensorFailure)
    }

    /// Whether it does nothing but wait for the device.
    pub fn synchronises(&self) -> bool {
        self.has(Trait::Waits) || self.waits_for_events()
    }

    /// Whether it gives the device something to do.
    pub(crate) fn queues_work(&self) -> bool {
        matches!(self.kind, Kind::Launch | Kind::Copy(_) | Kind::Fill(_) | Kind::Graph(GraphOp::Launch))
    }

    /// Whether it waits for one stream. PyTorch does so after the copy of `.item()`, `.cpu()` and their kind.
    pub(crate) fn waits_for_stream(&self) -> bool {
        self.has(Trait::Waits) && self.fetches(slot::STREAM)
    }

    /// Whether a program may wait in it for the device without having asked to.
    pub(crate) fn may_hide_a_wait(&self) -> bool {
        let may_read_back =
            matches!(self.kind, Kind::Copy(route) if !matches!(route, Route::Fixed(to) if to != Direction::DtoH));
        self.waits_for_stream() || (may_read_back && !self.queues)
    }

    pub(crate) fn waits_for_events(&self) -> bool {
        self.has(Trait::WaitsForEvents)
    }

    /// Whether its purpose is to create a handle, so that its stack is recorded as an allocation's is. An OpenCL
    /// command can return an event too, but is too frequent for that.
    pub(crate) fn creates_handle(&self) -> bool {
        self.handle.is_some_and(|it| it.op == HandleOp::Create && it.slot == slot::HANDLE)
    }

    /// Whether the runtime calls it as the process exits, from outside any function of its own that is traced.
    pub(crate) fn tears_down(&self) -> bool {
        self.has(Trait::TearsDown)
    }

    /// Whether `--no-launches` leaves it out: it launches a kernel, adds one to a graph, only tells a kernel's name, or
    /// polls, which a thread may do as often.
    pub fn serves_launches(&self) -> bool {
        matches!(self.kind, Kind::Launch | Kind::LookUp | Kind::Alias | Kind::Register | Kind::OpenClKernel(_))
            || matches!(self.kind, Kind::Find(_) | Kind::Node(_, NodeParams::Kernel) | Kind::Poll)
    }

    /// Whether a program may call it so often that `--sampled` probes it only during windows. No ledger of device memory
    /// or of handles depends on such a call.
    pub(crate) fn is_frequent(&self) -> bool {
        let is_work = matches!(self.kind, Kind::Launch | Kind::Copy(_) | Kind::Fill(_) | Kind::Poll)
            || matches!(self.kind, Kind::Graph(GraphOp::RecordEvent | GraphOp::WaitEvent));
        let is_hosts =
            matches!(self.kind, Kind::Tensor | Kind::HeapAlloc | Kind::HeapFree | Kind::New | Kind::HostCopy);
        is_hosts || (is_work && self.handle.is_none() && self.destination != Some(Destination::Graph))
    }

    /// Whether it only passes its arguments on to the function of its documented name.
    pub fn is_forwarder(&self) -> bool {
        self.has(Trait::Forwarder)
    }

    /// Whether a return probe on it could end the process, so that its `ret` instructions are probed instead. `new` may
    /// throw. A copy may be made by a signal handler on a higher stack, and the kernel then drops the pending return
    /// addresses. See `cleanup_return_instances` in
    /// <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
    pub fn is_followed_by_exits(&self) -> bool {
        matches!(self.kind, Kind::New | Kind::HostCopy)
    }

    /// Whether its return is worth a second trap.
    pub fn needs_return(&self) -> bool {
        !matches!(self.kind, Kind::Register | Kind::HeapFree | Kind::HeapHelper) && !self.reports_tensors()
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
        self.allocates()
            || matches!(self.kind, Kind::Copy(_) | Kind::Fill(_) | Kind::HostCopy)
            || matches!(self.kind, Kind::Nccl(NcclOp::Collective | NcclOp::Exchange))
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
            assert_eq!(is_cuda, matches!(row.layer, Layer::Runtime | Layer::Driver | Layer::OpenCl), "{}", row.symbol);
        }
    }

    /// A row that lacks one of its traits would compile, so NVIDIA's naming conventions serve as a check.
    #[test]
    fn the_traits_of_cudas_rows_agree_with_their_names() {
        for row in rows().iter().filter(|row| matches!(row.layer, Layer::Runtime | Layer::Driver)) {
            let Row { name, symbol, .. } = row;
            assert_eq!(row.queues, name.ends_with("Async"), "{symbol}");
            assert_eq!(row.synchronises(), name.ends_with("Synchronize"), "{symbol}");
            assert_eq!(row.waits_for_events(), name.ends_with("EventSynchronize"), "{symbol}");
            assert_eq!(row.has(Trait::LoadsLibrary), name.contains("LibraryLoad"), "{symbol}");
            assert_eq!(row.is_internal() || row.is_forwarder(), symbol.starts_with('_'), "{symbol}");
        }
    }

    #[test]
    fn every_symbol_has_a_prefix_of_its_library() {
        for row in rows().iter().filter(|row| !row.library.prefixes.is_empty() && row.symbol != REGION_FUNCTION) {
            assert!(row.library.prefixes.iter().any(|it| row.symbol.as_bytes().starts_with(it)), "{}", row.symbol);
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
