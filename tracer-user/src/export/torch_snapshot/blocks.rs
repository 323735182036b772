//! Reconstructs individual blocks from what a capture has of a stack: its bytes, its count of blocks, and its history.

use crate::model::Site;

/// PyTorch's cache rounds every block up to a multiple of this.
const GRAIN: u64 = 512;

/// Splits `bytes` into at most `count` sizes, which are nearly equal and never 0.
pub fn sizes(bytes: u64, count: u64) -> impl Iterator<Item = u64> {
    let grain = if bytes.is_multiple_of(GRAIN) { GRAIN } else { 1 };
    let grains = bytes / grain;
    let count = count.max(1).min(grains);
    (0..count).map(move |at| (grains / count + u64::from(at < grains % count)) * grain)
}

/// Returns the bytes that a site held at each time until `end_ns`, less those that it gave back later. They never fall.
pub fn floor(site: &Site, end_ns: u64) -> Vec<(u64, u64)> {
    let changes = site.history.changes().take_while(|(at_ns, _)| *at_ns <= end_ns);
    let levels = changes.scan(0, |level, (at_ns, change)| {
        *level += change;
        Some((at_ns, u64::try_from(*level).unwrap_or(0)))
    });
    let (mut levels, mut lowest): (Vec<_>, _) = (levels.collect(), u64::MAX);
    for (_, level) in levels.iter_mut().rev() {
        lowest = lowest.min(*level);
        *level = lowest;
    }
    levels
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::Level, report::fixture::*};

    proptest! {
        #[test]
        fn sizes_add_up(units in 0u64..1 << 40, unit in prop::sample::select(vec![1, GRAIN]), count in 0u64..300) {
            let sizes: Vec<_> = sizes(units * unit, count).collect();
            prop_assert_eq!(sizes.iter().sum::<u64>(), units * unit);
            prop_assert!(sizes.len() as u64 <= count.max(1) && sizes.iter().all(|size| *size > 0 && size % unit == 0));
        }
    }

    #[test]
    fn the_floor_leaves_out_what_was_freed_again_and_what_came_after_the_end() {
        let mut recording = waiting();
        let site = add_site(&mut recording, None, 0, 0);
        for (tick, bytes) in (0..).zip([5, 90, 7, 9, 0]) {
            site.history.push(tick, tick + 1, Level::flat(bytes));
        }
        assert_eq!(floor(site, 4), [(1, 5), (2, 7), (3, 7), (4, 9)]);
    }
}
