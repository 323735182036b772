//! Joins a census to the sites of a trace, by the addresses of their blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::saved::{HeldBlock, SiteHolder};
use crate::{
    model::{Merge, SiteId},
    topics::memory::fold::Entry,
};

/// A block that is younger than this, or than the part of its site's oldest block that the next gives, is left out.
const MIN_AGE_NS: u64 = 500_000_000;
const YOUNG_PART: u64 = 4;
/// PyTorch rounds the size of a block up to a multiple of this.
const GRAIN: u64 = 512;

/// How much of a growing site a census has seen.
#[derive(Clone, Copy)]
pub struct Coverage {
    /// Its live bytes when the census had ended.
    pub held: u64,
    /// Those whose holder it looked for.
    pub seen: u64,
}

/// Returns what holds the older blocks of the `growing` sites. `live` has the blocks that outlasted a census which began
/// at `began_ns`, on the events' clock.
///
/// A site's young blocks mostly belong to the current step. Their holder will let go of them, and is innocent.
pub fn site_holders<'a>(
    found: &[HeldBlock],
    live: impl Iterator<Item = (u64, &'a Entry)>,
    growing: &BTreeSet<SiteId>,
    began_ns: u64,
) -> Vec<SiteHolder> {
    let age = |entry: &Entry| began_ns.saturating_sub(entry.born_ns);
    let live: Vec<_> = live.filter(|(_, entry)| growing.contains(&entry.site)).collect();
    let mut least_ages = FxHashMap::default();
    for (_, entry) in &live {
        let least = least_ages.entry(entry.site).or_insert(MIN_AGE_NS);
        *least = (age(entry) / YOUNG_PART).max(*least);
    }
    let found: FxHashMap<_, _> = found.iter().map(|block| (block.address, block)).collect();
    let mut sums = BTreeMap::<(SiteId, Option<Arc<str>>), u64>::new();
    for (address, entry) in live.into_iter().filter(|(_, entry)| age(entry) >= least_ages[&entry.site]) {
        // A tensor at the start of a larger block, such as a segment of a pool, does not hold all of that.
        let block = found.get(&address).filter(|block| block.bytes.div_ceil(GRAIN) == entry.bytes.div_ceil(GRAIN));
        sums.entry((entry.site, block.and_then(|block| block.held_by.clone()))).or_default().absorb(&entry.bytes);
    }
    sums.into_iter().map(|((site, held_by), bytes)| SiteHolder { site, held_by, bytes }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_old_blocks_of_growing_sites_are_joined_and_only_to_tensors_of_their_size() {
        const SECOND: u64 = 1_000_000_000;
        // Each has its site, its age in seconds, its bytes, and the bytes and the holder that the census found.
        let blocks = [
            (0, 40, 1024, 1000, "history[*]"),
            (0, 10, 1024, 1024, "history[*]"),
            (0, 9, 1024, 1024, "step.<locals>.loss"),
            (0, 20, 4096, 1024, "first_in_segment"),
            (1, 40, 1024, 1024, "model.parameters()[*]"),
            (2, 0, 1024, 1024, "step.<locals>.batch"),
        ];
        let live = blocks.map(|(site, age, bytes, ..)| Entry::new(SiteId(site), bytes, (100 - age) * SECOND));
        let found = (0..).zip(blocks).map(|(address, (.., bytes, holder))| HeldBlock {
            address,
            bytes,
            held_by: Some(holder.into()),
        });
        let growing = [SiteId(0), SiteId(2)].into();
        let joined = site_holders(&Vec::from_iter(found), (0..).zip(&live), &growing, 100 * SECOND);
        let joined: Vec<_> = joined.iter().map(|it| (it.site.0, it.held_by.as_deref(), it.bytes)).collect();
        assert_eq!(joined, [(0, None, 4096), (0, Some("history[*]"), 2048)]);
    }
}
