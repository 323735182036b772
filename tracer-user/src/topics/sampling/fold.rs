//! Estimates a process's frequent calls between its windows from those inside them.
//!
//! A window stands for the *rest* before it, since the length of that rest did not depend on what the window saw. Both are
//! measured in the process's CPU time. Calls follow that more closely than the wall clock, and the probes' own share
//! can be taken out of it. The window's figures are added a whole number of times, so that they stay consistent with
//! each other, and what is left of the rest is carried over.

use std::collections::{BTreeMap, BTreeSet};

use super::saved::{Counted, Estimate, Sampling};
use crate::{
    model::{Function, Interval, Launches, Merge},
    probes::api::row_named,
    target::ProcessId,
};

/// The probes may have cost this many times more, or less, than is estimated.
const COST_DOUBT: f64 = 1.35;
/// However dear the probes were, the program itself is taken to have had this part of a window, and at the very least
/// the next.
const LEAST_OWN_PART: f64 = 0.1;
const VERY_LEAST_OWN_PART: f64 = 0.01;
/// The last part of a long window needs this much CPU time, to replace the part before it as the sample.
const LEAST_TAIL_NS: u64 = 10_000_000;

/// What the session knows of a window. The times are the process's CPU time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stint {
    pub rest_ns: u64,
    pub open_ns: u64,
    /// How many processors the process has lately kept busy.
    pub threads: f64,
    pub end: StintEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StintEnd {
    /// The window has closed, and all its calls have been folded.
    Closed,
    /// It stays open.
    Lasts,
    /// There is no window after this rest, since the run has ended. The last one stands for it.
    RunOver,
    /// Likewise since the process has exited. It may have stopped its work some time before.
    Exited,
}

impl StintEnd {
    pub fn has_window(self) -> bool {
        matches!(self, Self::Closed | Self::Lasts)
    }
}

/// The state of one sampled process.
#[derive(Default)]
pub struct Estimator {
    /// The figures of its frequent calls in the current window, with the number of its tensors.
    seen: Interval,
    tensors: u64,
    /// The time that it has spun in waits for the device since the last window.
    spun_ns: u64,
    last: Option<Last>,
    /// The CPU time of rests that no window stands for yet.
    owed_ns: f64,
    /// When the last estimate was made, in the run's time.
    pub made_ns: u64,
    /// What frequent calls had cost the process when the window opened.
    pub cost_ns: u64,
}

/// The latest window that has been evaluated.
struct Last {
    figures: Interval,
    /// The program's own CPU time in it.
    own_ns: f64,
    /// By what part an estimate from it may be off, since `own_ns` is not known exactly.
    slack: f64,
    /// Each count, with its rate over `own_ns`, and by how much that differs from the window before.
    counts: BTreeMap<Counted, (u64, f64, f64)>,
    /// What had failures in it.
    failed: BTreeSet<Counted>,
}

fn is_frequent(function: &Function) -> bool {
    row_named(&function.name).is_some_and(|row| row.is_frequent())
}

