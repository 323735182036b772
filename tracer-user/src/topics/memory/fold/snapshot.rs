//! Lists a process's live blocks for a pointer scan, and applies the scan's verdicts to them.

use std::ops::Range;

use super::{Entry, ScanState, Sites, driver_stacks::DriverStacks, stores::Store};
use crate::{
    collect::event::BlockId,
    model::{Class, ProcessState},
    probes::api::Space,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveBlock {
    pub address: u64,
    pub bytes: u64,
    pub space: Space,
    /// The block is a CUDA array, so `address` is an opaque handle, which only an exact match refers to.
    pub is_handle: bool,
    /// It may have been freed unseen.
    pub uncertain: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The live blocks, in no order. A pinned block may lie inside a heap or mapped one. Each piece of a mapping is
    /// one.
    pub blocks: Vec<LiveBlock>,
    /// Heap blocks that were seen to be freed, in no order. They may overlap later blocks.
    pub freed: Vec<Range<u64>>,
    /// Anonymous mappings, reservations too, that were made inside heap calls.
    pub allocator: Vec<Range<u64>>,
    /// The process has no blocks but these.
    pub from_start: bool,
    /// The addresses of the heap blocks that NVIDIA's driver allocated, in no order.
    pub drivers_own: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub class: Class,
    /// For a definitely lost block, the bytes that are reachable only through it.
    pub indirect_bytes: u64,
}

impl Snapshot {
    pub(crate) fn of(state: &ProcessState, sites: &Sites, driver_stacks: &DriverStacks) -> Self {
        let live = |address, entry: &Entry| LiveBlock {
            address,
            bytes: entry.bytes,
            space: sites.ledger_of(entry).space,
            is_handle: false,
            uncertain: entry.state == ScanState::Uncertain,
        };
        let mut snapshot = Self { from_start: state.whole_life, ..Self::default() };
        snapshot.blocks.extend(state.ledger.blocks.0.iter().filter_map(|(id, block)| match *id {
            BlockId::Address(address) => Some(live(address, &block.entry)),
            BlockId::Array(handle) => Some(LiveBlock { is_handle: true, ..live(handle, &block.entry) }),
            // A mapping or the runtime can keep it, so no pointer says whether it is lost.
            BlockId::Counted(_) => None,
        }));
        for (range, entry) in state.mappings.pieces() {
            match entry {
                Some(entry) => {
                    snapshot.blocks.push(LiveBlock { bytes: range.end - range.start, ..live(range.start, entry) })
                }
                None => snapshot.allocator.push(range),
            }
        }
        snapshot.blocks.reserve_exact(state.heap.blocks.count());
        snapshot.blocks.extend(state.heap.blocks.iter().map(|(address, entry)| live(*address, entry)));
        let own = state.heap.blocks.iter().filter(|(_, entry)| driver_stacks.contains(sites.stack_of(entry)));
        snapshot.drivers_own.extend(own.map(|(address, _)| *address));
        let freed = state.freed.iter().flatten();
        snapshot.freed.extend(freed.map(|(address, bytes)| *address..address.saturating_add(*bytes)));
        snapshot
    }
}

pub(crate) fn classify(
    state: &mut ProcessState,
    sites: &mut Sites,
    verdicts: impl Iterator<Item = (LiveBlock, Verdict)>,
) {
    let mut forget = |entry: &mut Entry| {
        if let ScanState::Classed(_) = entry.state {
            sites.set_state(entry, ScanState::Unscanned);
        }
    };
    state.ledger.for_each(&mut forget);
    state.heap.for_each(&mut forget);
    state.mappings.entries().for_each(forget);
    for (block, verdict) in verdicts {
        let id = if block.is_handle { BlockId::Array(block.address) } else { BlockId::Address(block.address) };
        let entry = match block.space {
            Space::Heap => state.heap.blocks.get_mut(block.address),
            Space::Tensor => None,
            Space::Mapped => state.mappings.entry_at(block.address),
            _ => state.ledger.blocks.get_mut(id).map(AsMut::as_mut),
        };
        let Some(entry) = entry else { continue };
        let class = match entry.state {
            ScanState::Uncertain => continue,
            ScanState::Unscanned => verdict.class,
            // A mapping in pieces is as reachable as the best of them.
            ScanState::Classed(other) => verdict.class.max(other),
        };
        sites.set_state(entry, ScanState::Classed(class));
        sites.add_indirect(entry, verdict.indirect_bytes);
    }
}
