//! Calls that failed for want of memory, frees that CUDA refused, and the stacks of other failures.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Amount, Function, Interval, LedgerKey, Merge, SiteId, Totals, process::ProcessState, sites::Entry, sites::Sites,
};
use crate::{
    collect::event::{Action, BlockId, Call},
    probes::api::{self, Layer, Row, RowId, Space},
    symbols::StackId,
    target::ProcessId,
};

/// The sites that are named for one failure.
const MAX_HOLDERS: usize = 10;
/// How many of a process's latest frees a double free is recognised among.
const RECENT_FREES: usize = 4096;

/// The calls of one function from one stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub process: ProcessId,
    pub function: Function,
    pub stack: Option<StackId>,
}

/// Something that happened once or more, with the details of the last time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeated<T> {
    pub count: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    pub last: T,
}

impl<T: Clone> Merge for Repeated<T> {
    fn absorb(&mut self, later: &Self) {
        self.count.absorb(&later.count);
        self.first_ns = self.first_ns.min(later.first_ns);
        if later.last_ns >= self.last_ns {
            (self.last_ns, self.last) = (later.last_ns, later.last.clone());
        }
    }
}

/// A request that failed, and the process's ledger of that space and device at that moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfMemoryEvent {
    pub status: i32,
    pub requested_bytes: Option<u64>,
    pub space: Space,
    pub device: Option<u32>,
    pub live: Amount,
    /// Largest first.
    pub holders: Vec<(SiteId, Amount)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BadFreeKind {
    /// The block had been freed, and its address not handed out again.
    Double,
    /// The address lies inside a live block.
    Interior,
    /// The block is live, but not this function's to free; or no block is known at the address.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedFree {
    pub status: i32,
    pub address: u64,
    /// Of the block.
    pub bytes: Option<u64>,
    /// When the first free of a double one was made, and by which stack.
    pub first_free: Option<(u64, Option<StackId>)>,
}

