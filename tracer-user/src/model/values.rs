//! Small summaries of numbers that several topics save.

use serde::{Deserialize, Serialize};

use super::{Edit, Merge, Saved, saved};

/// The lowest, highest and last value of a quantity over a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub low: u64,
    pub high: u64,
    pub last: u64,
}

saved! { Level { low, high, last } }

impl Level {
    pub fn flat(bytes: u64) -> Self {
        Self { low: bytes, high: bytes, last: bytes }
    }
}

impl Merge for Level {
    fn absorb(&mut self, later: &Self) {
        *self = Self { low: self.low.min(later.low), high: self.high.max(later.high), last: later.last };
    }
}

/// Counts by bit length, in ascending order: bucket `n` holds the values from 2^(n-1) to 2^n - 1, and bucket 0 holds 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log2Histogram(pub Vec<(u8, u64)>);

impl Merge for Log2Histogram {
    fn absorb(&mut self, later: &Self) {
        for (bucket, count) in &later.0 {
            match self.0.binary_search_by_key(bucket, |(bucket, _)| *bucket) {
                Ok(at) => self.0[at].1.absorb(count),
                Err(at) => self.0.insert(at, (*bucket, *count)),
            }
        }
    }
}

impl Saved for Log2Histogram {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        if !edit.accepts(self.0.is_sorted_by(|one, next| one.0 < next.0)) {
            let unsorted = std::mem::take(self);
            self.absorb(&unsorted);
        }
        true
    }

    fn weight(&self) -> usize {
        self.0.len()
    }
}

impl Log2Histogram {
    #[inline]
    pub fn record(&mut self, value: u64) {
        let bucket = (u64::BITS - value.leading_zeros()) as u8;
        match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(at) => self.0[at].1 += 1,
            // Most sites have one size, and a vector would make room for four.
            Err(_) if self.0.is_empty() => self.0 = vec![(bucket, 1)],
            Err(at) => self.0.insert(at, (bucket, 1)),
        }
    }
}
