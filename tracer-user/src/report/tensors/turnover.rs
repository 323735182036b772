//! Tells a full queue from a leak.
//!
//! After a late attach, a queue of a fixed length seems to grow until it has turned over once: its new tensors are
//! seen, and the old ones that they push out are not. But the allocator's total shows those going at the same rate.

use std::cmp::Reverse;

use crate::{
    model::{Recording, Trend},
    report::Leak,
    target::ProcessId,
};

/// The least share of a row's growth that earlier tensors must have given way to.
const MATCHED: f64 = 0.75;

/// Calls steady the rows that only replace tensors from before the attach.
pub(super) fn mark(recording: &Recording, rows: &mut [Leak]) {
    for &(process, device) in recording.total.allocators.keys() {
        let mut unclaimed = drain_rate(recording, process, device);
        let is_own = |row: &&mut Leak| (row.ledger.process, row.device) == (process, Some(device));
        let mut growing: Vec<_> =
            rows.iter_mut().filter(is_own).filter(|it| it.trend == Some(Trend::Growing)).collect();
        growing.sort_by_key(|row| Reverse(row.bytes_per_second.unwrap_or(0.0) as u64));
        for row in growing {
            let rate = row.bytes_per_second.unwrap_or(0.0);
            if unclaimed >= MATCHED * rate {
                unclaimed -= rate;
                steady(row);
            }
        }
    }
}

fn steady(row: &mut Leak) {
    (row.trend, row.bytes_per_second, row.replaces_earlier) = (Some(Trend::Steady), Some(0.0), true);
    row.stacks.iter_mut().filter(|stack| stack.trend == Some(Trend::Growing)).for_each(steady);
}

/// The bytes per second at which blocks from before the attach were freed, in the middle or the last third of the run.
/// The first third is left out, since the step that was under way at the attach ends there.
fn drain_rate(recording: &Recording, process: ProcessId, device: u32) -> f64 {
    let levels = recording.intervals.iter().filter_map(|it| Some((it.end_ns, it.allocators.get(&(process, device))?)));
    let shutdown_ns = recording.total.allocators[&(process, device)].shutdown.map_or(u64::MAX, |(at_ns, _)| at_ns);
    let points: Vec<_> =
        levels.filter(|(ns, _)| *ns <= shutdown_ns).map(|(ns, it)| (ns, it.before_attach.last)).collect();
    let (Some((first_ns, _)), Some((last_ns, _))) = (points.first(), points.last()) else { return 0.0 };
    let at = |thirds: u64| {
        let time_ns = last_ns - last_ns.saturating_sub(*first_ns) / 3 * (3 - thirds);
        points[points.partition_point(|(ns, _)| *ns < time_ns).min(points.len() - 1)]
    };
    let rate = |(from_ns, from): (u64, u64), (to_ns, to): (u64, u64)| {
        from.saturating_sub(to) as f64 * 1e9 / to_ns.saturating_sub(from_ns).max(1) as f64
    };
    rate(at(1), at(2)).max(rate(at(2), at(3)))
}
