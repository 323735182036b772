//! The running totals of every site, ledger and space.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Amount, History, Interval, LedgerKey, Level, Merge, Site, SiteId, Tables, Totals};
use crate::{probes::api::Space, symbols::StackId};

/// Ages are kept to within 2^22 ns, about 4 ms.
const BIRTH_SHIFT: u32 = 22;

/// What the books need to know of a live block.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub site: SiteId,
    pub bytes: u64,
    /// When its allocation returned.
    pub born_ns: u64,
    pub uncertain: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Freed,
    ReleasedBy(&'static str),
}

#[derive(Default)]
pub struct Sites {
    ids: FxHashMap<(LedgerKey, &'static str, Option<StackId>), SiteId>,
    sites: Vec<OpenSite>,
    changed: Vec<SiteId>,
    ledgers: FxHashMap<LedgerKey, Tally>,
    spaces: BTreeMap<Space, Tally>,
}

struct OpenSite {
    site: Site,
    tally: Tally,
    /// Live blocks by the time of their birth.
    births: BTreeMap<u64, u64>,
}

/// Totals, with the course of the live bytes in this interval.
#[derive(Default)]
struct Tally {
    totals: Totals,
    level: Level,
    changed: bool,
}

impl Tally {
    fn change(&mut self, change: impl Fn(&mut Totals) -> &mut Amount, bytes: u64) {
        change(&mut self.totals).absorb(&Amount { blocks: 1, bytes });
        let live = self.totals.live().bytes;
        self.totals.peak_bytes = self.totals.peak_bytes.max(live);
        self.level.absorb(&Level::flat(live));
        self.changed = true;
    }

    /// Ends the interval, and returns its level.
    fn close(&mut self) -> Level {
        self.changed = false;
        let next = Level::flat(self.level.last);
        std::mem::replace(&mut self.level, next)
    }
}

impl Sites {
    pub fn site(&mut self, ledger: LedgerKey, allocator: &'static str, stack: Option<StackId>) -> SiteId {
        *self.ids.entry((ledger, allocator, stack)).or_insert_with(|| {
            let site = Site {
                ledger,
                allocator: allocator.into(),
                stack,
                totals: Totals::default(),
                uncertain: Amount::default(),
                released_by: BTreeMap::new(),
                oldest_ns: None,
                history: History::default(),
            };
            self.sites.push(OpenSite { site, tally: Tally::default(), births: BTreeMap::new() });
            SiteId(self.sites.len() as u32 - 1)
        })
    }

    pub fn ledger_of(&self, entry: &Entry) -> LedgerKey {
        self.sites[entry.site.0 as usize].site.ledger
    }

    pub fn add(&mut self, entry: &Entry) {
        let open = self.change(entry, |totals| &mut totals.allocated);
        *open.births.entry(entry.born_ns >> BIRTH_SHIFT).or_default() += 1;
    }

    pub fn remove(&mut self, entry: &Entry, fate: Fate) {
        let open = self.change(entry, |totals| match fate {
            Fate::Freed => &mut totals.freed,
            Fate::ReleasedBy(_) => &mut totals.released,
        });
        if let Fate::ReleasedBy(cause) = fate {
            let released = open.site.released_by.entry(Arc::from(cause)).or_default();
            released.absorb(&Amount { blocks: 1, bytes: entry.bytes });
        }
        if entry.uncertain {
            open.site.uncertain.blocks -= 1;
            open.site.uncertain.bytes = open.site.uncertain.bytes.saturating_sub(entry.bytes);
        }
        if let std::collections::btree_map::Entry::Occupied(mut born) = open.births.entry(entry.born_ns >> BIRTH_SHIFT)
        {
            *born.get_mut() -= 1;
            if *born.get() == 0 {
                born.remove();
            }
        }
    }

    /// Notes that the block's release may have been missed.
    pub fn doubt(&mut self, entry: &mut Entry) {
        if !std::mem::replace(&mut entry.uncertain, true) {
            self.touch(entry.site).site.uncertain.absorb(&Amount { blocks: 1, bytes: entry.bytes });
        }
    }

    fn touch(&mut self, id: SiteId) -> &mut OpenSite {
        let open = &mut self.sites[id.0 as usize];
        if !std::mem::replace(&mut open.tally.changed, true) {
            self.changed.push(id);
        }
        open
    }

    fn change(&mut self, entry: &Entry, amount: impl Fn(&mut Totals) -> &mut Amount + Copy) -> &mut OpenSite {
        let ledger = self.ledger_of(entry);
        self.ledgers.entry(ledger).or_default().change(amount, entry.bytes);
        self.spaces.entry(ledger.space).or_default().change(amount, entry.bytes);
        let open = self.touch(entry.site);
        open.tally.change(amount, entry.bytes);
        open
    }

    /// Writes out what changed in the interval. `origin_ns` is the run's time 0 on the events' clock.
    pub fn checkpoint(&mut self, origin_ns: u64, interval: &mut Interval, tables: &mut Tables) {
        for id in self.changed.drain(..) {
            let OpenSite { site, tally, births } = &mut self.sites[id.0 as usize];
            site.history.push(interval.start_ns, interval.end_ns, tally.close());
            site.totals = tally.totals;
            site.oldest_ns = births.first_key_value().map(|(born, _)| (born << BIRTH_SHIFT).saturating_sub(origin_ns));
            tables.sites.insert(id, site.clone());
        }
        for (key, tally) in self.ledgers.iter_mut().filter(|(_, tally)| tally.changed) {
            tally.close();
            tables.ledgers.insert(*key, tally.totals);
        }
        for (space, tally) in &mut self.spaces {
            if tally.changed {
                tables.spaces.insert(*space, tally.totals);
            }
            interval.memory.insert(*space, tally.close());
        }
    }
}
