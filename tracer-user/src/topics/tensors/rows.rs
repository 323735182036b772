//! PyTorch's tensors. They lie inside device memory, so they have members of their own and are in no other total.

pub mod cuda_blocks;
pub mod harmless;
pub mod ledgers;
pub mod picture;

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use self::cuda_blocks::{Use, allocators_of, traces_tensors, tracing};
use crate::{
    collect::event::TensorTracing,
    model::{AllocatorStats, AllocatorTotals, LedgerKey, Recording, Site, Totals},
    probes::api::{Space, is_stream_ordered, pytorch},
    report::{Churn, CudaDevice, Leak, Peak, Picture, Pool, StackCache, Usage, is_from_start, joined, pid},
    target::{Pid, ProcessId},
    text,
};

#[derive(Clone, Debug, Serialize)]
pub struct Tensors {
    /// This is empty until an allocator has reported a block.
    pub allocators: Vec<Allocator>,
    /// What each process's memory on each GPU is made of.
    pub gpu_memory: Vec<Picture>,
    /// The totals of the blocks that were allocated while tracing, over all allocators.
    pub totals: Usage,
    /// The live blocks by place, largest first.
    pub sites: Vec<Leak>,
    /// This and `peak` have a row for each place. Both are empty in a live report.
    pub churn: Vec<Churn>,
    pub peak: Vec<Peak>,
    /// This and `peak_by_stack` have a row for each stack.
    #[serde(skip)]
    pub churn_by_stack: Vec<Churn>,
    #[serde(skip)]
    pub peak_by_stack: Vec<Peak>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Backend {
    #[serde(rename = "native")]
    Caching,
    /// Each tensor is a `cudaMalloc` of its own.
    #[serde(rename = "uncached")]
    Uncached,
    #[serde(rename = "cudaMallocAsync")]
    StreamOrdered,
}

/// The allocator of one device in one process. Of a process that has exited, its bytes are from before its shutdown.
#[derive(Clone, Debug, Serialize)]
pub struct Allocator {
    #[serde(skip)]
    pub(crate) process: ProcessId,
    pub pid: Option<Pid>,
    /// The CUDA ordinal.
    pub device: Option<u32>,
    pub framework: &'static str,
    pub backend: Backend,
    /// The allocations and frees since the attach. The frees include those of earlier blocks.
    pub allocs: u64,
    pub frees: u64,
    /// With `--sampled`, the error of `allocs` if it is an estimate.
    pub error_percent: Option<f64>,
    /// The bytes in tensors. They include those from before the attach only if `allocated_before_bytes` is known.
    pub allocated_bytes: u64,
    /// The size of the cache, as of the allocator's latest allocation or free.
    pub reserved_bytes: Option<u64>,
    pub peak_allocated_bytes: u64,
    /// The part of `allocated_bytes` that is from before the attach.
    pub allocated_before_bytes: Option<u64>,
    /// The moment that the bytes describe, if that is not the end of the run.
    #[serde(skip)]
    pub(crate) at_ns: Option<u64>,
}

/// Returns the totals that a report shows, and their time if that is not its end.
pub(crate) fn shown_totals(stats: &AllocatorStats) -> (Option<u64>, AllocatorTotals) {
    stats.shutdown.map_or((None, stats.last()), |(at_ns, totals)| (Some(at_ns), totals))
}

impl Tensors {
    /// Builds the section on tensors from `sites`, their rows by place. Returns `None` if no framework's allocator was
    /// probed.
    pub(crate) fn new(
        recording: &Recording,
        mut sites: Vec<Leak>,
        cuda_devices: &[CudaDevice],
        stacks: &mut StackCache,
    ) -> Option<Self> {
        recording.meta.processes.keys().find(|process| traces_tensors(recording, **process))?;
        sites.sort_by_key(|row| Reverse((row.bytes, row.blocks)));
        harmless::mark(recording, &mut sites, stacks);
        let mut allocators: Vec<_> = recording.total.allocators.iter().map(|it| caching(recording, it)).collect();
        let mut totals = recording.tables.spaces.get(&Space::Tensor).copied().unwrap_or_default();
        for (allocator, own) in without_cache(recording, &sites, stacks) {
            totals.add(&own);
            allocators.push(allocator);
        }
        Some(Self {
            gpu_memory: picture::pictures(recording, &allocators, cuda_devices, stacks),
            allocators,
            totals: totals.into(),
            sites,
            churn: Vec::new(),
            peak: Vec::new(),
            churn_by_stack: Vec::new(),
            peak_by_stack: Vec::new(),
        })
    }

    /// Takes the rows of tensors out of tables that have one for every site.
    pub(crate) fn take_from(&mut self, churn: &mut Vec<Churn>, peak: &mut Vec<Peak>) {
        self.churn_by_stack = churn.extract_if(.., |row| row.origin.space == Space::Tensor).collect();
        self.peak_by_stack = peak.extract_if(.., |row| row.origin.space == Space::Tensor).collect();
        // The largest stack of each place comes first, and so stands for it.
        self.churn = joined(self.churn_by_stack.iter().cloned(), |row| row.origin.place_key(), Churn::add);
        self.churn.sort_by_key(|row| Reverse((row.bytes_allocated, row.allocs)));
        self.peak = joined(self.peak_by_stack.iter().cloned(), |row| row.origin.place_key(), Peak::add);
        self.peak.sort_by_key(|row| Reverse((row.bytes, row.blocks)));
    }

