//! Works out by how much the floor of live memory rose over a run, for `--fail-on-growth`.
//!
//! The floor is the least that a site held over a stretch of time. It is taken site by site, so what a step allocates
//! and frees again does not count, wherever the run stops.

use std::collections::{BTreeMap, BTreeSet};

use super::leak::{HarmlessRise, judged_at_ns};
use crate::{
    model::{Amount, LedgerKey, MIN_AGE_NS, Recording, Site, SiteId},
    probes::api::Space,
    report::{Leak, Report, is_from_start},
    topics::tensors::rows::shown_totals,
};

/// A site that has freed this many blocks is taken to be in a loop.
const REPEATS: u64 = 8;
/// A single step up counts once it has been held for the last `1 / LASTING` of the time.
const LASTING: u64 = 6;

/// The rise of the floor, over all processes and spaces.
pub(crate) struct Rise<'a> {
    pub bytes: u64,
    /// The row that adds most to it.
    pub largest: Option<&'a Leak>,
    /// This is false if the stretch is too short, or has no history, to show that memory is not growing.
    pub is_conclusive: bool,
}

pub(crate) fn rise<'a>(recording: &Recording, report: &'a Report) -> Rise<'a> {
    let rows = report.place_rows();
    let row_of: BTreeMap<SiteId, &Leak> =
        rows.iter().flat_map(|row| row.sites().map(move |it| (it.site, row))).collect();
    let segments: BTreeSet<SiteId> =
        report.leaks.iter().filter(|leak| leak.stands_back()).map(|leak| leak.site).collect();
    let set_up_ns = set_up_ends(recording);
    let (mut ledgers, mut by_row) = (BTreeMap::<LedgerKey, Floors>::new(), BTreeMap::<SiteId, (i128, &Leak)>::new());
    for (id, site) in recording.tables.sites.iter().filter(|(id, _)| !segments.contains(id)) {
        let row = row_of.get(id).copied();
        let grows = row.is_some_and(|row| row.grows());
        let from_ns =
            start_ns(recording, site.ledger).max(set_up_ns.get(&site.ledger).copied().filter(|_| !grows).unwrap_or(0));
        let is_collected = row.is_some_and(|row| row.harmless_rise == Some(HarmlessRise::FinalEvaluation));
        let (start, end) = if is_collected { (0, 0) } else { floors(recording, site, from_ns, grows) };
        // A site that holds something and has no row is suppressed.
        let rise = if row.is_none() && end != 0 { 0 } else { i128::from(end) - i128::from(start) };
        let sum = ledgers.entry(site.ledger).or_default();
        (sum.start, sum.rise) = (sum.start + i128::from(start), sum.rise + rise);
        sum.growth += if grows { rise } else { 0 };
        row.into_iter().for_each(|row| by_row.entry(row.site).or_insert((0, row)).0 += rise);
    }
    // What one line releases does not make up for another that keeps growing.
    let rises =
        ledgers.iter().map(|(ledger, sum)| (sum.rise - replaced(recording, *ledger, sum.start)).max(sum.growth).max(0));
    let has_history = |site: &Site| site.totals.allocated.blocks == 0 || site.history.last_high_ns().is_some();
    Rise {
        bytes: rises.sum::<i128>().try_into().unwrap_or(u64::MAX),
        largest: by_row.into_values().max_by_key(|(rise, _)| *rise).map(|(_, row)| row),
        is_conclusive: recording.total.traced_ns() >= MIN_AGE_NS && recording.tables.sites.values().all(has_history),
    }
}

/// The sum of the floors of one ledger's sites at the start, how far that rose, and the growing rows' part.
#[derive(Default)]
struct Floors {
    start: i128,
    rise: i128,
    growth: i128,
}

