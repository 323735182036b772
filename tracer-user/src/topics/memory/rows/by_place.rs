//! Joins the rows that have one place. A line of Python allocates through many stacks, and is still one culprit.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use super::{leak::judged_at_ns, origin::is_joined};
use crate::{
    collect::event::TensorTracing,
    model::{History, LedgerKey, Merge, Recording, Totals, Trend},
    probes::api::Space,
    report::{CudaDevice, Leak, Place, Stack, StackCache, Tensors, groups},
    topics::tensors::rows::cuda_blocks::{Use, tracing},
};

/// What all the sites of each place have done, those that hold nothing now included.
#[derive(Default)]
struct Activity {
    totals: Totals,
    /// A lower bound: the most that one of its sites has held, or that all held at the peak of their space.
    peak_bytes: u64,
    at_peak_bytes: u64,
}

fn activity(recording: &Recording, stacks: &mut StackCache) -> FxHashMap<(LedgerKey, Option<Arc<Place>>), Activity> {
    let mut places = FxHashMap::<_, Activity>::default();
    for site in recording.tables.sites.values() {
        let stack = site.stack.and_then(|id| stacks.get(&recording.tables, id));
        if is_joined(site.ledger.space, stack.as_deref())
            || stack.as_deref().is_some_and(Stack::is_in_pytorch_allocator)
        {
            let sum = places.entry((site.ledger, stack.and_then(|stack| stack.place.clone()))).or_default();
            let space_peak = recording.tables.spaces.get(&site.ledger.space).map_or(0, |space| space.peak_bytes);
            sum.totals.add(&site.totals);
            sum.at_peak_bytes.absorb(&site.live_at_peak(space_peak).bytes);
            sum.peak_bytes = sum.peak_bytes.max(site.totals.peak_bytes).max(sum.at_peak_bytes);
        }
    }
    places
}

/// Takes the tensors out of the rows of all sites. Returns them, and the rows for
/// [`Report::leak_rows`](crate::report::Report::leak_rows) if those differ from what is left.
pub(crate) fn tensors_and_rows(
    recording: &Recording,
    leaks: &mut Vec<Leak>,
    cuda_devices: &[CudaDevice],
    stacks: &mut StackCache,
) -> (Option<Tensors>, Option<Vec<Leak>>) {
    let differs = |leak: &Leak| leak.tensor_use.is_some() || is_joined(leak.space, leak.stack.as_deref());
    if !leaks.iter().any(differs) {
        return (Tensors::new(recording, Vec::new(), cuda_devices, stacks), None);
    }
    let mut rows: Vec<_> = leaks.iter().filter(|leak| !leak.stands_back()).cloned().collect();
    leaks.retain(|leak| leak.space != Space::Tensor);
    // Among the leaks, what a shutdown freed counts only if it had been growing.
    let is_freed = |leak: &Leak| leak.trend != Some(Trend::Growing) && leak.freed_in_shutdown_bytes != 0;
    for leak in leaks.iter_mut().filter(|leak| is_freed(leak)) {
        let live = recording.tables.sites.get(&leak.site).map(|site| site.totals.live()).unwrap_or_default();
        leak.bytes = leak.bytes.saturating_sub(std::mem::take(&mut leak.freed_in_shutdown_bytes));
        leak.blocks = if leak.bytes == 0 { 0 } else { leak.blocks.min(live.blocks) };
    }
    leaks.retain(|leak| leak.blocks != 0 || leak.bytes != 0);
    // A block of device memory that is one tensor stays among the leaks, and is a tensor too.
    let is_traced = |row: &Leak| tracing(recording, row.ledger.process) == Some(TensorTracing::Traced);
    let uncached = rows.iter_mut().filter(|row| row.tensor_use == Some(Use::Tensor) && is_traced(row));
    uncached.for_each(|row| row.space = Space::Tensor);
    let (own, mut rows): (Vec<_>, Vec<_>) =
        join_all(recording, stacks, rows).into_iter().partition(|it| it.space == Space::Tensor);
    let tensors = Tensors::new(recording, own, cuda_devices, stacks);
    rows.extend(tensors.iter().flat_map(|tensors| &tensors.sites).cloned());
    rows.sort_by_cached_key(Leak::urgency);
    (tensors, Some(rows))
}

/// A row for each place, with its sites' rows in `stacks`. The rows that are not joined stay as they are.
fn join_all(recording: &Recording, stacks: &mut StackCache, rows: Vec<Leak>) -> Vec<Leak> {
    let key = |leak: &Leak| {
        let fate = (leak.class, leak.released_by.clone(), leak.pool);
        is_joined(leak.space, leak.stack.as_deref()).then(|| (leak.ledger, leak.place.clone(), fate))
    };
    let activity = activity(recording, stacks);
    let joined = groups(rows, key).into_iter().map(|mut rows| match key(&rows[0]) {
        Some((ledger, place, _)) => {
            join(recording, rows, activity.get(&(ledger, place)).unwrap_or(&Activity::default()))
        }
        None => rows.swap_remove(0),
    });
    joined.collect()
}

fn join(recording: &Recording, mut stacks: Vec<Leak>, activity: &Activity) -> Leak {
    stacks.sort_by_key(|row| Reverse((row.trend == Some(Trend::Growing), row.bytes)));
    let sum = |part: fn(&Leak) -> u64| stacks.iter().map(part).fold(0, u64::saturating_add);
    let (trend, bytes) = (joint_trend(recording, &stacks), sum(|row| row.bytes));
    Leak {
        bytes,
        blocks: sum(|row| row.blocks),
        indirect_bytes: stacks[0].indirect_bytes.map(|_| sum(|row| row.indirect_bytes.unwrap_or(0))),
        freed_in_shutdown_bytes: sum(|row| row.freed_in_shutdown_bytes),
        trend: trend.map(|(trend, _)| trend),
        bytes_per_second: trend.map(|(_, rate)| rate),
        age_ns: stacks.iter().filter_map(|row| row.age_ns).max(),
        peak_bytes: activity.peak_bytes.max(bytes),
        allocs: activity.totals.allocated.blocks,
        frees: activity.totals.freed.blocks,
        bytes_allocated: activity.totals.allocated.bytes,
        bytes_freed: activity.totals.freed.bytes,
        ..stacks[0].clone()
    }
    .with_stacks(stacks)
}

/// The sites are judged together, which finds a place that leaks a little through each of many stacks. A site that
/// clearly grows still counts beside noisy ones, unless the others shrink by half as much.
fn joint_trend(recording: &Recording, rows: &[Leak]) -> Option<(Trend, f64)> {
    let [first, _, ..] = rows else { return rows[0].trend.zip(rows[0].bytes_per_second) };
    let sites = || rows.iter().filter_map(|row| recording.tables.sites.get(&row.site));
    let now_ns = sites().map(|site| judged_at_ns(recording, site)).min().filter(|_| first.released_by.is_none())?;
    let joint = History::joint_trend(sites().map(|site| &site.history), now_ns);
    let rates = || rows.iter().filter_map(|row| row.bytes_per_second);
    let (net, gross) = (rates().sum::<f64>(), rates().filter(|rate| *rate > 0.0).sum::<f64>());
    match joint {
        Some((Trend::Growing, _)) => joint,
        _ if net > gross / 2.0 => Some((Trend::Growing, net)),
        _ => joint,
    }
}
