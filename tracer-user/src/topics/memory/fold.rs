//! Keeps the running totals of every allocation site, ledger and memory space.

mod allocation_times;
pub mod driver_stacks;
mod estimates;
pub mod ledger;
pub mod mappings;
pub mod recent_frees;
mod shutdown;
pub mod snapshot;
pub mod stores;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use self::{allocation_times::AllocationTimes, shutdown::LastWork};
use crate::{
    model::{
        Amount, Class, Interval, LedgerKey, Level, Merge, Shutdown, Site, SiteId, Tables, Totals, Trend,
        collections::grow_to,
    },
    probes::api::{Row, RowId, Space},
    symbols::StackId,
    target::ProcessId,
    topics::regions::fold::sites::{RegionSites, RegionTag},
};

/// How many of a site's latest frees an allocation can repeat.
const RECENT_FREES: usize = 8;
/// At the end of a run, memory is given back each time that this many sites have been moved out.
const MOVED_AT_ONCE: usize = 4096;

/// What a ledger keeps of a live block. There can be tens of millions.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub bytes: u64,
    /// When its allocation returned.
    pub born_ns: u64,
    pub site: SiteId,
    pub state: ScanState,
    pub region: RegionTag,
}

const _: () = assert!(size_of::<Entry>() == 24);

impl Entry {
    pub fn new(site: SiteId, bytes: u64, born_ns: u64) -> Self {
        Self { bytes, born_ns, site, state: ScanState::Unscanned, region: RegionTag::default() }
    }

    fn amount(&self) -> Amount {
        Amount { blocks: 1, bytes: self.bytes }
    }
}

