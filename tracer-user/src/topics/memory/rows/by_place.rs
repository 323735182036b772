//! Joins rows of leaks that people would read as one. A line of Python allocates through many stacks, and an unrolled
//! loop from many addresses.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use super::{leak::judged_at_ns, origin::is_joined};
use crate::{
    model::{self, History, LedgerKey, Merge, Recording, Site, Totals, Trend, merge_fields},
    probes::api::Space,
    report::{CudaDevice, Leak, Place, Stack, StackCache, Tensors, groups},
    topics::tensors::rows::cuda_blocks::{Use, traces_tensors},
};

/// What all the sites of each place have done, those that hold nothing now included.
#[derive(Default)]
struct Activity {
    sites: usize,
    totals: Totals,
    /// A lower bound: the most that one of its sites has held, or that all held at the peak of their space.
    peak_bytes: u64,
    at_peak_bytes: u64,
}

impl Activity {
    fn add(&mut self, recording: &Recording, site: &Site) {
        let space_peak = recording.tables.spaces.get(&site.ledger.space).map_or(0, |space| space.peak_bytes);
        self.sites += 1;
        self.totals.add(&site.totals);
        self.at_peak_bytes.absorb(&site.live_at_peak(space_peak).bytes);
        self.peak_bytes = self.peak_bytes.max(site.totals.peak_bytes).max(self.at_peak_bytes);
    }
}

