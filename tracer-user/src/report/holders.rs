//! The sites behind what a region still holds.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Holder, Origin, StackCache, incidents::join_holders};
use crate::model::{Amount, Merge, Recording, SiteId};

/// By the name of a region, the sites that allocated in it or in one inside it. What still holds most comes first.
pub fn holders_by_region(recording: &Recording, stacks: &mut StackCache) -> BTreeMap<Arc<str>, Vec<Holder>> {
    let (regions, mut held) = (&recording.tables.regions, BTreeMap::<Arc<str>, BTreeMap<SiteId, Amount>>::new());
    for ((region, site), totals) in &regions.sites {
        let mut names: Vec<_> = regions.lineage(Some(*region)).map(|region| &region.name).collect();
        // A region that is inside itself holds its bytes once.
        names.sort();
        names.dedup();
        for name in names {
            held.entry(name.clone()).or_default().entry(*site).or_default().absorb(&totals.live());
        }
    }
    let holders = held.into_iter().map(|(name, sites)| {
        let holders = sites.into_iter().filter_map(|(id, Amount { bytes, blocks })| {
            Some(Holder { bytes, blocks, origin: Origin::new(recording, recording.tables.sites.get(&id)?, stacks) })
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_cached_key(|holder| Reverse(holder.bytes));
        (name, join_holders(holders))
    });
    holders.collect()
}
