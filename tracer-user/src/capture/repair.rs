//! Restores what the model takes for granted, in a delta that anyone may have written.

use crate::model::{Delta, Interval, Log2Histogram, Merge};

/// Bounds the calls in all of a capture's histograms together, so that no sum of them overflows.
const MAX_TIMED_CALLS: u64 = 1 << 62;
/// Bounds floating-point numbers, so that their sums stay finite.
const MAX_FLOAT: f64 = 1e100;

#[derive(Default)]
pub(super) struct Repair {
    /// Some value was impossible.
    pub needed: bool,
    end_ns: u64,
    timed_calls: u64,
}

impl Repair {
    pub fn apply(&mut self, delta: &mut Delta) {
        for interval in &mut delta.intervals {
            self.times(interval);
            self.latencies(interval);
            interval.transfers.values_mut().for_each(|transfers| self.sort(&mut transfers.sizes));
            self.floats(interval);
        }
        for site in delta.tables.sites.values_mut() {
            self.sort(&mut site.churn.sizes);
            self.sort(&mut site.churn.lifetimes);
        }
    }

    fn sort(&mut self, histogram: &mut Log2Histogram) {
        if !histogram.0.is_sorted_by(|one, next| one.0 < next.0) {
            let unsorted = std::mem::take(histogram);
            histogram.absorb(&unsorted);
            self.needed = true;
        }
    }

    fn floats(&mut self, interval: &mut Interval) {
        let is_bounded = |number: f64| number.abs() <= MAX_FLOAT;
        let mut keep = |possible: bool| {
            self.needed |= !possible;
            possible
        };
        interval.gpus.retain(|_, it| keep(it.samples != 0 && [it.sum, it.max, it.last].into_iter().all(is_bounded)));
        interval.tasks.retain(|_, stats| keep(is_bounded(stats.spread)));
        for state in interval.slow_calls.values_mut().flat_map(|call| call.gpus.values_mut()) {
            state.metrics.retain(|_, mean| keep(is_bounded(*mean)));
        }
    }

    fn times(&mut self, interval: &mut Interval) {
        self.needed |= interval.start_ns < self.end_ns || interval.end_ns < interval.start_ns;
        interval.start_ns = interval.start_ns.max(self.end_ns);
        interval.end_ns = interval.end_ns.max(interval.start_ns);
        self.end_ns = interval.end_ns;
    }

    fn latencies(&mut self, interval: &mut Interval) {
        for stats in interval.calls.values_mut() {
            let bounded = stats.latency.buckets().map(|(ns, count)| {
                let count = count.min(MAX_TIMED_CALLS - self.timed_calls);
                self.timed_calls += count;
                (ns, count)
            });
            let latency = bounded.filter(|(_, count)| *count != 0).collect();
            self.needed |= stats.latency != latency;
            stats.latency = latency;
            self.needed |= stats.range_ns.take_if(|(min, max)| min > max).is_some();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{SiteId, TaskKey, TaskStats},
        report::fixture::{PROCESS, corrupt},
    };

    #[test]
    fn no_histogram_stays_unsorted_and_no_number_nan() {
        let mut delta = corrupt().to_delta();
        let task = TaskKey { process: PROCESS, thread: "main".into(), region: None, calls: Vec::new() };
        delta.intervals[0].tasks.insert(task, TaskStats { spread: f64::NAN, ..TaskStats::default() });
        Repair::default().apply(&mut delta);
        assert!(!format!("{delta:?}").contains("NaN"));
        let churn = &delta.tables.sites[&SiteId(3)].churn;
        for histogram in [&churn.sizes, &churn.lifetimes] {
            assert_eq!(histogram.0, [(0, 0), (64, u64::MAX), (u8::MAX, u64::MAX)]);
        }
    }
}
