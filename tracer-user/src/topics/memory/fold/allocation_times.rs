//! Counts a site's live blocks by when they were allocated, so that the age of the oldest is known.

use std::collections::{BTreeMap, btree_map::Entry};

/// Times are kept to within 2^22 ns, about 4 ms.
const SHIFT: u32 = 22;

#[derive(Default)]
pub struct AllocationTimes {
    /// The latest slot of time. Most blocks are freed soon, and never reach `earlier`.
    latest: u64,
    latest_count: u64,
    earlier: BTreeMap<u64, u64>,
}

impl AllocationTimes {
    #[inline]
    pub fn add(&mut self, born_ns: u64) {
        if born_ns >> SHIFT != self.latest {
            if self.latest_count != 0 {
                *self.earlier.entry(self.latest).or_default() += self.latest_count;
            }
            (self.latest, self.latest_count) = (born_ns >> SHIFT, 0);
        }
        self.latest_count += 1;
    }

    #[inline]
    pub fn remove(&mut self, born_ns: u64) {
        if born_ns >> SHIFT == self.latest && self.latest_count != 0 {
            self.latest_count -= 1;
        } else if let Entry::Occupied(mut count) = self.earlier.entry(born_ns >> SHIFT) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn oldest_ns(&self) -> Option<u64> {
        let latest = (self.latest_count != 0).then_some(&self.latest);
        self.earlier.keys().take(1).chain(latest).min().map(|time| time << SHIFT)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_oldest_is_that_of_a_plain_list(steps in prop::collection::vec((any::<bool>(), 0..5u64 << SHIFT), 0..60)) {
            let (mut allocation_times, mut live) = (AllocationTimes::default(), Vec::new());
            for (is_birth, number) in steps {
                if is_birth {
                    allocation_times.add(number);
                    live.push(number);
                } else if !live.is_empty() {
                    allocation_times.remove(live.swap_remove(number as usize % live.len()));
                }
                prop_assert_eq!(allocation_times.oldest_ns(), live.iter().min().map(|ns| ns >> SHIFT << SHIFT));
            }
        }
    }
}
