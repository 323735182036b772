//! Follows PyTorch's caching allocator: its blocks, its own totals, and the requests that it could not serve.
//!
//! Each of its reports carries the device's totals, so the first one also tells what was held before the attach.

mod survivors;
pub mod windows;

use std::collections::BTreeMap;

use crate::{
    collect::event::{Call, TensorAction, TensorChange},
    model::{
        AllocatorStats, AllocatorTotals, Amount, Interval, LedgerKey, Merge, Repeated, SiteId, TensorFailure,
        TensorHolder,
    },
    probes::api::Space,
    target::ProcessId,
    topics::memory::fold::{
        Entry, Sites,
        ledger::{Ledger, Survival},
        stores::{CudaBlocks, HeapBlocks},
    },
};

/// The most failures of one process that are kept apart. Later ones are counted with the last, and replace it.
const MAX_FAILURES: u32 = 32;
/// The most sites that are kept of one failure. One line of the user's code can stand for hundreds.
const MAX_HOLDERS: usize = 2000;

/// The allocators of one process.
#[derive(Default)]
pub struct Tensors {
    pub ledger: Ledger<HeapBlocks>,
    /// The allocator of each device, by CUDA ordinal.
    devices: BTreeMap<u32, Device>,
    failures: Vec<(u32, Repeated<TensorFailure>)>,
    failure_count: u32,
    /// The allocator's total has moved by more or less than its reports account for.
    pub is_out_of_step: bool,
    /// Its reports are seen only in windows.
    pub is_sampled: bool,
    has_ended: bool,
}

struct Device {
    stats: AllocatorStats,
    /// The bytes of the blocks that are in the ledger.
    seen_bytes: u64,
    /// The time of some work of its process, and the totals just after it. See `memory/fold/shutdown.rs`.
    after_work: (u64, AllocatorTotals),
    windows: windows::Windows,
}

impl Tensors {
    /// Applies one report of the allocator. `segments` are the process's device blocks, which the cache cuts tensors
    /// from.
    #[inline]
    pub fn apply(
        &mut self,
        call: &Call,
        action: TensorAction,
        origin_ns: u64,
        segments: &CudaBlocks,
        sites: &mut Sites,
    ) {
        let TensorAction { change, device: ordinal, allocated, reserved } = action;
        let allocated_before = match change {
            TensorChange::Alloc { bytes, .. } => allocated.saturating_sub(bytes),
            TensorChange::Free { bytes, .. } => allocated.saturating_add(bytes),
            TensorChange::OutOfMemory { .. } => allocated,
        };
        let device = self.devices.entry(ordinal).or_insert_with(|| {
            let totals = AllocatorTotals { allocated: allocated_before, reserved, before_attach: allocated_before };
            Device {
                stats: AllocatorStats::flat(totals),
                seen_bytes: 0,
                after_work: (0, totals),
                windows: Default::default(),
            }
        });
        let follows_on = !self.is_sampled || device.windows.has_reports();
        self.is_out_of_step |= follows_on && device.stats.allocated.last != allocated_before;
        let mut freed_block = None;
        let key = LedgerKey { process: call.process, space: Space::Tensor, device: Some(ordinal) };
        let work_ns = sites.work.latest_ns(key);
        if device.after_work.0 != work_ns {
            device.after_work = (work_ns, device.stats.last());
        }
        match change {
            TensorChange::Alloc { address, bytes } => {
                let entry = Entry::new(sites.site(key, call.row, call.stack), bytes, call.start_ns);
                // Reports come in the allocator's own order, so a block is still here only if its free was lost.
                let stale = self.ledger.take(address, call.start_ns, 0, sites).map_or(0, |stale| stale.bytes);
                self.ledger.allocate(address, entry, 0, sites);
                device.seen_bytes = device.seen_bytes.saturating_sub(stale).saturating_add(bytes);
                device.stats.allocs += 1;
            }
            TensorChange::Free { address, .. } => {
                freed_block = self.ledger.take(address, call.start_ns, 0, sites);
                let freed = freed_block.map_or(0, |entry| entry.bytes);
                device.seen_bytes = device.seen_bytes.saturating_sub(freed);
                device.stats.frees += 1;
            }
            TensorChange::OutOfMemory { .. } => {}
        }
        if self.is_sampled {
            device.windows.report(call, change, allocated, freed_block.map(|entry| entry.born_ns));
        }
        let totals =
            AllocatorTotals { allocated, reserved, before_attach: allocated.saturating_sub(device.seen_bytes) };
        device.stats.absorb(&AllocatorStats::flat(totals));
        if let TensorChange::OutOfMemory { bytes } = change {
            let at_ns = call.start_ns.saturating_sub(origin_ns);
            let (live, holders) = self.holders(key, at_ns, segments, sites);
            let failure =
                TensorFailure { device: ordinal, requested_bytes: bytes, totals, stack: call.stack, live, holders };
            self.failure_count = (self.failure_count + 1).min(MAX_FAILURES);
            self.failures.push((self.failure_count, Repeated::once(at_ns, failure)));
        }
    }