    /// Returns the rows of the single stacks, of all places.
    pub fn stacks(&self) -> impl Iterator<Item = &Leak> {
        self.sites.iter().flat_map(|row| &row.stacks)
    }

    /// Returns the caveat of a profile of tensors.
    pub(crate) fn caveat(&self) -> String {
        let before = self.allocators.iter().filter_map(|it| it.allocated_before_bytes).fold(0, u64::saturating_add);
        let earlier =
            format!(" Another {} is in tensors from before the attach, which have no stack.", text::bytes(before));
        let earlier = if before == 0 { "" } else { &earlier };
        format!("These are PyTorch's tensors. They lie inside device memory, so do not add the two.{earlier}")
    }
}

fn caching(recording: &Recording, (&(process, device), stats): (&(ProcessId, u32), &AllocatorStats)) -> Allocator {
    let (at_ns, totals) = shown_totals(stats);
    Allocator {
        process,
        pid: pid(recording, process),
        device: Some(device),
        framework: pytorch::ALLOCATOR,
        backend: Backend::Caching,
        allocs: stats.allocs,
        frees: stats.frees,
        error_percent: None,
        allocated_bytes: totals.allocated,
        reserved_bytes: Some(totals.reserved),
        peak_allocated_bytes: stats.allocated.high,
        allocated_before_bytes: Some(totals.before_attach),
        at_ns,
    }
}

/// Returns the allocators that ask CUDA for each tensor, and so report nothing themselves, with the totals of their
/// sites.
fn without_cache(recording: &Recording, rows: &[Leak], stacks: &mut StackCache) -> Vec<(Allocator, Totals)> {
    let mut ledgers = BTreeMap::<LedgerKey, (Totals, &Site)>::new();
    let sites = recording.tables.sites.values();
    for site in sites.filter(|site| Use::of_site(recording, site, stacks) == Some(Use::Tensor)) {
        ledgers.entry(site.ledger).or_insert((Totals::default(), site)).0.add(&site.totals);
    }
    let allocators = ledgers.into_iter().map(|(ledger, (mut totals, site))| {
        totals.peak_bytes =
            totals.peak_bytes.min(recording.tables.ledgers.get(&ledger).map_or(0, |all| all.peak_bytes));
        let own = || rows.iter().filter(|row| row.ledger == ledger);
        let freed_in_shutdown = own().map(|row| row.freed_in_shutdown_bytes).fold(0, u64::saturating_add);
        let from_start = is_from_start(recording, ledger.process);
        let allocator = Allocator {
            process: ledger.process,
            pid: pid(recording, ledger.process),
            device: ledger.device,
            framework: pytorch::ALLOCATOR,
            backend: if is_stream_ordered(&site.allocator) { Backend::StreamOrdered } else { Backend::Uncached },
            allocs: totals.allocated.blocks,
            frees: totals.freed.blocks,
            error_percent: None,
            allocated_bytes: totals.live().bytes.saturating_add(freed_in_shutdown),
            reserved_bytes: None,
            peak_allocated_bytes: totals.peak_bytes,
            allocated_before_bytes: from_start.then_some(0),
            at_ns: own().find_map(|row| Some(recording.tables.sites.get(&row.site)?.shutdown?.at_ns)),
        };
        (allocator, totals)
    });
    allocators.collect()
}

/// Returns whether tensors that should have been traced are missing, and the notes on how tensors fall short.
pub(crate) fn notes(recording: &Recording) -> (bool, Vec<String>) {
    let pids = |is_wanted: &dyn Fn(ProcessId, TensorTracing) -> bool| {
        recording.meta.pids_text(|id, _| tracing(recording, id).is_some_and(|tracing| is_wanted(id, tracing)))
    };
    let unsupported = pids(&|_, tracing| tracing == TensorTracing::Unsupported).map(|pids| {
        format!(
            "The PyTorch of PID {pids} is not one whose allocator gputrace can follow. Its tensors are not traced, so a \
             leak inside its cache would not show."
        )
    });
    let not_wanted = pids(&|_, tracing| tracing == TensorTracing::NotWanted).map(|pids| {
        format!(
            "Tensors were not traced in PID {pids} (--no-tensors), so a leak inside PyTorch's cache would not show."
        )
    });
    let shut_down =
        pids(&|id, _| allocators_of(recording, id).any(|(_, stats)| stats.shutdown.is_some())).map(|pids| {
            format!(
                "PID {pids} has exited. Its tensors are shown as they were after its last work, before its shutdown."
            )
        });
    (unsupported.is_some(), [unsupported, not_wanted, shut_down].into_iter().flatten().collect())
}

/// Says whether some process has PyTorch's cache, and no probe on it. In older captures only its segments show that.
pub(crate) fn are_untraced(recording: &Recording, leaks: &[Leak]) -> bool {
    let is_untraced = |process: &ProcessId| !traces_tensors(recording, *process);
    let is_cache = |leak: &&Leak| leak.pool == Some(Pool::PyTorch) && leak.space == Space::Device;
    let mut with_pytorch = recording.meta.processes.keys().filter(|process| tracing(recording, **process).is_some());
    with_pytorch.any(is_untraced) || leaks.iter().filter(is_cache).any(|leak| is_untraced(&leak.ledger.process))
}