fn activity(recording: &Recording, stacks: &mut StackCache) -> FxHashMap<(LedgerKey, Option<Arc<Place>>), Activity> {
    let mut places = FxHashMap::<_, Activity>::default();
    for site in recording.tables.sites.values() {
        let stack = stacks.of(recording, site.stack);
        if is_joined(site.ledger.space, stack.as_deref())
            || stack.as_deref().is_some_and(Stack::is_in_pytorch_allocator)
        {
            places.entry((site.ledger, stack.and_then(|stack| stack.place.clone()))).or_default().add(recording, site);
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
    let is_freed = |leak: &Leak| !leak.grows() && leak.freed_in_shutdown_bytes != 0;
    for leak in leaks.iter_mut().filter(|leak| is_freed(leak)) {
        let live = recording.tables.sites.get(&leak.site).map(|site| site.totals.live()).unwrap_or_default();
        leak.bytes = leak.bytes.saturating_sub(std::mem::take(&mut leak.freed_in_shutdown_bytes));
        leak.blocks = if leak.bytes == 0 { 0 } else { leak.blocks.min(live.blocks) };
    }
    leaks.retain(|leak| leak.blocks != 0 || leak.bytes != 0);
    // A block of device memory that is one tensor stays among the leaks, and is a tensor too.
    let is_traced = |row: &Leak| traces_tensors(recording, row.ledger.process);
    let uncached = rows.iter_mut().filter(|row| row.tensor_use == Some(Use::Tensor) && is_traced(row));
    uncached.for_each(|row| row.space = Space::Tensor);
    let (own, mut rows): (Vec<_>, Vec<_>) =
        join_all(recording, stacks, rows).into_iter().partition(|it| it.space == Space::Tensor);
    let tensors = Tensors::new(recording, own, cuda_devices, stacks);
    rows.extend(tensors.iter().flat_map(|tensors| &tensors.sites).cloned());
    rows.sort_by_cached_key(Leak::urgency);
    (tensors, Some(rows))
}

/// Returns a row for each place, with its sites' rows in `stacks`. The rows that are not joined stay as they are.
fn join_all(recording: &Recording, stacks: &mut StackCache, rows: Vec<Leak>) -> Vec<Leak> {
    let key = |leak: &Leak| {
        let fate = (leak.class, leak.released_by.clone(), leak.pool);
        is_joined(leak.space, leak.stack.as_deref()).then(|| (leak.ledger, leak.place.clone(), fate))
    };
    let activity = activity(recording, stacks);
    let joined = groups(rows, key).into_iter().map(|mut rows| match key(&rows[0]) {
        Some((ledger, place, _)) => {
            rows.sort_by_key(prominence);
            let sum =
                join(recording, &Vec::from_iter(&rows), activity.get(&(ledger, place)).unwrap_or(&Activity::default()));
            Leak { stacks: rows, ..sum }
        }
        None => rows.swap_remove(0),
    });
    joined.collect()
}

/// Finds the rows whose stacks differ only in addresses, and returns the indices of each such set.
pub(crate) fn address_duplicates(rows: &[Leak]) -> Vec<Vec<usize>> {
    // Sorting the hashes takes far less memory than a map of all rows, of which there can be hundreds of thousands.
    let single = rows.iter().enumerate().filter(|(_, row)| row.stacks.is_empty());
    let mut hashes: Vec<_> = single.filter_map(|(at, row)| Some((row.stack.as_ref()?.lines_hash, at))).collect();
    hashes.sort_unstable();
    let key = |at: &usize| rows.get(*at).map(|it| (it.ledger, &it.allocator, it.class, &it.released_by));
    let alike = hashes.chunk_by(|one, next| one.0 == next.0).filter(|alike| alike.len() > 1);
    alike.flat_map(|alike| groups(alike.iter().map(|(_, at)| *at), key)).filter(|set| set.len() > 1).collect()
}

/// Replaces each set of [`address_duplicates`] with one row, which has one stack.
pub(crate) fn join_duplicates(recording: &Recording, rows: &mut Vec<Leak>, sets: Vec<Vec<usize>>) {
    let mut is_kept = vec![true; rows.len()];
    for mut set in sets {
        set.sort_by_key(|at| prominence(&rows[*at]));
        let own: Vec<_> = set.iter().map(|at| &rows[*at]).collect();
        let (mut activity, mut churn) = (Activity::default(), model::Churn::default());
        for site in own.iter().filter_map(|row| recording.tables.sites.get(&row.site)) {
            activity.add(recording, site);
            let later = &site.churn;
            merge_fields!(churn, later: sizes, lifetimes, repeats, repeats_ns, allocs_ns; ..);
        }
        // The lowest id keeps the row selected in a live view, whichever site is the largest.
        let site = own.iter().fold(own[0].site, |lowest, row| lowest.min(row.site));
        rows[set[0]] = Leak { site, churn: churn.into(), ..join(recording, &own, &activity) };
        set[1..].iter().for_each(|at| is_kept[*at] = false);
    }
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next() == Some(true));
    rows.sort_by_cached_key(Leak::urgency);
}

/// Sorts the growing rows first, and then the largest.
fn prominence(row: &Leak) -> impl Ord + use<> {
    Reverse((row.grows(), row.bytes))
}

/// Adds up rows. The first gives the sum its stack.
fn join(recording: &Recording, stacks: &[&Leak], activity: &Activity) -> Leak {
    let sum = |part: fn(&Leak) -> u64| stacks.iter().copied().map(part).fold(0, u64::saturating_add);
    let (trend, bytes) = (joint_trend(recording, stacks), sum(|row| row.bytes));
    Leak {
        bytes,
        blocks: sum(|row| row.blocks),
        error_percent: (stacks.iter().filter_map(|row| Some(row.error_percent? * row.bytes as f64)).reduce(f64::max))
            .map(|error| error / bytes.max(1) as f64),
        indirect_bytes: stacks[0].indirect_bytes.map(|_| sum(|row| row.indirect_bytes.unwrap_or(0))),
        freed_in_shutdown_bytes: sum(|row| row.freed_in_shutdown_bytes),
        trend: trend.map(|(trend, _)| trend),
        bytes_per_second: trend.map(|(_, rate)| rate),
        age_ns: stacks.iter().filter_map(|row| row.age_ns).max(),
        peak_bytes: activity.peak_bytes.max(bytes),
        is_peak_a_bound: activity.sites > 1 && activity.peak_bytes.max(bytes) < activity.totals.allocated.bytes,
        allocs: activity.totals.allocated.blocks,
        frees: activity.totals.freed.blocks,
        bytes_allocated: activity.totals.allocated.bytes,
        bytes_freed: activity.totals.freed.bytes,
        ..stacks[0].clone()
    }
}

/// Finds the trend of several sites. They are judged together, which finds a place that leaks a little through each of
/// many stacks. A site that clearly grows still counts beside noisy ones, unless the others shrink by half as much.
fn joint_trend(recording: &Recording, rows: &[&Leak]) -> Option<(Trend, f64)> {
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

#[cfg(test)]
mod tests {
    use crate::{
        model::{Recording, SiteId, TimeSpent, Trend},
        report::{Report, Suppressions, fixture::*},
    };

    /// Makes a growing site for each frame, at an address of its own, with a call from each site's stack and a mark.
    fn sites(frames: &[&str]) -> Recording {
        let mut recording = host();
        for (at, frame) in frames.iter().enumerate() {
            let stack = add_stack(&mut recording, &[frame], None);
            recording.tables.locations.values_mut().last().unwrap().offset = at as u64;
            let held = add_site(&mut recording, Some(stack), 12, MIB).totals.live();
            let mark = recording.tables.regions.marks.entry(1).or_default();
            mark.sites.insert(SiteId(at as u32), held);
            let spent = TimeSpent { count: 1, total_ns: Some(10) };
            recording.total.call_stacks.insert((PROCESS, function("cudaFree"), stack), spent);
        }
        recording
    }

    #[test]
    fn rows_that_differ_only_in_address_are_one_for_people_and_apart_for_scripts() {
        let recording = sites(&["app|step|/a.c|8", "app|step|/a.c|7", "app|step|/a.c|7", "app|step|/a.c|7"]);
        let (report, summary) = (Report::new(&recording), Report::for_summary(&recording, &Suppressions::default()));
        let expected = [36 * MIB, 12 * MIB];
        for rows in [report.leak_rows(), summary.leak_rows()] {
            assert_eq!(Vec::from_iter(rows.iter().map(|row| row.bytes)), expected);
            assert_eq!((rows[0].allocs, rows[0].trend, rows[0].sites().count()), (36, Some(Trend::Growing), 1));
        }
        assert_eq!(Vec::from_iter(report.peak_rows().iter().map(|row| row.bytes)), expected);
        assert_eq!(Vec::from_iter(report.churn_rows().iter().map(|row| row.bytes_allocated)), expected);
        assert_eq!(Vec::from_iter(report.grown_rows(&report.marks[0]).iter().map(|row| row.bytes)), expected);
        assert_eq!(Vec::from_iter(report.call_stack_rows().iter().map(|row| row.count)), [3, 1]);
        let Report { leaks, peak, churn, call_stacks, marks, .. } = &report;
        assert_eq!([leaks.len(), peak.len(), churn.len(), call_stacks.len(), marks[0].grew.len()], [4; 5]);
    }

    #[test]
    fn the_peak_of_a_joined_row_is_marked_where_it_is_a_lower_bound() {
        let mut recording = sites(&["app|step|/a.c|7", "app|step|/a.c|7"]);
        assert_eq!(Report::new(&recording).leak_rows()[0].peak_text(), "24.0 MiB");
        for site in recording.tables.sites.values_mut() {
            (site.totals.freed, site.at_peak) = (amount(2, 2 * MIB), (u64::MAX, amount(0, 0)));
        }
        assert_eq!(Report::new(&recording).leak_rows()[0].peak_text(), "≥20.0 MiB");
    }

    #[test]
    fn calls_without_a_line_number_are_told_apart_by_their_address() {
        assert_eq!(Report::new(&sites(&["app|step", "app|step"])).leak_rows().len(), 2);
    }
}