    #[cold]
    fn holders(&self, key: LedgerKey, at_ns: u64, segments: &CudaBlocks, sites: &Sites) -> (Amount, Vec<TensorHolder>) {
        let (stranded, (live, held)) = (self.stranded(key, segments, sites), sites.holders(|ledger| ledger == key));
        let holders = held.into_iter().take(MAX_HOLDERS).map(|(site, held)| TensorHolder {
            site,
            held,
            stranded_bytes: stranded.get(&site).copied().unwrap_or(0),
            growth: sites.growth(site, at_ns),
        });
        (live, holders.collect())
    }

    /// Returns each site's [`TensorHolder::stranded_bytes`], in the segments that were allocated while tracing.
    fn stranded(&self, key: LedgerKey, segments: &CudaBlocks, sites: &Sites) -> BTreeMap<SiteId, u64> {
        let mut by_segment = BTreeMap::<u64, (u64, Entry)>::new();
        for (address, block) in self.ledger.blocks.iter().filter(|(_, block)| sites.ledger_of(block) == key) {
            let Some((start, segment)) = segments.around(*address) else { continue };
            let (free, oldest) = by_segment.entry(start).or_insert((segment.bytes, *block));
            *free = free.saturating_sub(block.bytes);
            *oldest = std::cmp::min_by_key(*oldest, *block, |block| block.born_ns);
        }
        let mut by_site = BTreeMap::<SiteId, u64>::new();
        by_segment.into_values().for_each(|(free, oldest)| by_site.entry(oldest.site).or_default().absorb(&free));
        by_site
    }

    pub fn has_reported(&self) -> bool {
        !self.devices.is_empty()
    }

    pub fn exec(&mut self, sites: &mut Sites) {
        self.ledger.release("exec", sites, |_| Survival::Goes);
        for device in self.devices.values_mut() {
            device.windows.lower(u64::MAX, sites);
            device.seen_bytes = 0;
            device.stats.absorb(&AllocatorStats::default());
        }
    }

    /// Notes the process's exit. `shutdown_ns` is when its shutdown began, on the events' clock, if it had one.
    pub fn exit(&mut self, shutdown_ns: Option<u64>, origin_ns: u64) {
        self.has_ended = true;
        for Device { stats, after_work, .. } in self.devices.values_mut() {
            let totals = |work_ns| if after_work.0 == work_ns { after_work.1 } else { stats.last() };
            stats.shutdown = shutdown_ns.map(|work_ns| (work_ns.saturating_sub(origin_ns), totals(work_ns)));
        }
    }

    /// Moves the interval's figures into `interval`.
    pub fn close(&mut self, process: ProcessId, interval: &mut Interval) {
        for (ordinal, Device { stats, .. }) in &mut self.devices {
            let next = AllocatorStats::flat(stats.last());
            interval.allocators.insert((process, *ordinal), std::mem::replace(stats, next));
        }
        if self.has_ended {
            self.devices.clear();
        }
        for (number, once) in self.failures.drain(..) {
            interval.incidents.tensor_failures.absorb(&[((process, number), once)].into());
        }
    }
}