impl AsMut<Entry> for Entry {
    fn as_mut(&mut self) -> &mut Entry {
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanState {
    Unscanned,
    /// Its release may have been missed.
    Uncertain,
    Classed(Class),
}

#[derive(Clone, Copy, Debug)]
pub enum Removal {
    Freed { at_ns: u64, took_ns: u64 },
    ReleasedBy(&'static str),
}

#[derive(Default)]
pub struct Sites {
    pub regions: RegionSites,
    pub work: LastWork,
    /// A cache of the site that each stack led to last. Index 0 is for calls with no stack, and the rest go by stack
    /// id.
    by_stack: Vec<Option<(LedgerKey, RowId, SiteId)>>,
    by_row: FxHashMap<(LedgerKey, RowId, Option<StackId>), SiteId>,
    /// Variants of a function share a site.
    by_name: FxHashMap<(LedgerKey, &'static str, Option<StackId>), SiteId>,
    sites: Vec<OpenSite>,
    changed: Vec<SiteId>,
    /// Set for the last checkpoint, which leaves the sites to [`Self::into_changed`].
    pub is_ending: bool,
    /// The names of the allocators, which the sites share.
    allocators: FxHashMap<&'static str, Arc<str>>,
    ledgers: Vec<(LedgerKey, RunningTotals)>,
    spaces: [RunningTotals; Space::WITH_TENSORS.len()],
}

struct OpenSite {
    site: Site,
    /// The index of its ledger in `ledgers`.
    ledger: usize,
    running: RunningTotals,
    allocation_times: AllocationTimes,
    /// The size of each of its latest frees, and the time that the free took.
    recent_frees: Vec<(u64, u64)>,
    /// The site as it stood after its process's latest work, timed on the events' clock. It is noted at the site's
    /// first change after that work, so that the work itself need not visit every site.
    after_work: Shutdown,
    /// It is `None` until a window has ended.
    windows: Option<Box<estimates::Windows>>,
}

impl OpenSite {
    fn after(&self, work_ns: u64) -> Shutdown {
        match self.after_work.at_ns == work_ns {
            true => self.after_work,
            false => Shutdown { at_ns: work_ns, held: self.running.totals.live(), oldest_ns: self.site.oldest_ns },
        }
    }

    /// Returns the sum for the blocks in a state. Unscanned blocks have none, since they are what is left.
    fn share(&mut self, state: ScanState) -> Option<&mut Amount> {
        match state {
            ScanState::Unscanned => None,
            ScanState::Uncertain => Some(&mut self.site.uncertain),
            ScanState::Classed(class) => Some(self.site.classes.entry(class).or_default()),
        }
    }

    fn leave(&mut self, state: ScanState, amount: Amount) {
        if let Some(share) = self.share(state) {
            *share = share.less(amount);
        }
    }
}

/// Totals, with the level of the live bytes in this interval.
#[derive(Default)]
struct RunningTotals {
    totals: Totals,
    level: Level,
    changed: bool,
    /// In a space's totals, the live bytes of processes that have exited.
    exited_bytes: u64,
}

impl RunningTotals {
    #[inline]
    fn change(&mut self, total: impl Fn(&mut Totals) -> &mut Amount, amount: Amount) {
        total(&mut self.totals).absorb(&amount);
        let live = self.totals.live().bytes.saturating_sub(self.exited_bytes);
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
    #[inline(always)]
    pub fn site(&mut self, ledger: LedgerKey, row: &'static Row, stack: Option<StackId>) -> SiteId {
        let at = stack.map_or(0, |stack| stack.0 as usize + 1);
        match self.by_stack.get(at) {
            Some(Some((known, by, id))) if (*known, *by) == (ledger, row.id) => *id,
            _ => {
                let id = self.find_site(ledger, row, stack);
                *grow_to(&mut self.by_stack, at) = Some((ledger, row.id, id));
                id
            }
        }
    }

    fn find_site(&mut self, ledger: LedgerKey, row: &'static Row, stack: Option<StackId>) -> SiteId {
        if let Some(id) = self.by_row.get(&(ledger, row.id, stack)) {
            return *id;
        }
        let next = SiteId(self.sites.len() as u32);
        let id = *self.by_name.entry((ledger, row.name, stack)).or_insert(next);
        if id == next {
            self.open(ledger, row.name, stack);
        }
        self.by_row.insert((ledger, row.id, stack), id);
        id
    }

    fn open(&mut self, key: LedgerKey, allocator: &'static str, stack: Option<StackId>) {
        let allocator = self.allocators.entry(allocator).or_insert_with(|| allocator.into()).clone();
        let ledger = self.ledgers.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
            self.ledgers.push((key, RunningTotals::default()));
            self.ledgers.len() - 1
        });
        self.sites.push(OpenSite {
            site: Site::new(key, allocator, stack),
            ledger,
            running: RunningTotals::default(),
            allocation_times: AllocationTimes::default(),
            recent_frees: Vec::new(),
            after_work: Shutdown::default(),
            windows: None,
        });
    }

    /// Returns the live bytes of each ledger of device memory.
    pub fn device_ledgers(&self) -> impl Iterator<Item = (LedgerKey, u64)> {
        let ledgers = self.ledgers.iter().filter(|(key, _)| key.space == Space::Device);
        ledgers.map(|(key, running)| (*key, running.totals.live().bytes))
    }

    /// Notes a process's exit. Its blocks stay in the totals, as never freed, and add to no later peak or level.
    pub fn exit(&mut self, process: ProcessId) {
        for id in (0..self.sites.len() as u32).map(SiteId) {
            let open = &mut self.sites[id.0 as usize];
            let live = open.running.totals.live();
            if open.site.ledger.process != process || open.site.has_exited || live == Amount::default() {
                continue;
            }
            let space = &mut self.spaces[open.site.ledger.space as usize];
            if open.site.at_peak.0 != space.totals.peak_bytes {
                open.site.at_peak = (space.totals.peak_bytes, live);
            }
            open.site.has_exited = true;
            space.exited_bytes.absorb(&live.bytes);
            self.touch(id);
        }
    }

    /// Notes how the sites of a process stood when its shutdown began. Both times are on the events' clock.
    pub fn shut_down(&mut self, process: ProcessId, exit_ns: u64, origin_ns: u64) {
        for id in (0..self.sites.len() as u32).map(SiteId) {
            let open = &self.sites[id.0 as usize];
            let work_ns =
                self.work.shutdown_ns(open.site.ledger, exit_ns).filter(|_| open.site.ledger.process == process);
            if let Some(then) = work_ns.map(|work_ns| open.after(work_ns)).filter(|then| then.held.blocks != 0) {
                self.touch(id).site.shutdown = Some(Shutdown { at_ns: then.at_ns.saturating_sub(origin_ns), ..then });
            }
        }
    }

    /// Returns a site's bytes per second, if it was growing at a time of the run.
    pub fn growth(&self, id: SiteId, at_ns: u64) -> Option<u64> {
        let (trend, rate) = self.sites[id.0 as usize].site.history.trend(at_ns)?;
        (trend == Trend::Growing).then_some(rate as u64)
    }

    /// Returns whether a space has more unfreed bytes than it ever held at once, as it can after a process exits.
    pub fn outlives_its_peak(&self, space: Space) -> bool {
        let totals = self.spaces[space as usize].totals;
        totals.live().bytes > totals.peak_bytes
    }

    pub fn ledger_of(&self, entry: &Entry) -> LedgerKey {
        self.sites[entry.site.0 as usize].site.ledger
    }

    pub fn stack_of(&self, entry: &Entry) -> Option<StackId> {
        self.sites[entry.site.0 as usize].site.stack
    }

    pub fn totals(&self, space: Space) -> Totals {
        self.spaces[space as usize].totals
    }

    /// Returns what the wanted ledgers hold in all, and what each of their sites holds, largest first.
    pub fn holders(&self, wanted: impl Fn(LedgerKey) -> bool) -> (Amount, Vec<(SiteId, Amount)>) {
        let is_holder =
            |(id, held): &(SiteId, Amount)| held.blocks > 0 && wanted(self.sites[id.0 as usize].site.ledger);
        let (mut holders, mut live) = (Vec::from_iter(self.held().filter(is_holder)), Amount::default());
        holders.iter().for_each(|(_, held)| live.absorb(held));
        holders.sort_by_key(|(_, held)| Reverse(held.bytes));
        (live, holders)
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry, took_ns: u64) {
        let open = self.change(entry, |totals| &mut totals.allocated, entry.amount());
        open.allocation_times.add(entry.born_ns);
        let churn = &mut open.site.churn;
        churn.sizes.record(entry.bytes);
        churn.allocs_ns.absorb(&Some(took_ns));
        if let Some(at) = open.recent_frees.iter().rposition(|(bytes, _)| *bytes == entry.bytes) {
            churn.repeats.absorb(&entry.amount());
            churn.repeats_ns += took_ns + open.recent_frees.remove(at).1;
        }
        let (ledger, stack) = (open.site.ledger, open.site.stack);
        self.work.allocated(ledger, stack, entry.born_ns);
    }

    #[inline]
    pub fn remove(&mut self, entry: &Entry, removal: Removal) {
        let open = match removal {
            Removal::Freed { at_ns, took_ns } => {
                let open = self.change(entry, |totals| &mut totals.freed, entry.amount());
                open.site.churn.lifetimes.record(at_ns.saturating_sub(entry.born_ns));
                if open.recent_frees.len() == RECENT_FREES {
                    open.recent_frees.remove(0);
                }
                open.recent_frees.push((entry.bytes, took_ns));
                open
            }
            Removal::ReleasedBy(cause) => {
                let open = self.change(entry, |totals| &mut totals.released, entry.amount());
                open.site.released_by.entry(Arc::from(cause)).or_default().absorb(&entry.amount());
                open
            }
        };
        open.leave(entry.state, entry.amount());
        open.allocation_times.remove(entry.born_ns);
    }

    /// Frees part of a block.
    pub fn shrink(&mut self, entry: &mut Entry, bytes: u64) {
        let amount = Amount { blocks: 0, bytes };
        self.change(entry, |totals| &mut totals.freed, amount).leave(entry.state, amount);
        entry.bytes -= bytes;
    }

    /// Notes that the block's release may have been missed.
    pub fn mark_uncertain(&mut self, entry: &mut Entry) {
        self.set_state(entry, ScanState::Uncertain);
    }

    pub fn set_state(&mut self, entry: &mut Entry, state: ScanState) {
        if entry.state != state {
            let open = self.touch(entry.site);
            open.leave(std::mem::replace(&mut entry.state, state), entry.amount());
            open.share(state).into_iter().for_each(|share| share.absorb(&entry.amount()));
        }
    }

    pub fn add_indirect(&mut self, entry: &Entry, bytes: u64) {
        self.touch(entry.site).site.indirect_bytes.absorb(&bytes);
    }

    pub fn forget_indirect(&mut self, process: ProcessId) {
        for id in (0..self.sites.len() as u32).map(SiteId) {
            let site = &self.sites[id.0 as usize].site;
            if site.ledger.process == process && site.indirect_bytes != 0 {
                self.touch(id).site.indirect_bytes = 0;
            }
        }
    }

    #[inline]
    fn touch(&mut self, id: SiteId) -> &mut OpenSite {
        let open = &mut self.sites[id.0 as usize];
        if !std::mem::replace(&mut open.running.changed, true) {
            self.changed.push(id);
        }
        open
    }

    #[inline]
    fn change(
        &mut self,
        entry: &Entry,
        total: impl Fn(&mut Totals) -> &mut Amount + Copy,
        amount: Amount,
    ) -> &mut OpenSite {
        let id = entry.site;
        self.regions.change(entry.region, id, total, amount);
        self.touch(id);
        let open = &mut self.sites[id.0 as usize];
        let space = &mut self.spaces[open.site.ledger.space as usize];
        // A new peak touches no site. Each notes what it held at the peak when it next changes.
        if open.site.at_peak.0 != space.totals.peak_bytes {
            open.site.at_peak = (space.totals.peak_bytes, open.running.totals.live());
        }
        open.after_work = open.after(self.work.latest_ns(open.site.ledger));
        space.change(total, amount);
        self.ledgers[open.ledger].1.change(total, amount);
        open.running.change(total, amount);
        open
    }

    /// Returns what each site holds now, if anything.
    pub fn held(&self) -> impl Iterator<Item = (SiteId, Amount)> {
        let live = (0..).map(SiteId).zip(self.sites.iter().map(|open| open.running.totals.live()));
        live.filter(|(_, amount)| *amount != Amount::default())
    }

    /// Writes out what changed in the interval. `origin_ns` is the run's time 0 on the events' clock.
    pub fn checkpoint(&mut self, origin_ns: u64, interval: &mut Interval, tables: &mut Tables) {
        self.regions.checkpoint(&mut interval.region_counts, &mut tables.regions);
        for id in self.changed.iter().copied() {
            let OpenSite { site, running, allocation_times, .. } = &mut self.sites[id.0 as usize];
            site.history.push(interval.start_ns, interval.end_ns, running.close());
            site.totals = running.totals;
            site.classes.retain(|_, amount| *amount != Amount::default());
            site.oldest_ns = allocation_times.oldest_ns().map(|born_ns| born_ns.saturating_sub(origin_ns));
            tables.sites.extend((!self.is_ending).then(|| (id, site.clone())));
        }
        if !self.is_ending {
            self.changed.clear();
        }
        for (key, running) in self.ledgers.iter_mut().filter(|(_, running)| running.changed) {
            running.close();
            tables.ledgers.insert(*key, running.totals);
        }
        for (space, running) in Space::WITH_TENSORS.into_iter().zip(&mut self.spaces) {
            if running.changed {
                tables.spaces.insert(space, running.totals);
            }
            if running.totals.allocated.blocks != 0 {
                interval.memory.insert(space, running.close());
            }
        }
    }

    /// Returns the sites that changed in the last interval of a run. An exit changes them all, so they are moved and
    /// not copied.
    pub fn into_changed(self) -> BTreeMap<SiteId, Site> {
        let Self { mut sites, mut changed, .. } = self;
        changed.sort_unstable();
        let mut moved = BTreeMap::new();
        for (count, id) in changed.into_iter().rev().enumerate() {
            sites.truncate(id.0 as usize + 1);
            moved.extend(sites.pop().map(|open| (id, open.site)));
            if count % MOVED_AT_ONCE == 0 {
                sites.shrink_to_fit();
            }
        }
        moved
    }
}
