//! Matches frees with the live blocks of one process, in whichever order their records come.

use rustc_hash::FxHashMap;

use super::{Entry, Removal, Sites, stores::Store};
use crate::model::Quality;

/// How long after its address was reused a block's free may still be on its way.
pub const FREE_GRACE_NS: u64 = 10_000_000_000;

/// Whether the end of a context takes a block with it.
pub enum Survival {
    Stays,
    Goes,
    Unsure,
}

pub struct Ledger<S: Store> {
    pub blocks: S,
    /// Addresses that were handed out again before the free that released them returned: how many such frees are
    /// still to come, and since when.
    pending_frees: FxHashMap<S::Key, (u64, u64)>,
    /// A free may have been lost at any time up to this.
    uncertain_until_ns: u64,
    misses_frees: bool,
}

impl<S: Store> Default for Ledger<S> {
    fn default() -> Self {
        Self { blocks: S::default(), pending_frees: FxHashMap::default(), uncertain_until_ns: 0, misses_frees: false }
    }
}

impl<S: Store> Ledger<S> {
    #[inline]
    pub fn allocate(&mut self, key: S::Key, mut block: S::Block, took_ns: u64, sites: &mut Sites) {
        block.as_mut().region = sites.regions.current;
        let born_ns = block.as_mut().born_ns;
        if born_ns <= self.uncertain_until_ns {
            sites.mark_uncertain(block.as_mut());
        }
        if let Some(mut displaced) = self.blocks.insert(key, block) {
            sites.remove(displaced.as_mut(), Removal::Freed { at_ns: born_ns, took_ns: 0 });
            let pending_frees = self.pending_frees.entry(key).or_default();
            *pending_frees = (pending_frees.0 + 1, born_ns);
        }
        sites.add(block.as_mut(), took_ns);
    }

    /// Applies a successful free that was entered at `start_ns`, if its block is here.
    #[inline]
    pub fn take(&mut self, key: S::Key, start_ns: u64, took_ns: u64, sites: &mut Sites) -> Option<Entry> {
        let mut block = self.blocks.remove(key)?;
        // A block that was born after the free began is a later one at the same address.
        if block.as_mut().born_ns > start_ns {
            self.blocks.insert(key, block);
            return None;
        }
        sites.remove(block.as_mut(), Removal::Freed { at_ns: start_ns, took_ns });
        Some(*block.as_mut())
    }

    pub fn born_since(&mut self, key: S::Key, since_ns: u64) -> bool {
        self.blocks.get_mut(key).is_some_and(|block| block.as_mut().born_ns >= since_ns)
    }

    /// Accounts for a free that [`Self::take`] found no block for.
    pub fn free_of_no_block(&mut self, key: S::Key, quality: &mut Quality) {
        match self.pending_frees.get_mut(&key) {
            Some((count @ 1.., _)) => *count -= 1,
            _ => quality.unknown_frees += 1,
        }
    }

    /// Gives up on frees that are long overdue at `now_ns`.
    pub fn settle(&mut self, now_ns: u64, quality: &mut Quality) {
        self.pending_frees.retain(|_, (count, since_ns)| {
            let overdue = now_ns.saturating_sub(*since_ns) > FREE_GRACE_NS;
            if overdue && !self.misses_frees {
                quality.missed_frees += *count;
            }
            *count != 0 && !overdue
        });
    }

    /// Notes that frees go unseen between windows, so that an address which is handed out again is no sign of a loss.
    pub fn expect_no_frees(&mut self) {
        self.misses_frees = true;
    }

    /// Marks a block as uncertain, after a free whose result was not seen.
    pub fn mark_uncertain(&mut self, key: S::Key, sites: &mut Sites) {
        if let Some(block) = self.blocks.get_mut(key) {
            sites.mark_uncertain(block.as_mut());
        }
    }

    /// Marks blocks as uncertain after frees were lost, the last at `until_ns`. That covers allocations still queued
    /// too.
    pub fn mark_all_uncertain(&mut self, until_ns: u64, sites: &mut Sites) {
        if until_ns > self.uncertain_until_ns {
            self.uncertain_until_ns = until_ns;
            self.for_each(|entry| {
                if entry.born_ns <= until_ns {
                    sites.mark_uncertain(entry);
                }
            });
        }
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Entry)) {
        self.blocks.retain(|block| {
            visit(block.as_mut());
            true
        });
    }

    pub fn release(&mut self, cause: &'static str, sites: &mut Sites, survival: impl Fn(&S::Block) -> Survival) {
        self.blocks.retain(|block| {
            let survival = survival(block);
            match survival {
                Survival::Stays => {}
                Survival::Goes => sites.remove(block.as_mut(), Removal::ReleasedBy(cause)),
                Survival::Unsure => sites.mark_uncertain(block.as_mut()),
            }
            !matches!(survival, Survival::Goes)
        });
    }
}
