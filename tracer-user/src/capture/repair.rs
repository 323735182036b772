//! Restores what the model takes for granted, in a delta that anyone may have written.

use crate::model::{Delta, Interval, Log2Histogram, Merge};

/// Bounds the calls in all of a capture's histograms together, so that no sum of them overflows.
const MAX_TIMED_CALLS: u64 = 1 << 62;
/// Bounds a gauge's numbers, so that their sums stay finite.
const MAX_GAUGE: f64 = 1e100;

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
            for transfers in interval.transfers.values_mut() {
                let mut sorted = Log2Histogram::default();
                sorted.absorb(&transfers.sizes);
                self.needed |= std::mem::replace(&mut transfers.sizes, sorted) != transfers.sizes;
            }
            interval.gpus.retain(|_, gauge| {
                let numbers = [gauge.sum, gauge.max, gauge.last];
                let possible = gauge.samples != 0 && numbers.iter().all(|number| number.abs() <= MAX_GAUGE);
                self.needed |= !possible;
                possible
            });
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
