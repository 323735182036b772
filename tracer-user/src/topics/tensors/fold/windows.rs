//! Follows tensors that are seen only in windows.
//!
//! Each report carries the allocator's total, so the lowest in a window is its floor, whatever happened in between. The
//! floor says how much is kept, and the window's [survivors](super::survivors) say by which lines.

use std::collections::BTreeMap;

use super::{
    Device, Tensors,
    survivors::{Report, TOLERANCE, Verdict, What, judge},
};
use crate::{
    collect::event::{Call, TensorChange},
    model::{AllocatorStats, AllocatorTotals, Amount, Interval, LedgerKey, Merge, SiteId, collections::push_bounded},
    probes::api::{Row, Space},
    target::ProcessId,
    topics::{
        memory::fold::{Entry, ScanState, Sites},
        sampling::fold::StintEnd,
    },
};

/// Past this many estimates of one device, the older ones of each site are joined.
const MAX_ESTIMATES: usize = 1 << 14;
/// The most survivors of one device that are kept for a census to find.
const MAX_SURVIVORS: usize = 1 << 12;

/// How the length of a window suited the lifetimes of the tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Ample,
    Enough,
    TooShort,
}

#[derive(Default)]
pub(super) struct Windows {
    reports: Vec<Report>,
    row: Option<&'static Row>,
    /// The allocations and frees of the last window.
    counts: (u64, u64),
    /// The floor of the last window, and whether that one was long enough to show it.
    floor: Option<(u64, bool)>,
    /// The blocks that are estimated to be live, oldest first: all their bytes, and their number.
    estimates: Vec<(Entry, u64)>,
    survivors: std::collections::VecDeque<(u64, Entry)>,
    /// By site, the variance of its estimated bytes, and its part of the latest growth.
    spreads: BTreeMap<SiteId, (f64, u64)>,
    /// By how much the floor has risen, on balance, where no site was given the growth.
    unexplained: u64,
}

impl Windows {
    pub fn has_reports(&self) -> bool {
        !self.reports.is_empty()
    }

    /// `born_ns` is when a block that is freed was allocated, if that was seen.
    pub fn report(&mut self, call: &Call, change: TensorChange, allocated: u64, born_ns: Option<u64>) {
        let began_ns = self.reports.first().map_or(u64::MAX, |first| first.at_ns);
        let what = match (change, born_ns.filter(|ns| *ns >= began_ns)) {
            (TensorChange::Alloc { .. }, _) => What::Alloc,
            (TensorChange::Free { .. }, Some(born_ns)) => What::Free { born_ns },
            (TensorChange::Free { bytes, .. }, None) => What::OldFree { bytes },
            (TensorChange::OutOfMemory { .. }, _) => return,
        };
        self.row = Some(call.row);
        self.reports.push(Report { at_ns: call.start_ns, allocated, what });
    }

    /// Frees estimated bytes, the latest first. Returns how many there were.
    pub fn lower(&mut self, bytes: u64, sites: &mut Sites) -> u64 {
        let mut left = bytes;
        while left != 0
            && let Some((entry, blocks)) = self.estimates.last_mut()
        {
            let (freed, is_all) = (left.min(entry.bytes), left >= entry.bytes);
            let gone = if is_all { *blocks } else { freed / entry.bytes.div_ceil(*blocks) };
            sites.free_estimate(entry, Amount { blocks: gone, bytes: freed }, is_all);
            (left, entry.bytes, *blocks) = (left - freed, entry.bytes - freed, *blocks - gone);
            if is_all {
                self.estimates.pop();
            }
        }
        bytes - left
    }

    /// Accounts for a fall of the floor, and returns how much of it the estimates covered.
    ///
    /// Growth that has only just gone to `unnamed`, which has no stack, is taken to have passed again. Beyond that, nothing
    /// shows whose tensors were freed. Any site that is small enough may have freed all it had, and may also have been
    /// given another's growth. So what the fall leaves of such sites goes to `unnamed`.
    fn fall(&mut self, bytes: u64, unnamed: Entry, sites: &mut Sites) -> u64 {
        let latest = self.estimates.iter().rev().take_while(|(entry, _)| entry.site == unnamed.site);
        let passed = self.lower(bytes.min(latest.map(|(entry, _)| entry.bytes).sum()), sites);
        let (bytes, mut totals) = (bytes - passed, BTreeMap::<SiteId, u64>::new());
        self.estimates.iter().for_each(|(entry, _)| *totals.entry(entry.site).or_default() += entry.bytes);
        let is_doubtful = |site: SiteId| site != unnamed.site && totals[&site] as f64 <= TOLERANCE * bytes as f64;
        let mut doubtful = 0;
        for (entry, blocks) in self.estimates.extract_if(.., |(entry, _)| is_doubtful(entry.site)) {
            sites.free_estimate(&entry, Amount { blocks, bytes: entry.bytes }, true);
            doubtful += entry.bytes;
        }
        if let Some(left) = doubtful.checked_sub(bytes) {
            return passed + doubtful - self.raise(left, &[Entry { bytes: left, ..unnamed }], sites);
        }
        self.estimates.sort_by_key(|(entry, _)| entry.site == unnamed.site);
        passed + doubtful + self.lower(bytes - doubtful, sites)
    }

