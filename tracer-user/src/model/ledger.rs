//! The live blocks of one process.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    LedgerKey, Quality,
    devices::Current,
    sites::{Entry, Fate, Sites},
};
use crate::collect::event::BlockId;

/// How long after its address was reused a block's free may still be on its way.
const FREE_GRACE_NS: u64 = 10_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub entry: Entry,
    /// The context that it dies with. Memory from a pool has none.
    pub owner: Option<Current>,
    pub element_bytes: Option<u8>,
}

/// Whether the end of a context takes a block with it.
pub enum Verdict {
    Stays,
    Goes,
    Unsure,
}

#[derive(Default)]
pub struct Ledger {
    blocks: BTreeMap<BlockId, Block>,
    /// Addresses that were handed out again before the free that released them returned: how many such frees are
    /// still to come, and since when.
    owed: FxHashMap<BlockId, (u64, u64)>,
    /// A free may have been lost at any time up to this.
    doubt_until_ns: u64,
}

impl Ledger {
    pub fn allocate(&mut self, id: BlockId, mut block: Block, sites: &mut Sites) {
        if block.entry.born_ns <= self.doubt_until_ns {
            sites.doubt(&mut block.entry);
        }
        if let Some(displaced) = self.blocks.insert(id, block) {
            sites.remove(&displaced.entry, Fate::Freed);
            let owed = self.owed.entry(id).or_default();
            *owed = (owed.0 + 1, block.entry.born_ns);
        }
        sites.add(&block.entry);
    }

    /// Applies a successful free that was entered at `start_ns`.
    pub fn free(&mut self, id: BlockId, start_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        // A block that was born after the free began is a later one at the same address.
        if let std::collections::btree_map::Entry::Occupied(block) = self.blocks.entry(id)
            && block.get().entry.born_ns <= start_ns
        {
            sites.remove(&block.remove().entry, Fate::Freed);
        } else if let Some((count @ 1.., _)) = self.owed.get_mut(&id) {
            *count -= 1;
        } else {
            quality.unknown_frees += 1;
        }
    }

    /// Gives up on frees that are long overdue at `now_ns`.
    pub fn settle(&mut self, now_ns: u64, quality: &mut Quality) {
        self.owed.retain(|_, (count, since_ns)| {
            let overdue = now_ns.saturating_sub(*since_ns) > FREE_GRACE_NS;
            if overdue {
                quality.missed_frees += *count;
            }
            *count != 0 && !overdue
        });
    }

    /// For a free whose result was not seen.
    pub fn doubt(&mut self, id: BlockId, sites: &mut Sites) {
        if let Some(block) = self.blocks.get_mut(&id) {
            sites.doubt(&mut block.entry);
        }
    }

    /// For frees that were lost, the last of them at `until_ns`. It also covers allocations that are still queued.
    pub fn doubt_all(&mut self, until_ns: u64, sites: &mut Sites) {
        self.doubt_until_ns = self.doubt_until_ns.max(until_ns);
        for block in self.blocks.values_mut().filter(|block| block.entry.born_ns <= until_ns) {
            sites.doubt(&mut block.entry);
        }
    }

    pub fn release(&mut self, cause: &'static str, sites: &mut Sites, verdict: impl Fn(&Block) -> Verdict) {
        self.blocks.retain(|_, block| {
            let verdict = verdict(block);
            match verdict {
                Verdict::Stays => {}
                Verdict::Goes => sites.remove(&block.entry, Fate::ReleasedBy(cause)),
                Verdict::Unsure => sites.doubt(&mut block.entry),
            }
            !matches!(verdict, Verdict::Goes)
        });
    }

    /// The ledger of the block that holds an address.
    pub fn locate(&self, address: u64, sites: &Sites) -> Option<LedgerKey> {
        match self.blocks.range(..=BlockId::Address(address)).next_back()? {
            (BlockId::Address(start), block) if address - start < block.entry.bytes => {
                Some(sites.ledger_of(&block.entry))
            }
            _ => None,
        }
    }

    pub fn element_bytes(&self, array: u64) -> Option<u8> {
        self.blocks.get(&BlockId::Array(array))?.element_bytes
    }
}