/// A process that was traced from its start begins by loading its model and the like. For each of its ledgers, this is
/// the end of the first third of the time from when its allocations began to repeat. Until then, only growing sites count.
fn set_up_ends(recording: &Recording) -> BTreeMap<LedgerKey, u64> {
    // A site that has freed blocks again and again belongs to a loop. Where there is none, the first site will do.
    let mut lives = BTreeMap::<LedgerKey, ((bool, u64), u64)>::new();
    let from_start = |site: &&Site| is_from_start(recording, site.ledger.process);
    for site in recording.tables.sites.values().filter(from_start) {
        let Some((born_ns, _)) = site.history.until(u64::MAX).map(|past| past.birth()) else { continue };
        let birth = (site.totals.allocated.blocks.saturating_sub(held(site).blocks) < REPEATS, born_ns);
        let (first, last_ns) = lives.entry(site.ledger).or_insert((birth, u64::MAX));
        (*first, *last_ns) = (birth.min(*first), judged_at_ns(recording, site).min(*last_ns));
    }
    let lives = lives.into_iter().map(|(ledger, ((_, first_ns), last_ns))| (ledger, (first_ns, last_ns)));
    let long = lives.filter(|(_, (first_ns, last_ns))| last_ns.saturating_sub(*first_ns) >= MIN_AGE_NS);
    long.map(|(ledger, (first_ns, last_ns))| (ledger, first_ns + (last_ns - first_ns) / 3)).collect()
}

/// Says when the recording begins to cover a ledger. Among merged captures, that is when its own does.
fn start_ns(recording: &Recording, ledger: LedgerKey) -> u64 {
    recording.total.start_ns.max(recording.meta.start_ns_of(ledger.process))
}

fn held(site: &Site) -> Amount {
    site.shutdown.map_or(site.totals.live(), |then| then.held)
}

/// Returns the floor of a site at `from_ns`, and at the end. `grows` is the trend of its row.
fn floors(recording: &Recording, site: &Site, from_ns: u64, grows: bool) -> (u64, u64) {
    let (judged_ns, end_ns) = (judged_at_ns(recording, site), recording.elapsed_ns());
    let held = held(site);
    let only_accumulates = judged_ns <= end_ns && held.blocks == site.totals.allocated.blocks;
    let Some(past) = site.history.until(judged_ns.min(end_ns)) else {
        // It may have begun too late to have a floor, or have lost its history to a filter.
        return (0, if only_accumulates && site.history.last_high_ns().is_none() { held.bytes } else { 0 });
    };
    let middle_ns = from_ns.midpoint(past.end_ns);
    let (first, second) = (past.part(from_ns, middle_ns).level, past.part(middle_ns, past.end_ns).level);
    // A site that only drains has its floor of the start at the start.
    let at_start = past.part(from_ns, from_ns).level;
    let start = if first.high.max(second.high) <= at_start.high { at_start.low } else { first.low };
    let end = match (only_accumulates, grows) {
        (true, true) => held.bytes,
        // A block of the last moments may be a temporary, so a step counts once it has lasted.
        (true, false) => past.part(past.end_ns - past.end_ns.saturating_sub(from_ns) / LASTING, past.end_ns).level.low,
        // The floor of the later half is safe, and the latest is too, as far as it has never fallen.
        (false, true) => second.low.max(past.latest_floor().saturating_sub(past.swing())),
        (false, false) => second.low,
    };
    (start, end)
}

/// Returns the part of a PyTorch allocator's floor at the start that was in tensors from before the attach, and has
/// since been freed. Tensors that took their place are no growth. `seen` is the floor of its sites at the start.
fn replaced(recording: &Recording, ledger: LedgerKey, seen: i128) -> i128 {
    let key = ledger.device.filter(|_| ledger.space == Space::Tensor).map(|device| (ledger.process, device));
    let Some((key, stats)) = key.and_then(|key| recording.total.allocators.get_key_value(&key)) else { return 0 };
    let (at_ns, last) = shown_totals(stats);
    let middle_ns = start_ns(recording, ledger).midpoint(at_ns.unwrap_or(recording.elapsed_ns()));
    let early = recording.intervals.iter().filter(|interval| interval.start_ns < middle_ns);
    let floor = early.filter_map(|interval| Some(interval.allocators.get(key)?.allocated.low)).min();
    let floor = floor.unwrap_or(stats.allocated.low).min(stats.before_attach.high.saturating_add_signed(seen as i64));
    (i128::from(floor) - i128::from(last.before_attach) - seen).max(0)
}
