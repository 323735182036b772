//! Follows one process's stream-ordered pools. Their blocks are in the ledger; what a pool keeps in reserve is not
//! seen.

pub mod virtual_memory;

use rustc_hash::FxHashMap;

use crate::{
    collect::event::{BlockId, MemoryLocation as Location, PoolAction},
    model::{Amount, Merge, PoolOrigin, PoolUsage, Totals},
    probes::api::Space,
};

/// The most pools of one process that have their own totals. The blocks of later ones are still in the ledger.
const MAX_POOLS: usize = 256;

#[derive(Clone, Copy)]
pub struct Pool {
    pub location: Location,
    /// The pool's index in `usage`, which may be past its end.
    number: usize,
}

#[derive(Default)]
pub struct Pools {
    from_start: bool,
    opened: usize,
    pub usage: Vec<PoolUsage>,
    by_handle: FxHashMap<u64, Pool>,
    defaults: FxHashMap<Location, Pool>,
    /// The current pool of each device on which that may not be the default one.
    current: FxHashMap<Option<u32>, Pool>,
    blocks: FxHashMap<BlockId, (usize, u64)>,
}

impl Pools {
    pub fn new(from_start: bool) -> Self {
        Self { from_start, ..Self::default() }
    }

    fn open(&mut self, origin: PoolOrigin, location @ (space, device): Location) -> Pool {
        let number = self.opened;
        self.opened += 1;
        let is_fresh = origin == PoolOrigin::Created || (origin == PoolOrigin::Default && self.from_start);
        let release_threshold = is_fresh.then_some(0);
        let usage = PoolUsage { origin, space, device, totals: Totals::default(), release_threshold, destroyed: false };
        self.usage.extend((number < MAX_POOLS).then_some(usage));
        Pool { location, number }
    }

    pub fn of_handle(&mut self, handle: u64) -> Pool {
        let known = self.by_handle.get(&handle).copied();
        let pool = known.unwrap_or_else(|| self.open(PoolOrigin::Unknown, (Space::Device, None)));
        *self.by_handle.entry(handle).or_insert(pool)
    }

    fn default_at(&mut self, location: Location) -> Pool {
        let pool = self.defaults.get(&location).copied().unwrap_or_else(|| self.open(PoolOrigin::Default, location));
        *self.defaults.entry(location).or_insert(pool)
    }

    /// Returns the pool that a device allocates from unless it is given another.
    pub fn of_device(&mut self, device: Option<u32>) -> Pool {
        match self.current.get(&device) {
            Some(pool) => *pool,
            None if self.from_start => self.default_at((Space::Device, device)),
            None => {
                let pool = self.open(PoolOrigin::Unknown, (Space::Device, device));
                *self.current.entry(device).or_insert(pool)
            }
        }
    }

    fn usage_of(&mut self, pool: Pool) -> Option<&mut PoolUsage> {
        self.usage.get_mut(pool.number)
    }

    pub fn apply(&mut self, handle: u64, action: PoolAction) {
        let pool = match action {
            PoolAction::Create(location) => self.open(PoolOrigin::Created, location),
            PoolAction::IsDefault(location) => self.default_at(location),
            PoolAction::IsCurrent(_) if self.by_handle.contains_key(&handle) => return,
            PoolAction::IsCurrent(device) => self.of_device(Some(device)),
            PoolAction::MakeCurrent(device) => {
                let pool = Pool { location: (Space::Device, Some(device)), ..self.of_handle(handle) };
                *self.current.entry(Some(device)).insert_entry(pool).get()
            }
            PoolAction::SetThreshold(bytes) => {
                let pool = self.of_handle(handle);
                return self.usage_of(pool).into_iter().for_each(|usage| usage.release_threshold = bytes);
            }
            // Its blocks stay until they are freed, and its device goes back to the default pool.
            PoolAction::Destroy => {
                let Some(pool) = self.by_handle.remove(&handle) else { return };
                self.current.retain(|_, current| current.number != pool.number);
                return self.usage_of(pool).into_iter().for_each(|usage| usage.destroyed = true);
            }
        };
        self.by_handle.insert(handle, pool);
    }

    pub fn allocate(&mut self, pool: Pool, block: BlockId, bytes: u64) {
        let Some(PoolUsage { totals, .. }) = self.usage.get_mut(pool.number) else { return };
        self.blocks.insert(block, (pool.number, bytes));
        totals.allocated.absorb(&Amount { blocks: 1, bytes });
        totals.peak_bytes = totals.peak_bytes.max(totals.live().bytes);
    }

    /// Returns whether the block was a pool's.
    #[inline]
    pub fn free(&mut self, block: BlockId) -> bool {
        if self.blocks.is_empty() {
            return false;
        }
        let Some((at, bytes)) = self.blocks.remove(&block) else { return false };
        self.usage[at].totals.freed.absorb(&Amount { blocks: 1, bytes });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_that_are_not_listed_are_still_told_apart() {
        let (mut pools, last) = (Pools::new(true), MAX_POOLS as u64 + 1);
        (0..=last).for_each(|handle| pools.apply(handle, PoolAction::Create((Space::Device, Some(0)))));
        pools.apply(last, PoolAction::MakeCurrent(0));
        pools.apply(last - 1, PoolAction::Destroy);
        assert_eq!((pools.of_device(Some(0)).number, pools.usage.len()), (last as usize, MAX_POOLS));
    }
}
