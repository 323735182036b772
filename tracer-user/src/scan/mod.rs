//! Tells a leak from a cache: pauses a process, looks for pointers to its live blocks, and classifies the blocks.

mod block;
mod caveat;
mod classify;
mod controller;
mod exit;
mod failure;
mod heuristics;
mod index;
mod memory;
pub(crate) mod pages;
mod pointers;
mod ranges;
pub(crate) mod regions;
mod remote;
mod roots;
#[cfg(test)]
mod tests;
mod threads;
mod waits;

use self::{
    block::{Block, Kind},
    pointers::Pointers,
    ranges::Ranges,
    regions::Backing,
    remote::Remote,
    roots::Heap,
};
pub use self::{
    caveat::Caveat,
    controller::{Pause, PtraceController, Unpaused},
    failure::{Deadline, Failure},
};
pub use crate::deprecated::scan::*;
use crate::{
    model::{Class, LiveBlock, Snapshot, Verdict},
    target::Process,
};

/// Everything that a scan reads from a paused process. The verdicts are worked out from it after the pause.
pub struct Reading {
    blocks: Vec<Block>,
    pointers: Pointers,
    pub bytes_read: u64,
    /// The memory that was not read: the reason, and the number of bytes.
    pub skipped: Vec<(String, u64)>,
    pub caveats: Vec<Caveat>,
}

impl Reading {
    /// Reads a paused process. The snapshot must be of the process as it is in this pause.
    pub fn take(process: &Process, pause: &Pause, snapshot: Snapshot, calls_missed: bool) -> Result<Self, Failure> {
        let mut remote = Remote::open(pause.threads.first().ok_or(Failure::Exited)?.id, pause.deadline)?;
        let mut blocks = Block::sorted(snapshot.blocks);
        block::mark_records(&mut blocks, snapshot.drivers_own);
        let sees_heap = !snapshot.freed.is_empty() || blocks.iter().any(|block| block.kind == Kind::Heap);
        let (heap, caveat) = if !sees_heap {
            (Heap::Partly { blockless: Ranges::default() }, Some(Caveat::HeapNotTraced))
        } else if calls_missed {
            (Heap::Partly { blockless: Ranges::default() }, Some(Caveat::CallsMissed))
        } else if snapshot.from_start {
            (Heap::Known { allocator: snapshot.allocator.into_iter().collect() }, None)
        } else {
            let blockless = snapshot.freed.into_iter().chain(snapshot.allocator).collect();
            (Heap::Partly { blockless }, Some(Caveat::AttachedLate))
        };
        let (pages, regions) = (remote.pages()?, std::mem::take(&mut remote.regions));
        let on_device: Ranges = block::ranges_of(&blocks, Kind::Device).collect();
        let [readable, swapped] =
            [pages.present, pages.swapped].map(|pages| Ranges::from_iter(pages).without(on_device.iter()));
        let mut plan = roots::plan(&regions, readable, &pause.threads, &blocks, &heap, &mut remote)?;
        for leftovers in pause.threads.iter().filter_map(|thread| exit::leftovers(process, thread)) {
            plan.roots = plan.roots.without(leftovers.into_iter());
        }
        let pointers = pointers::find(&blocks, &plan, &mut remote)?;

        let device_files = regions.iter().filter(|region| region.backing == Backing::Device && region.writable);
        let device_files: Ranges = device_files.map(|region| region.range.clone()).collect();
        let skipped = [
            ("device and managed memory", on_device.bytes()),
            ("device files", device_files.without(on_device.iter()).bytes()),
            ("swapped out", swapped.bytes()),
            ("unreadable", remote.bytes_refused),
        ];
        let skipped = skipped.into_iter().filter(|(_, bytes)| *bytes != 0).map(|(why, bytes)| (why.into(), bytes));
        let caveats = caveat.into_iter().chain((swapped.bytes() != 0).then_some(Caveat::Swapped)).collect();
        Ok(Self { blocks, pointers, bytes_read: remote.bytes_read, skipped: skipped.collect(), caveats })
    }

    pub fn verdicts(self) -> impl Iterator<Item = (LiveBlock, Verdict)> {
        let Self { blocks, pointers, caveats, .. } = self;
        let has_gaps = caveats.contains(&Caveat::Swapped);
        let verdicts = classify::classify(&blocks, pointers);
        blocks.into_iter().zip(verdicts).filter(|(block, _)| !block.uncertain).map(move |(block, verdict)| {
            let is_uncertain = has_gaps && verdict.class != Class::Reachable;
            let verdict = if is_uncertain { Verdict { class: Class::Possible, indirect_bytes: 0 } } else { verdict };
            (block.live(), verdict)
        })
    }
}