    /// Shares out growth among the sites of some blocks, by their bytes. Returns how much that came to.
    fn raise(&mut self, growth: u64, kept: &[Entry], sites: &mut Sites) -> u64 {
        let mut by_site = BTreeMap::<SiteId, (Entry, u64)>::new();
        for entry in kept {
            let (sum, blocks) = by_site.entry(entry.site).or_insert((Entry { bytes: 0, ..*entry }, 0));
            (sum.bytes, *blocks) = (sum.bytes + entry.bytes, *blocks + 1);
        }
        let (all, is_shared) = (kept.iter().map(|entry| entry.bytes).sum::<u64>().max(1), by_site.len() > 1);
        let scaled = |value: u64| (u128::from(value) * u128::from(growth) / u128::from(all)) as u64;
        let mut raised = 0;
        for (entry, blocks) in by_site.into_values().filter(|(entry, _)| scaled(entry.bytes) != 0) {
            let (entry, blocks) = (Entry { bytes: scaled(entry.bytes), ..entry }, scaled(blocks).max(1));
            sites.keep_estimate(&entry, blocks);
            self.estimates.push((entry, blocks));
            // Half a window holds few steps, so a site's share of it is rough.
            let (variance, latest) = self.spreads.entry(entry.site).or_default();
            *variance += if is_shared { (entry.bytes as f64 / 2.0).powi(2) } else { 0.0 };
            *latest = entry.bytes;
            raised += entry.bytes;
        }
        if self.estimates.len() > MAX_ESTIMATES {
            self.join_old_estimates(sites);
        }
        raised
    }

    fn join_old_estimates(&mut self, sites: &mut Sites) {
        let mut by_site = BTreeMap::<SiteId, (Entry, u64)>::new();
        for (entry, blocks) in self.estimates.drain(..MAX_ESTIMATES * 3 / 4) {
            let Some((sum, count)) = by_site.get_mut(&entry.site) else {
                by_site.insert(entry.site, (entry, blocks));
                continue;
            };
            (sum.bytes, *count) = (sum.bytes + entry.bytes, *count + blocks);
            sites.free_estimate(&entry, Amount::default(), true);
        }
        self.estimates.splice(..0, by_site.into_values());
    }
}

impl Tensors {
    /// Lists the blocks, with their addresses, that the estimates of live bytes were made from.
    pub fn survivors(&self) -> impl Iterator<Item = (u64, &Entry)> {
        self.devices.values().flat_map(|device| &device.windows.survivors).map(|(address, entry)| (*address, entry))
    }

    /// Evaluates a window. Its figures count `times` more times if it `is_sample`, and otherwise those of the last one
    /// that was. The allocators are in `interval` already.
    pub fn settle(
        &mut self,
        process: ProcessId,
        end: StintEnd,
        is_sample: bool,
        times: u64,
        sites: &mut Sites,
        interval: &mut Interval,
    ) -> Option<Fit> {
        let mut fit = None;
        for ordinal in Vec::from_iter(self.devices.keys().copied()) {
            let key = LedgerKey { process, space: Space::Tensor, device: Some(ordinal) };
            if let Some(Device { windows, .. }) = self.devices.get_mut(&ordinal).filter(|_| is_sample) {
                let allocs = windows.reports.iter().filter(|report| report.what == What::Alloc).count() as u64;
                windows.counts = (allocs, windows.reports.len() as u64 - allocs);
            }
            if end.has_window() {
                fit = fit.max(self.settle_device(key, end == StintEnd::Closed, times + 1, sites));
            }
            let Some(Device { stats, seen_bytes, windows, .. }) = self.devices.get_mut(&ordinal) else { continue };
            let totals =
                AllocatorTotals { before_attach: stats.allocated.last.saturating_sub(*seen_bytes), ..stats.last() };
            *stats = AllocatorStats { shutdown: stats.shutdown, ..AllocatorStats::flat(totals) };
            let (allocs, frees) = (windows.counts.0.saturating_mul(times), windows.counts.1.saturating_mul(times));
            interval.allocators.entry((process, ordinal)).or_insert(*stats).absorb(&AllocatorStats {
                allocs,
                frees,
                ..*stats
            });
        }
        fit
    }