/// Who made a bad free, of what kind, and of which site's block.
type Misuse<Who> = (Who, BadFreeKind, Option<SiteId>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incidents {
    pub out_of_memory: BTreeMap<Caller, Repeated<OutOfMemoryEvent>>,
    pub bad_frees: BTreeMap<Misuse<Caller>, Repeated<RefusedFree>>,
    /// PyTorch's own failures, numbered within each process.
    #[serde(default)]
    pub tensor_failures: BTreeMap<(ProcessId, u32), Repeated<super::TensorFailure>>,
    /// How many calls with a stack failed otherwise, by status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_calls: BTreeMap<(Caller, i32), u64>,
}

impl Merge for Incidents {
    fn absorb(&mut self, later: &Self) {
        super::merge_fields!(self, later: out_of_memory, bad_frees, tensor_failures, failed_calls);
    }
}

#[derive(Default)]
pub struct RecentFrees(VecDeque<(BlockId, Entry, u64, Option<StackId>)>);

impl RecentFrees {
    #[inline(always)]
    pub fn push(&mut self, block: BlockId, entry: Entry, call: &Call) {
        if self.0.len() == RECENT_FREES {
            self.0.pop_front();
        }
        self.0.push_back((block, entry, call.start_ns, call.stack));
    }
}

type OpenCaller = (ProcessId, RowId, Option<StackId>);

/// Those of the interval that is still open.
#[derive(Default)]
pub struct OpenIncidents {
    /// Each with the totals of its space, while which stay the same its holders do too.
    shortages: FxHashMap<OpenCaller, (&'static Row, Repeated<OutOfMemoryEvent>, Totals)>,
    bad_frees: FxHashMap<Misuse<OpenCaller>, (&'static Row, Repeated<RefusedFree>)>,
    failed_calls: FxHashMap<(OpenCaller, i32), (&'static Row, u64)>,
}

impl OpenIncidents {
    /// Takes an outermost call that failed. `origin_ns` is the run's time 0 on the events' clock.
    #[inline]
    pub fn failed(&mut self, call: &Call, status: i32, origin_ns: u64, state: &mut ProcessState, sites: &Sites) {
        let at_ns = call.start_ns.saturating_sub(origin_ns);
        match (call.row.layer, status, call.action) {
            // CL_MEM_OBJECT_ALLOCATION_FAILURE; or CL_INVALID_BUFFER_SIZE, for more than the device can hold.
            (Layer::Runtime | Layer::Driver, 2, _) | (Layer::OpenCl, -4, _) => {
                self.shortage(call, status, at_ns, state, sites)
            }
            (Layer::OpenCl, -61, Action::Alloc(alloc)) if alloc.bytes != Some(0) => {
                self.shortage(call, status, at_ns, state, sites)
            }
            // An invalid value, host pointer, device pointer or handle; or host memory that is not registered.
            (Layer::Runtime | Layer::Driver, 1 | 16 | 17 | 400 | 713, Action::Free(block)) => {
                self.bad_free(call, block, status, origin_ns, state)
            }
            (layer, ..) if call.stack.is_some() && !api::is_answer(layer, status) => {
                let key = ((call.process, call.row.id, call.stack), status);
                self.failed_calls.entry(key).or_insert((call.row, 0)).1 += 1;
            }
            _ => {}
        }
    }

    #[cold]
    fn shortage(&mut self, call: &Call, status: i32, at_ns: u64, state: &mut ProcessState, sites: &Sites) {
        let ((space, device), requested_bytes) = match call.action {
            Action::Alloc(alloc) => (state.destination(call, &alloc).0, alloc.bytes),
            _ if call.row.layer == Layer::OpenCl => ((Space::Device, None), None),
            _ => ((Space::Device, state.devices.current(call.thread).device), None),
        };
        let (totals, key) = (sites.totals(space), (call.process, call.row.id, call.stack));
        if let Some((_, seen, then)) = self.shortages.get_mut(&key)
            && (*then, seen.last.space, seen.last.device) == (totals, space, device)
        {
            (seen.count, seen.last_ns) = (seen.count + 1, at_ns);
            (seen.last.status, seen.last.requested_bytes) = (status, requested_bytes);
            return;
        }
        // Only device memory belongs to one device, and a block whose device is unknown may be on this one.
        let competes = |ledger: LedgerKey| {
            (ledger.process, ledger.space) == (call.process, space)
                && (space != Space::Device || ledger.device.zip(device).is_none_or(|(held, asked)| held == asked))
        };
        let (mut holders, mut live) = (sites.live(competes).collect::<Vec<_>>(), Amount::default());
        holders.iter().for_each(|(_, amount)| live.absorb(amount));
        holders.sort_by_key(|(_, amount)| std::cmp::Reverse(amount.bytes));
        let holders = holders[..holders.len().min(MAX_HOLDERS)].to_vec();
        let (count, first_ns) = self.shortages.get(&key).map_or((0, at_ns), |(_, seen, _)| (seen.count, seen.first_ns));
        let last = OutOfMemoryEvent { status, requested_bytes, space, device, live, holders };
        self.shortages.insert(key, (call.row, Repeated { count: count + 1, first_ns, last_ns: at_ns, last }, totals));
    }

    #[cold]
    fn bad_free(&mut self, call: &Call, block: BlockId, status: i32, origin_ns: u64, state: &ProcessState) {
        let (BlockId::Address(address) | BlockId::Array(address) | BlockId::Counted(address)) = block;
        let blocks = &state.ledger.blocks;
        let around = || blocks.locate(address).filter(|_| block == BlockId::Address(address));
        let (kind, entry, first_free) = if let Some(live) = blocks.0.get(&block) {
            (BadFreeKind::Invalid, Some(&live.entry), None)
        } else if let Some((_, entry, at_ns, stack)) = state.recent_frees.0.iter().rfind(|freed| freed.0 == block) {
            (BadFreeKind::Double, Some(entry), Some((at_ns.saturating_sub(origin_ns), *stack)))
        } else {
            around().map_or((BadFreeKind::Invalid, None, None), |entry| (BadFreeKind::Interior, Some(entry), None))
        };
        let at_ns = call.start_ns.saturating_sub(origin_ns);
        let last = RefusedFree { status, address, bytes: entry.map(|entry| entry.bytes), first_free };
        let once = Repeated { count: 1, first_ns: at_ns, last_ns: at_ns, last };
        let key = ((call.process, call.row.id, call.stack), kind, entry.map(|entry| entry.site));
        self.bad_frees.entry(key).and_modify(|(_, seen)| seen.absorb(&once)).or_insert((call.row, once));
    }

    pub fn close(&mut self, interval: &mut Interval) {
        let caller = |(process, _, stack): OpenCaller, row: &Row| Caller {
            process,
            function: Function { name: row.name.into(), layer: row.layer },
            stack,
        };
        // Variants of a function share a name, so these are merged.
        for (key, (row, seen, _)) in self.shortages.drain() {
            interval.incidents.out_of_memory.absorb(&[(caller(key, row), seen)].into());
        }
        for ((key, status), (row, count)) in self.failed_calls.drain() {
            *interval.incidents.failed_calls.entry((caller(key, row), status)).or_default() += count;
        }
        for ((key, kind, site), (row, seen)) in self.bad_frees.drain() {
            interval.incidents.bad_frees.absorb(&[((caller(key, row), kind, site), seen)].into());
        }
    }
}
