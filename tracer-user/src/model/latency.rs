//! A sparse form of an HdrHistogram, small enough to keep one per function and interval.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Merge;

pub const SIGNIFICANT_DIGITS: u8 = 3;
/// Longer calls, of more than 36 years, are counted as this long.
const MAX_NS: u64 = 1 << 60;

/// The leading bits of a value that a histogram of three digits keeps.
const KEPT_BITS: u32 = 11;

fn empty_histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("three significant digits are within the crate's limit")
}

/// The lowest value that a histogram cannot tell from `ns`.
#[inline]
pub fn bucket_of(ns: u64) -> u64 {
    let ns = ns.min(MAX_NS);
    let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(KEPT_BITS);
    ns >> dropped << dropped
}

/// Counts by [`bucket_of`], in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latency(Vec<(u64, u64)>);

impl Latency {
    pub fn buckets(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |total, (_, count)| total.saturating_add(*count))
    }

    pub fn histogram(&self) -> Histogram<u64> {
        let mut histogram = empty_histogram();
        // Highest first, so that it is resized once.
        for (ns, count) in self.0.iter().rev() {
            histogram.record_n((*ns).min(MAX_NS), *count).expect("it resizes to hold any value up to MAX_NS");
        }
        histogram
    }
}

/// From pairs of nanoseconds and count, in any order.
impl FromIterator<(u64, u64)> for Latency {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(counts: I) -> Self {
        let mut latency = Self::default();
        latency.absorb(&Self(counts.into_iter().map(|(ns, count)| (bucket_of(ns), count)).collect()));
        latency
    }
}

impl Merge for Latency {
    fn absorb(&mut self, later: &Self) {
        self.0.extend_from_slice(&later.0);
        // The stable sort finds the two sorted runs, and merges them in one pass.
        self.0.sort_by_key(|(ns, _)| *ns);
        self.0.dedup_by(|(ns, count), (kept_ns, kept_count)| {
            let same = ns == kept_ns;
            if same {
                kept_count.absorb(count);
            }
            same
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn buckets_are_the_histograms_own(value in 0..=MAX_NS, shift in 0..60u32) {
            prop_assert_eq!(bucket_of(value >> shift), empty_histogram().lowest_equivalent(value >> shift));
        }

        #[test]
        fn merged_parts_equal_one_histogram_of_all(parts in prop::collection::vec(
            prop::collection::vec((0..40u32, any::<u32>()), 1..50), 1..5
        )) {
            let mut whole = empty_histogram();
            let mut merged = Latency::default();
            for part in parts {
                let values: Vec<u64> = part.iter().map(|(bits, value)| (u64::from(*value) << 8) >> bits).collect();
                values.iter().for_each(|value| whole.record(*value).unwrap());
                merged.absorb(&values.iter().map(|value| (*value, 1)).collect());
            }
            prop_assert_eq!(merged.count(), whole.len());
            for quantile in [0.0, 0.5, 0.9, 0.99, 1.0] {
                prop_assert_eq!(merged.histogram().value_at_quantile(quantile), whole.value_at_quantile(quantile));
            }
        }
    }
}