fn part<K: Ord + Clone, V: Clone>(map: &BTreeMap<K, V>, is_wanted: impl Fn(&K) -> bool) -> BTreeMap<K, V> {
    map.iter().filter(|(key, _)| is_wanted(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Adds `part` to `sum` the given number of times.
fn add_times<T: Merge + Clone>(sum: &mut T, part: &T, mut times: u64) {
    let mut power = part.clone();
    while times != 0 {
        if times % 2 == 1 {
            sum.absorb(&power);
        }
        times /= 2;
        power.absorb(&power.clone());
    }
}

/// Takes the failures out of `figures`, unless the window before had some too: one accident must not be multiplied.
/// Returns what had failures.
fn keep_recurring_failures(figures: &mut Interval, before: &BTreeSet<Counted>) -> BTreeSet<Counted> {
    let mut failed = BTreeSet::new();
    let mut is_new = |counted: Counted, failures: u64| {
        failed.extend((failures != 0).then(|| counted.clone()));
        !before.contains(&counted)
    };
    for ((_, function), stats) in &mut figures.calls {
        if is_new(Counted::Calls(function.clone()), stats.errors) {
            stats.bytes = stats.bytes.map(|bytes| bytes.saturating_sub(stats.failed_bytes));
            (stats.errors, stats.failed_bytes, stats.error_codes) = Default::default();
        }
    }
    for ((_, direction), traffic) in &mut figures.copies {
        if is_new(Counted::Copies(*direction), traffic.failed) {
            (traffic.failed, traffic.failed_bytes) = (0, 0);
        }
    }
    for (key, launches) in &mut figures.launches {
        if is_new(Counted::Launches(key.kernel), launches.failed) {
            launches.failed = 0;
        }
    }
    failed
}

/// Lists each count of `figures` that has an error of its own.
fn counts_of(figures: &Interval) -> impl Iterator<Item = (Counted, u64)> {
    let calls = figures.calls.iter().map(|((_, function), it)| (Counted::Calls(function.clone()), it.count, it.bytes));
    let launches = figures.launches.iter().map(|(key, it)| (Counted::Launches(key.kernel), it.count, None));
    let copies =
        figures.copies.iter().map(|((_, direction), it)| (Counted::Copies(*direction), it.count, Some(it.bytes)));
    calls.chain(launches).chain(copies).flat_map(|(counted, count, bytes)| {
        bytes.map(|bytes| (Counted::Bytes(Box::new(counted.clone())), bytes)).into_iter().chain([(counted, count)])
    })
}

impl Estimator {
    pub fn new(made_ns: u64, cost_ns: u64) -> Self {
        Self { made_ns, cost_ns, ..Self::default() }
    }

    /// Whether the last window saw the process give its GPU work.
    pub fn has_worked(&self) -> bool {
        self.last.as_ref().is_some_and(|last| {
            last.figures.has_work() || last.counts.get(&Counted::Tensors).is_some_and(|it| it.0 != 0)
        })
    }

    /// Takes note of the process's frequent calls in an interval. It must not have the copies that graphs replayed yet.
    pub fn see(&mut self, process: ProcessId, interval: &Interval) {
        let direct = part(&interval.launches, |key| key.process == process).into_iter().map(|(key, all)| {
            (key, Launches { count: all.count.saturating_sub(all.replayed), failed: all.failed, replayed: 0 })
        });
        self.seen.absorb(&Interval {
            calls: part(&interval.calls, |(of, function)| *of == process && is_frequent(function)),
            call_stacks: part(&interval.call_stacks, |(of, function, _)| *of == process && is_frequent(function)),
            copies: part(&interval.copies, |(of, _)| *of == process),
            transfers: part(&interval.transfers, |key| key.process == process),
            launches: direct.filter(|(_, launches)| *launches != Launches::default()).collect(),
            tasks: part(&interval.tasks, |key| key.process == process && key.calls.first().is_some_and(is_frequent)),
            waits: part(&interval.waits, |(of, function)| *of == process && is_frequent(function)),
            ..Interval::default()
        });
        let allocators = interval.allocators.range((process, 0)..=(process, u32::MAX));
        self.tensors += allocators.map(|(_, stats)| stats.allocs).sum::<u64>();
        let waits = interval.waits.iter().filter(|((of, function), _)| *of == process && !is_frequent(function));
        self.spun_ns += waits.map(|(_, it)| it.total_ns.saturating_sub(it.asleep_ns + it.preempted_ns)).sum::<u64>();
    }

    /// Whether a stint has a window that can stand for a rest. The rate in one whose CPU time is next to nothing would
    /// be without bound. A process that exits takes its clock along, so calls can even be seen in no time at all.
    fn has_sample(&self, stint: Stint, cost_ns: u64) -> bool {
        let is_scrap = stint.rest_ns == 0 && stint.open_ns < LEAST_TAIL_NS && self.last.is_some();
        let least_ns = ((cost_ns - self.cost_ns) as f64 * LEAST_OWN_PART) as u64;
        let is_unmeasured = stint.open_ns < least_ns.max((stint.rest_ns != 0).into());
        stint.end.has_window() && !is_scrap && !is_unmeasured
    }

    /// Adds the estimate for a stint's rest to `interval`. `cost_ns` is what frequent calls have cost the process so far.
    /// Returns whether the stint has a sample, and how many more times the latest sample's figures count.
    pub fn settle(&mut self, process: ProcessId, stint: Stint, cost_ns: u64, interval: &mut Interval) -> (bool, u64) {
        let has_sample = self.has_sample(stint, cost_ns);
        if has_sample {
            self.last = Some(self.evaluate(stint, cost_ns - self.cost_ns));
        }
        if stint.end.has_window() {
            (self.seen, self.tensors, self.spun_ns, self.cost_ns) = (Interval::default(), 0, 0, cost_ns);
        }
        self.owed_ns += stint.rest_ns as f64;
        let span_ns = interval.end_ns.saturating_sub(std::mem::replace(&mut self.made_ns, interval.end_ns));
        let mut sampling = Sampling { open_ns: stint.open_ns, rest_ns: stint.rest_ns, span_ns, ..Sampling::default() };
        let Some(last) = &self.last else {
            interval.sampling.entry(process).or_default().absorb(&sampling);
            return (has_sample, 0);
        };
        // Without a rest, what is carried over would be added as if calls had been skipped.
        let times = if stint.rest_ns == 0 { 0 } else { (self.owed_ns / last.own_ns).round().max(0.0) as u64 };
        self.owed_ns -= times as f64 * last.own_ns;
        add_times(interval, &last.figures, times);
        if stint.rest_ns != 0 {
            sampling.windows = has_sample.into();
            let may_have_stopped = stint.end == StintEnd::Exited || (stint.end.has_window() && !has_sample);
            let slack = if may_have_stopped { last.slack.max(1.0) } else { last.slack };
            for (counted, &(count, _, step)) in &last.counts {
                let added = count.saturating_mul(times);
                // Successive rates show the variance even if the job has phases.
                let variance = (stint.rest_ns as f64 * step).powi(2) / 2.0;
                let seen = if has_sample { count } else { 0 };
                let estimate = Estimate { seen, added, variance, slack: (added as f64 * slack).ceil() as u64 };
                sampling.estimates.insert(counted.clone(), estimate);
            }
        }
        interval.sampling.entry(process).or_default().absorb(&sampling);
        (has_sample, times)
    }

    fn evaluate(&mut self, Stint { rest_ns, open_ns, threads, .. }: Stint, cost_ns: u64) -> Last {
        let (open, cost) = (open_ns.max(1) as f64, cost_ns as f64);
        // A thread that spins until the device is done spins less for having been slowed.
        let spun = std::mem::take(&mut self.spun_ns) as f64 * open / (open + rest_ns as f64);
        let own_ns = (open - (cost - spun).max(0.0)).max(open * LEAST_OWN_PART);
        // While the probes hold up one thread, others may go on using CPU time that has no calls to show for it.
        let least = (open - cost * COST_DOUBT * threads.max(1.0)).max(open * VERY_LEAST_OWN_PART);
        let most = (open - (cost / COST_DOUBT - spun).max(0.0)).max(own_ns);
        let slack = (own_ns / least - 1.0).max(1.0 - own_ns / most);

        let mut figures = std::mem::take(&mut self.seen);
        let failed_before = self.last.as_mut().map(|last| std::mem::take(&mut last.failed));
        let failed = keep_recurring_failures(&mut figures, &failed_before.unwrap_or_default());
        let mut counts = BTreeMap::from([(Counted::Tensors, std::mem::take(&mut self.tensors))]);
        let before = self.last.as_ref().map(|last| &last.counts);
        let gone = before.into_iter().flatten().filter(|(_, it)| it.0 != 0).map(|(counted, _)| (counted.clone(), 0));
        for (counted, count) in counts_of(&figures).chain(gone) {
            counts.entry(counted).or_default().absorb(&count);
        }
        let with_rate = |(counted, count): (Counted, u64)| {
            let (rate, earlier) = (count as f64 / own_ns, before.and_then(|counts| counts.get(&counted)));
            (counted, (count, rate, rate - earlier.map_or(0.0, |it| it.1)))
        };
        Last { figures, own_ns, slack, failed, counts: counts.into_iter().map(with_rate).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::CallStats, probes::api::Layer};

    const PROCESS: ProcessId = ProcessId(0);
    const MS: u64 = 1_000_000;

    fn copy() -> Function {
        Function { name: "cudaMemcpyAsync".into(), layer: Layer::Runtime }
    }

    /// Returns the sum of windows of 10 ms of CPU time, and of the rest of 90 ms before each.
    fn estimate(windows: &[CallStats], cost_ns: u64, threads: f64) -> (CallStats, Sampling) {
        let (mut estimator, mut total) = (Estimator::default(), Interval::default());
        for (number, stats) in (1..).zip(windows) {
            let mut interval = Interval { calls: [((PROCESS, copy()), stats.clone())].into(), ..Interval::default() };
            estimator.see(PROCESS, &interval);
            let stint = Stint { rest_ns: 90 * MS, open_ns: 10 * MS, threads, end: StintEnd::Closed };
            estimator.settle(PROCESS, stint, number * cost_ns, &mut interval);
            total.absorb(&interval);
        }
        (total.calls[&(PROCESS, copy())].clone(), total.sampling[&PROCESS].clone())
    }

    fn window(errors: u64, bytes: u64) -> CallStats {
        CallStats { count: 100, errors, bytes: Some(bytes), ..CallStats::default() }
    }

    #[test]
    fn a_failure_is_multiplied_only_once_it_recurs() {
        let errors = |errors: [u64; 3]| estimate(&errors.map(|errors| window(errors, 0)), 0, 1.0).0.errors;
        assert_eq!((errors([0, 1, 0]), errors([1, 1, 1])), (1, 1 + 10 + 10));
        let rejected = CallStats { failed_bytes: 1 << 40, ..window(1, (1 << 40) + 100) };
        assert_eq!(estimate(&[rejected], 0, 1.0).0.bytes, Some((1 << 40) + 10 * 100));
    }

    #[test]
    fn calls_in_next_to_no_time_stand_for_no_rest() {
        let stint = |rest_ns, open_ns, end| Stint { rest_ns, open_ns, threads: 1.0, end };
        let count = |second: Stint| {
            let (mut estimator, mut total) = (Estimator::default(), Interval::default());
            let stints = [stint(90 * MS, 11 * MS, StintEnd::Lasts), second, stint(50 * MS, 0, StintEnd::RunOver)];
            for (stint, (count, cost_ns)) in stints.into_iter().zip([(100, MS), (2, MS + 20_000), (0, MS + 20_000)]) {
                let calls = [((PROCESS, copy()), CallStats { count, ..CallStats::default() })].into();
                let mut interval = Interval { calls, ..Interval::default() };
                estimator.see(PROCESS, &interval);
                estimator.settle(PROCESS, stint, cost_ns, &mut interval);
                total.absorb(&interval);
            }
            total.calls[&(PROCESS, copy())].count
        };
        // The first window has 10 calls in each millisecond of its own.
        assert_eq!(count(stint(0, 30_000, StintEnd::Closed)), 102 + 10 * (90 + 50));
        assert_eq!(count(stint(200 * MS, 0, StintEnd::Closed)), 102 + 10 * (90 + 200 + 50));
    }

    #[test]
    fn the_error_of_bytes_allows_for_one_large_copy() {
        let (stats, sampling) = estimate(&[window(0, 100), window(0, 1 << 30), window(0, 100)], 0, 1.0);
        let deviation = sampling.estimates[&Counted::Bytes(Box::new(Counted::Calls(copy())))].variance.sqrt();
        assert!(stats.bytes.is_some_and(|bytes| bytes as f64 - 2.0 * deviation < f64::from(1 << 30)));
    }

    /// The caller has 5 ms of the window, of which the probes take 2, and 45 ms of the rest.
    #[test]
    fn the_slack_allows_for_a_busy_thread_that_makes_no_calls() {
        let (stats, sampling) = estimate(&[window(0, 0)], 2 * MS, 2.0);
        let (truth, slack) = (100 + 100 * 45 / 3, sampling.estimates[&Counted::Calls(copy())].slack);
        assert!((stats.count..=stats.count + slack).contains(&truth), "{} and {slack}", stats.count);
    }
}