    fn settle_device(&mut self, key: LedgerKey, has_closed: bool, weight: u64, sites: &mut Sites) -> Option<Fit> {
        let Device { windows, seen_bytes, .. } = self.devices.get_mut(&key.device?)?;
        let reports = std::mem::take(&mut windows.reports);
        let began_ns = reports.first().map_or(u64::MAX, |first| first.at_ns);
        let mut live = Vec::new();
        if has_closed {
            let own = self.ledger.blocks.iter().filter(|(_, entry)| sites.ledger_of(entry) == key);
            let own: Vec<_> =
                own.filter(|(_, entry)| entry.state != ScanState::Uncertain).map(|(at, entry)| (*at, *entry)).collect();
            // No free is seen from here on. Only a window that has lasted has blocks from before its last part.
            for (address, entry) in own {
                if entry.born_ns < began_ns {
                    self.ledger.mark_uncertain(address, sites);
                } else if self.ledger.take(address, reports[reports.len() - 1].at_ns, 0, sites).is_some() {
                    *seen_bytes = seen_bytes.saturating_sub(entry.bytes);
                    live.push((address, entry));
                }
            }
        }
        let floor = reports.iter().map(|report| report.allocated).min()?;
        let (before, was_clear) = windows.floor.unwrap_or((floor, false));
        let (growth, fall) = (floor.saturating_sub(before), before.saturating_sub(floor));
        let unexplained_fall = fall.min(windows.unexplained);
        windows.unexplained -= unexplained_fall;
        if fall > unexplained_fall && !windows.estimates.is_empty() {
            let unnamed = Entry::new(sites.site(key, windows.row?, None), 0, began_ns);
            *seen_bytes = seen_bytes.saturating_sub(windows.fall(fall - unexplained_fall, unnamed, sites));
        }
        if !has_closed {
            windows.floor = Some((floor, true));
            return None;
        }
        let verdict = judge(&reports, &live, growth, weight);
        let is_first = windows.floor.replace((floor, !matches!(verdict, Verdict::Unclear))).is_none();
        let kept = match &verdict {
            Verdict::Kept(kept) => {
                kept.iter().for_each(|block| push_bounded(&mut windows.survivors, MAX_SURVIVORS, *block));
                kept.iter().map(|(_, entry)| *entry).collect()
            }
            // Something is kept more rarely than windows come. It goes to a site without a stack.
            Verdict::Nothing if was_clear && growth != 0 => {
                vec![Entry::new(sites.site(key, windows.row?, None), growth, began_ns)]
            }
            _ => Vec::new(),
        };
        let raised = windows.raise(growth, &kept, sites);
        (*seen_bytes, windows.unexplained) = (*seen_bytes + raised, windows.unexplained + growth - raised);
        // An estimate lags by the time since the last window, which is up to twice that before it.
        for (site, (variance, latest)) in &windows.spreads {
            sites.set_error(*site, windows.unexplained + 3 * latest + (2.0 * variance.sqrt()) as u64);
        }
        let quarter = |at_ns: u64| 4 * reports.partition_point(|report| report.at_ns < at_ns) / reports.len();
        let is_long_lived =
            |it: &Report| matches!(it.what, What::Free { born_ns } if quarter(it.at_ns) > quarter(born_ns) + 1);
        match verdict {
            Verdict::Unclear if is_first => None,
            Verdict::Unclear => Some(Fit::TooShort),
            _ if reports.iter().any(is_long_lived) => Some(Fit::Enough),
            _ => Some(Fit::Ample),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{probes::api::row_named, symbols::StackId};

    /// Returns what is left of the sites without a stack, of a line that gathers, and of one that leaks. The last
    /// window before the fall has `passing` bytes of no line.
    fn after_an_epoch(gathered: u64, leaked: u64, passing: u64, fall: u64) -> [u64; 3] {
        let (mut windows, mut sites) = (Windows::default(), Sites::default());
        let key = LedgerKey { process: ProcessId(0), space: Space::Tensor, device: Some(0) };
        let ids =
            [None, Some(StackId(0)), Some(StackId(1))].map(|it| sites.site(key, row_named("malloc").unwrap(), it));
        for at_ns in 0..10 {
            let kept = [Entry::new(ids[1], gathered / 10, at_ns), Entry::new(ids[2], leaked / 10, at_ns)];
            windows.raise((gathered + leaked) / 10, &kept, &mut sites);
        }
        windows.raise(passing, &[Entry::new(ids[0], passing, 10)], &mut sites);
        assert_eq!(windows.fall(fall, Entry::new(ids[0], 0, 10), &mut sites), fall);
        ids.map(|id| sites.held().filter(|(site, _)| *site == id).map(|(_, it)| it.bytes).sum())
    }

    #[test]
    fn a_line_that_frees_each_epoch_is_not_left_with_the_leak_of_another() {
        assert_eq!(after_an_epoch(1000, 100, 0, 1000), [100, 0, 0]);
        // No window met the leak, so its growth went to the line that gathers.
        assert_eq!(after_an_epoch(1100, 0, 0, 1000), [100, 0, 0]);
        assert_eq!(after_an_epoch(1000, 5000, 0, 1000), [0, 0, 5000]);
    }

    #[test]
    fn a_rise_that_passes_leaves_a_leak_its_line() {
        assert_eq!(after_an_epoch(0, 100, 5000, 5000), [0, 0, 100]);
    }
}
