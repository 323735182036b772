//! Sets of addresses, kept as ranges.

use std::ops::Range;

/// The ranges are sorted, none is empty, and no two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        Self(ranges)
    }
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    /// The first range that ends after `address`.
    pub fn at_or_after(&self, address: u64) -> Option<Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= address)).cloned()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.at_or_after(address).is_some_and(|range| range.start <= address)
    }

    /// Removes `holes`, which must come in order of their start and may overlap.
    pub fn without(&self, holes: impl Iterator<Item = Range<u64>>) -> Self {
        let (mut holes, mut left) = (holes.filter(|hole| !hole.is_empty()).peekable(), Vec::new());
        let mut covered_to = 0;
        for range in &self.0 {
            covered_to = covered_to.max(range.start);
            while let Some(hole) = holes.next_if(|hole| hole.start < range.end) {
                if covered_to < hole.start {
                    left.push(covered_to..hole.start);
                }
                covered_to = covered_to.max(hole.end);
            }
            if covered_to < range.end {
                left.push(covered_to..range.end);
            }
        }
        Self(left)
    }

    pub fn within(&self, other: &Self) -> Self {
        self.without(self.without(other.iter()).iter())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn operations_agree_with_membership(
            first in prop::collection::vec((0..60u64, 0..12u64), 0..8),
            second in prop::collection::vec((0..60u64, 0..12u64), 0..8),
        ) {
            let set = |pairs: &[(u64, u64)]| pairs.iter().map(|(start, length)| *start..start + length).collect();
            let has = |pairs: &[(u64, u64)], at| pairs.iter().any(|(start, length)| (*start..start + length).contains(&at));
            let (a, b): (Ranges, Ranges) = (set(&first), set(&second));
            for at in 0..80 {
                prop_assert_eq!(a.without(b.iter()).contains(at), has(&first, at) && !has(&second, at));
                prop_assert_eq!(a.within(&b).contains(at), has(&first, at) && has(&second, at));
            }
        }
    }
}
