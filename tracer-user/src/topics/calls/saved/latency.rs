//! A sparse form of an HdrHistogram, small enough to keep one per function and interval.

use std::fmt;

use hdrhistogram::Histogram;
use prost::encoding::{decode_varint, encode_varint};
use serde::{Deserialize, Serialize};

use crate::model::{Edit, Merge, Saved};

pub const SIGNIFICANT_DIGITS: u8 = 3;
/// A longer call, of more than 36 years, is counted as this long.
const MAX_NS: u64 = 1 << 60;
/// Bounds the calls in all of a capture's histograms together, so that no sum of them overflows.
const MAX_TIMED_CALLS: u64 = 1 << 62;
/// The leading bits of a value that a histogram of three digits keeps.
const KEPT_BITS: u32 = 11;

fn empty_histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("three significant digits are within the crate's limit")
}

/// Returns the lowest value that a histogram cannot tell from `ns`.
#[inline]
pub fn bucket_of(ns: u64) -> u64 {
    let ns = ns.min(MAX_NS);
    let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(KEPT_BITS);
    ns >> dropped << dropped
}

/// Counts by [`bucket_of`], in ascending order.
///
/// A long run holds millions of them, so each is two varints: its distance from the one before, and its count.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Latency {
    bytes: Box<[u8]>,
    len: usize,
}

impl Latency {
    fn sum(mut buckets: Vec<(u64, u64)>) -> Self {
        // The stable sort finds two sorted runs, and merges them in one pass.
        buckets.sort_by_key(|(ns, _)| *ns);
        buckets.dedup_by(|(ns, count), (kept_ns, kept_count)| {
            let same = ns == kept_ns;
            if same {
                kept_count.absorb(count);
            }
            same
        });
        buckets.into()
    }

    pub fn buckets(&self) -> impl ExactSizeIterator<Item = (u64, u64)> + Clone {
        let (mut rest, mut ns) = (&self.bytes[..], 0u64);
        (0..self.len).map(move |_| {
            let mut next = || decode_varint(&mut rest).unwrap_or(0);
            ns = ns.wrapping_add(next());
            (ns, next())
        })
    }

    pub fn count(&self) -> u64 {
        self.buckets().fold(0, |total, (_, count)| total.saturating_add(count))
    }

    pub fn histogram(&self) -> Histogram<u64> {
        let mut histogram = empty_histogram();
        // Highest first, so that it is resized once.
        for (ns, count) in Vec::from_iter(self.buckets()).into_iter().rev() {
            histogram.record_n(ns.min(MAX_NS), count).expect("it resizes to hold any value up to MAX_NS");
        }
        histogram
    }
}

/// Takes buckets as they were saved. Validation sorts those that are out of order.
impl From<Vec<(u64, u64)>> for Latency {
    fn from(buckets: Vec<(u64, u64)>) -> Self {
        let (mut bytes, mut previous_ns) = (Vec::with_capacity(3 * buckets.len()), 0);
        for (ns, count) in &buckets {
            encode_varint(ns.wrapping_sub(std::mem::replace(&mut previous_ns, *ns)), &mut bytes);
            encode_varint(*count, &mut bytes);
        }
        Self { bytes: bytes.into(), len: buckets.len() }
    }
}

impl From<Latency> for Vec<(u64, u64)> {
    fn from(latency: Latency) -> Self {
        latency.buckets().collect()
    }
}

/// Takes pairs of nanoseconds and count, in any order.
impl FromIterator<(u64, u64)> for Latency {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(counts: I) -> Self {
        Self::sum(counts.into_iter().map(|(ns, count)| (bucket_of(ns), count)).collect())
    }
}

impl Merge for Latency {
    fn absorb(&mut self, later: &Self) {
        *self = Self::sum(self.buckets().chain(later.buckets()).collect());
    }
}

impl Saved for Latency {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        let Edit::Validate(validator) = edit else { return true };
        let bounded = self.buckets().map(|(ns, count)| {
            let count = count.min(MAX_TIMED_CALLS - validator.timed_calls);
            validator.timed_calls += count;
            (ns, count)
        });
        let valid = bounded.filter(|(_, count)| *count != 0).collect();
        validator.has_repaired |= *self != valid;
        *self = valid;
        true
    }

    fn weight(&self) -> usize {
        self.len
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.buckets()).finish()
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
