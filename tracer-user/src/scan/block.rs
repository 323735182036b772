//! A live block as the scan sees it. A block is held if the program can still reach it through pointers.

use std::ops::Range;

use super::ranges::Ranges;
use crate::{model::LiveBlock, probes::api::Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A heap block. What it points to is held only if it is held itself.
    Heap,
    /// An anonymous mapping. Any pointer into it holds it, and its contents are roots.
    Mapped,
    /// Pinned host memory. Its contents belong to the heap block or mapping that it lies in.
    Pinned,
    /// Device or managed memory, which is never read.
    Device,
    /// An opaque value, which only an equal word holds.
    Handle,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub kind: Kind,
    /// It may have been freed unseen, so it gets no verdict, and counts as held.
    pub uncertain: bool,
    pub space: Space,
    /// The driver keeps its records in this heap block, so a pointer in it holds none of CUDA's blocks.
    pub is_record: bool,
}

impl Block {
    /// Converts the model's live blocks, and sorts them by address.
    pub fn sorted(live: Vec<LiveBlock>) -> Vec<Self> {
        let block = |live: LiveBlock| {
            let kind = match live.space {
                _ if live.is_handle => Kind::Handle,
                Space::Heap => Kind::Heap,
                Space::Mapped => Kind::Mapped,
                Space::Pinned => Kind::Pinned,
                Space::Device | Space::Managed | Space::Tensor => Kind::Device,
            };
            let LiveBlock { address, bytes, uncertain, space, .. } = live;
            Self { address, bytes, kind, uncertain, space, is_record: false }
        };
        let mut blocks: Vec<_> = live.into_iter().map(block).collect();
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }

    pub fn live(&self) -> LiveBlock {
        let Self { address, bytes, kind, uncertain, space, .. } = *self;
        LiveBlock { address, bytes, space, is_handle: kind == Kind::Handle, uncertain }
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }

    /// Returns the values that count as pointers to the block. An empty block has only its address.
    pub fn targets(&self) -> Range<u64> {
        let span = if self.kind == Kind::Handle { 1 } else { self.bytes.max(1) };
        self.address..self.address.saturating_add(span)
    }
}

/// Marks the heap blocks at `addresses`, which the driver allocated. One that has pinned memory in it is left out,
/// since the driver has handed that memory to the program.
pub fn mark_records(blocks: &mut [Block], mut addresses: Vec<u64>) {
    addresses.sort_unstable();
    let pinned: Ranges = ranges_of(blocks, Kind::Pinned).collect();
    for block in blocks.iter_mut().filter(|block| block.kind == Kind::Heap) {
        block.is_record = addresses.binary_search(&block.address).is_ok()
            && pinned.at_or_after(block.address).is_none_or(|pinned| pinned.start >= block.range().end);
    }
}

pub fn ranges_of(blocks: &[Block], kind: Kind) -> impl Iterator<Item = Range<u64>> {
    blocks.iter().filter(move |block| block.kind == kind).map(Block::range)
}
