//! Recognises tensors whose bytes rise although they are no leak.

use std::cmp::Reverse;

use crate::{
    model::{LedgerKey, Recording, Site, Trend},
    report::{Leak, StackCache},
    target::ProcessId,
    topics::memory::rows::leak::HarmlessRise,
};

/// The least share of a row's growth that earlier tensors must have given way to.
const MATCHED: f64 = 0.75;

/// Marks as steady the growing rows whose rise has a [`HarmlessRise`] to explain it.
pub(crate) fn mark(recording: &Recording, rows: &mut [Leak], stacks: &mut StackCache) {
    for row in rows.iter_mut().filter(|row| row.grows()) {
        if is_final_evaluation(recording, row, stacks) == Some(true) {
            steady(row, HarmlessRise::FinalEvaluation);
        }
    }
    // The estimates of a sampled process follow the allocator's total, in which turnover does not show.
    for &(process, device) in
        recording.total.allocators.keys().filter(|(of, _)| !recording.total.sampling.contains_key(of))
    {
        let mut unclaimed = drain_rate(recording, process, device);
        let is_own = |row: &&mut Leak| (row.ledger.process, row.device) == (process, Some(device));
        let mut growing: Vec<_> = rows.iter_mut().filter(is_own).filter(|row| row.grows()).collect();
        growing.sort_by_key(|row| Reverse(row.bytes_per_second.unwrap_or(0.0) as u64));
        for row in growing {
            let rate = row.bytes_per_second.unwrap_or(0.0);
            if unclaimed >= MATCHED * rate {
                unclaimed -= rate;
                steady(row, HarmlessRise::Turnover);
            }
        }
    }
}

fn steady(row: &mut Leak, rise: HarmlessRise) {
    (row.trend, row.bytes_per_second, row.harmless_rise) = (Some(Trend::Steady), Some(0.0), Some(rise));
    row.stacks.iter_mut().filter(|stack| stack.grows()).for_each(|stack| steady(stack, rise));
}

/// Says whether a row began only after the last backward pass, lasted at most twice as long as the training, and was
/// freed.
fn is_final_evaluation(recording: &Recording, row: &Leak, stacks: &mut StackCache) -> Option<bool> {
    let site_of = |row: &Leak| recording.tables.sites.get(&row.site);
    let end_ns = site_of(row)?.shutdown.filter(|_| row.freed_in_shutdown_bytes == row.bytes)?.at_ns;
    let born_ns = row.sites().filter_map(|it| Some(site_of(it)?.history.until(end_ns)?.birth().1)).min()?;
    let (first_ns, last_ns) = training(recording, row.ledger, end_ns, stacks)?;
    Some(last_ns <= born_ns && end_ns.saturating_sub(born_ns) / 2 <= last_ns.saturating_sub(first_ns))
}

/// Returns the starts of the first and the last stretch before `end_ns` in which a backward pass allocated or freed in
/// a ledger.
fn training(recording: &Recording, ledger: LedgerKey, end_ns: u64, stacks: &mut StackCache) -> Option<(u64, u64)> {
    let mut is_backward = |site: &Site| stacks.of(recording, site.stack).is_some_and(|it| it.is_backward());
    let sites = recording.tables.sites.values().filter(|site| site.ledger == ledger && is_backward(site));
    let spans = sites.filter_map(|site| site.history.until(end_ns)).map(|it| (it.birth().0, it.last_start_ns()));
    spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}

/// Returns the bytes per second at which blocks from before the attach were freed, in the middle or the last third of
/// the run. The first third is left out, since the step that was under way at the attach ends there.
fn drain_rate(recording: &Recording, process: ProcessId, device: u32) -> f64 {
    let levels = recording.intervals.iter().filter_map(|it| Some((it.end_ns, it.allocators.get(&(process, device))?)));
    let shutdown_ns = recording.total.allocators[&(process, device)].shutdown.map_or(u64::MAX, |(at_ns, _)| at_ns);
    let points: Vec<_> =
        levels.filter(|(ns, _)| *ns <= shutdown_ns).map(|(ns, it)| (ns, it.before_attach.last)).collect();
    let (Some((first_ns, _)), Some((last_ns, _))) = (points.first(), points.last()) else { return 0.0 };
    let [_, middle, last, end] = [0, 1, 2, 3].map(|thirds| {
        let time_ns = last_ns - last_ns.saturating_sub(*first_ns) / 3 * (3 - thirds);
        points.partition_point(|(ns, _)| *ns < time_ns).min(points.len() - 1)
    });
    let falls = |from: usize, to: usize| {
        points.get(from..=to).unwrap_or_default().windows(2).map(|pair| pair[0].1.saturating_sub(pair[1].1))
    };
    // A queue gives way bit by bit. So that one large release is not taken for that, no fall counts for more than the
    // second largest.
    let mut sorted: Vec<_> = falls(middle, end).collect();
    sorted.sort_by_key(|fall| Reverse(*fall));
    let most = sorted.get(1).copied().unwrap_or(0);
    let rate = |from: usize, to: usize| {
        let bytes: f64 = falls(from, to).map(|fall| fall.min(most) as f64).sum();
        bytes * 1e9 / points[to].0.saturating_sub(points[from].0).max(1) as f64
    };
    rate(middle, last).max(rate(last, end))
}
