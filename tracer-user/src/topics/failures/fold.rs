//! Records calls that failed for want of memory, frees that CUDA refused, and the stacks of other failures.

use rustc_hash::FxHashMap;

use super::saved::Misuse;
use crate::{
    collect::event::{Action, BlockId, Call},
    model::{
        BadFreeKind, Caller, Function, Interval, LedgerKey, Merge, OutOfMemoryEvent, ProcessState, RefusedFree,
        Repeated, Totals,
    },
    probes::api::{self, Layer, Row, RowId, Space},
    symbols::StackId,
    target::ProcessId,
    topics::memory::fold::Sites,
};

/// The most sites that are named for one failure.
const MAX_HOLDERS: usize = 10;

type OpenCaller = (ProcessId, RowId, Option<StackId>);

pub fn is_out_of_memory(call: &Call, status: i32) -> bool {
    match (call.row.layer, status, call.action) {
        // CL_MEM_OBJECT_ALLOCATION_FAILURE; or CL_INVALID_BUFFER_SIZE, for more than the device can hold.
        (Layer::Runtime | Layer::Driver, 2, _) | (Layer::OpenCl, -4, _) => true,
        (Layer::OpenCl, -61, Action::Alloc(alloc)) => alloc.bytes != Some(0),
        _ => false,
    }
}

/// The failures of the current interval.
#[derive(Default)]
pub struct OpenIncidents {
    /// Each event comes with the totals of its space. While those stay the same, its holders need no new look-up.
    out_of_memory: FxHashMap<OpenCaller, (&'static Row, Repeated<OutOfMemoryEvent>, Totals)>,
    bad_frees: FxHashMap<Misuse<OpenCaller>, (&'static Row, Repeated<RefusedFree>)>,
    failed_calls: FxHashMap<(OpenCaller, i32), (&'static Row, u64)>,
}

impl OpenIncidents {
    /// Records an outermost call that failed. `origin_ns` is the run's time 0 on the events' clock.
    #[inline]
    pub fn failed(&mut self, call: &Call, status: i32, origin_ns: u64, state: &mut ProcessState, sites: &Sites) {
        let at_ns = call.start_ns.saturating_sub(origin_ns);
        match (call.row.layer, status, call.action) {
            _ if is_out_of_memory(call, status) => self.out_of_memory(call, status, at_ns, state, sites),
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
    fn out_of_memory(&mut self, call: &Call, status: i32, at_ns: u64, state: &mut ProcessState, sites: &Sites) {
        let ((space, device), requested_bytes) = match call.action {
            Action::Alloc(alloc) => (state.destination(call, &alloc).0, alloc.bytes),
            _ if call.row.layer == Layer::OpenCl => ((Space::Device, None), None),
            _ => ((Space::Device, state.devices.current(call.thread).device), None),
        };
        let (totals, key) = (sites.totals(space), (call.process, call.row.id, call.stack));
        if let Some((_, seen, then)) = self.out_of_memory.get_mut(&key)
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
        let (live, holders) = sites.holders(competes);
        let holders = holders[..holders.len().min(MAX_HOLDERS)].to_vec();
        let (count, first_ns) =
            self.out_of_memory.get(&key).map_or((0, at_ns), |(_, seen, _)| (seen.count, seen.first_ns));
        let last = OutOfMemoryEvent { status, requested_bytes, space, device, live, holders };
        self.out_of_memory
            .insert(key, (call.row, Repeated { count: count + 1, first_ns, last_ns: at_ns, last }, totals));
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
        let last = RefusedFree { status, address, bytes: entry.map(|entry| entry.bytes), first_free };
        let once = Repeated::once(call.start_ns.saturating_sub(origin_ns), last);
        let key = ((call.process, call.row.id, call.stack), kind, entry.map(|entry| entry.site));
        self.bad_frees.entry(key).and_modify(|(_, seen)| seen.absorb(&once)).or_insert((call.row, once));
    }

    pub fn close(&mut self, interval: &mut Interval) {
        let caller =
            |(process, _, stack): OpenCaller, row: &Row| Caller { process, function: Function::of(row), stack };
        // Variants of a function share a name, so these are merged.
        for (key, (row, seen, _)) in self.out_of_memory.drain() {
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
