//! Keeps the share that each region has in each site's blocks.

use rustc_hash::FxHashMap;

use crate::model::{Amount, Merge, RegionCounts, RegionId, RegionTables, SiteId, Totals};

/// The most pairs of region and site that are kept. Blocks of a later pair are in no region.
const MAX_PAIRS: usize = 1_000_000;

/// A block's region in two bytes, which is what the entry of a live block has to spare.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegionTag(u16);

#[derive(Default)]
pub struct RegionSites {
    /// The region of the call that is being applied.
    pub current: RegionTag,
    /// The totals of each pair, and whether the pair is in `changed`.
    totals: FxHashMap<(RegionId, SiteId), (Totals, bool)>,
    changed: Vec<(RegionId, SiteId)>,
    left_out: u64,
}

impl RegionSites {
    #[inline]
    pub fn enter(&mut self, region: Option<RegionId>) {
        self.current = RegionTag(region.map_or(0, |region| region.0 + 1));
    }

    #[inline]
    pub fn change(&mut self, tag: RegionTag, site: SiteId, total: impl Fn(&mut Totals) -> &mut Amount, amount: Amount) {
        let Some(region) = tag.0.checked_sub(1) else { return };
        let key = (RegionId(region), site);
        if self.totals.len() == MAX_PAIRS && !self.totals.contains_key(&key) {
            return self.left_out += 1;
        }
        let (totals, is_changed) = self.totals.entry(key).or_default();
        total(totals).absorb(&amount);
        totals.peak_bytes = totals.peak_bytes.max(totals.live().bytes);
        if !std::mem::replace(is_changed, true) {
            self.changed.push(key);
        }
    }

    pub fn checkpoint(&mut self, counts: &mut RegionCounts, tables: &mut RegionTables) {
        counts.unattributed += std::mem::take(&mut self.left_out);
        for key in self.changed.drain(..) {
            let (totals, is_changed) = self.totals.entry(key).or_default();
            *is_changed = false;
            tables.sites.insert(key, *totals);
        }
    }
}
