//! Counts copies by direction, and by the kind of memory at their ends.

pub mod backlog;

use rustc_hash::FxHashMap;

use crate::{
    collect::event::{Call, Copy, Ends, Place},
    model::{
        BehindWork, HostMemory, Interval, LedgerKey, Merge, ProcessState, Traffic, TransferKey, TransferKind, Transfers,
    },
    probes::api::{Direction, Layer, Space},
    target::ProcessId,
    topics::{
        calls::fold::{Size, failure, returned},
        memory::fold::Sites,
    },
};

/// The copies of the current interval.
#[derive(Default)]
pub struct Copies {
    traffic: FxHashMap<(ProcessId, Direction), Traffic>,
    transfers: FxHashMap<TransferKey, Transfers>,
    /// The direction of the latest copy that did not fail.
    pub latest: Option<Direction>,
}

impl Copies {
    /// Counts the copies of one call, and returns their size. `own_ns` is its time, less the probes' share.
    pub fn count(
        &mut self,
        call: &Call,
        copies: &[Copy],
        own_ns: u64,
        state: &mut ProcessState,
        sites: &Sites,
    ) -> Size {
        let (failed, took_ns) = (failure(call).is_some(), returned(call).map(|(ns, _)| ns));
        let share = |ns: u64| ns / copies.len() as u64;
        let mut size = Size { bytes: 0, whole: true };
        let is_behind_work = state.backlog.may_delay(call, &state.devices);
        for copy in copies {
            let (known, kind) = (state.bytes(copy), kind_of(call, copy, state, sites));
            let bytes = known.unwrap_or(0);
            size.bytes.absorb(&bytes);
            size.whole &= known.is_some();
            let traffic = self.traffic.entry((call.process, kind.direction)).or_default();
            if failed {
                traffic.absorb(&Traffic { failed: 1, failed_bytes: bytes, ..Traffic::default() });
                continue;
            }
            self.latest = Some(kind.direction);
            let unsized_copies = known.is_none().into();
            traffic.absorb(&Traffic { count: 1, bytes, unsized_copies, ..Traffic::default() });
            let sum = self.transfers.entry(TransferKey { process: call.process, kind, stack: call.stack }).or_default();
            sum.count += 1;
            sum.untimed += u64::from(took_ns.is_none());
            sum.bytes.absorb(&bytes);
            sum.unsized_copies += unsized_copies;
            sum.total_ns.absorb(&took_ns.map(share));
            known.into_iter().for_each(|bytes| sum.sizes.record(bytes));
            // Whatever its name, a function that copies to pageable memory returns only when it is done. One that
            // copies from there may wait too, and leaves only the end of its own copy behind.
            let is_pageable = kind.host_memory == Some(HostMemory::Pageable);
            let blocks = kind.is_awaited() || (is_pageable && kind.direction == Direction::DtoH);
            let may_block = blocks || kind.host_memory.is_some_and(|memory| memory != HostMemory::Pinned);
            if took_ns.is_some() && (blocks || !is_pageable) {
                state.backlog.copy(call, blocks, &state.devices);
            }
            if let (Some(bytes), Some(_), true) = (known, took_ns, may_block && is_behind_work) {
                sum.behind_work.absorb(&BehindWork::of(bytes, share(own_ns)));
            } else if let (Some(bytes), Some(took_ns)) = (known, took_ns) {
                sum.timed_bytes.absorb(&bytes);
                sum.timed_ns.absorb(&share(own_ns));
                sum.probe_ns.absorb(&share(took_ns.saturating_sub(own_ns)));
            }
        }
        size
    }

    pub fn close(&mut self, interval: &mut Interval) {
        interval.copies.absorb(&self.traffic.drain().collect());
        interval.transfers.absorb(&self.transfers.drain().collect());
    }
}

fn kind_of(call: &Call, copy: &Copy, state: &ProcessState, sites: &Sites) -> TransferKind {
    let [from, to] = copy.pointers.map(|pointer| state.locate(pointer?, sites));
    let device = |ledger: Option<LedgerKey>| ledger.filter(|ledger| ledger.space == Space::Device)?.device;
    let (from_device, to_device) = (copy.devices[0].or(device(from)), copy.devices[1].or(device(to)));
    let stated = match copy.ends {
        Ends::Stated(direction) => direction,
        Ends::Found { from: source, to: target } => match (is_host(source, from), is_host(target, to)) {
            (Some(true), Some(true)) => Direction::HtoH,
            (Some(true), Some(false)) => Direction::HtoD,
            (Some(false), Some(true)) => Direction::DtoH,
            (Some(false), Some(false)) => Direction::DtoD,
            _ => Direction::Unknown,
        },
    };
    let crosses = from_device.zip(to_device).is_some_and(|(from, to)| from != to);
    let direction = if stated == Direction::DtoD && crosses { Direction::PtoP } else { stated };
    // Only CUDA says what it pins.
    let is_pageable = |address| call.row.layer != Layer::OpenCl && state.is_pageable(address);
    let host = |pointer: Option<u64>, ledger: Option<LedgerKey>| match ledger.map(|ledger| ledger.space) {
        Some(Space::Pinned) => HostMemory::Pinned,
        Some(Space::Managed) => HostMemory::Managed,
        None if pointer.is_some_and(is_pageable) => HostMemory::Pageable,
        _ => HostMemory::Unknown,
    };
    TransferKind {
        direction,
        host_memory: match direction {
            Direction::HtoD => Some(host(copy.pointers[0], from)),
            Direction::DtoH => Some(host(copy.pointers[1], to)),
            _ => None,
        },
        synchronous: copy.synchronous,
        from_device: from_device.filter(|_| direction == Direction::PtoP),
        to_device: to_device.filter(|_| direction == Direction::PtoP),
    }
}

/// Returns whether one end of a copy is on the host, if that is known. `ledger` holds the end's address.
fn is_host(place: Place, ledger: Option<LedgerKey>) -> Option<bool> {
    match (place, ledger) {
        (Place::Host, _) => Some(true),
        (Place::Device, _) => Some(false),
        (Place::Unified { .. }, Some(ledger)) => Some(ledger.space == Space::Pinned),
        (Place::Unified { cpu_can_read }, None) => cpu_can_read.then_some(true),
        (Place::Unknown, _) => None,
    }
}
