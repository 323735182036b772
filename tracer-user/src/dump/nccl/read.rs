//! Reads communicators from memory, and checks them for sense.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    layout::{KINDS, Layout},
    library::List,
};
use crate::target::Peek;

/// `NCCL_MAGIC` is the first and the last word of a communicator, until it is destroyed.
pub const MAGIC: u64 = 0x0280_0280_0280_0280;
/// Each communicator takes megabytes of a GPU, so a longer list is garbage.
const MAX_LISTED: u32 = 1 << 14;
const MAX_RANKS: u32 = 1 << 24;
/// A million collectives a second would take nine years to reach this.
const MAX_COUNT: u64 = 1 << 48;

/// One look at a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub hash: u64,
    pub rank: u32,
    pub size: u32,
    pub counts: Option<[u64; KINDS]>,
}

/// Returns the addresses of the communicators. `list` has been moved to where the library is loaded.
pub fn listed(memory: &mut impl Peek, list: List) -> Option<BTreeSet<u64>> {
    let mut slots = vec![0u64; memory.read(list.length).filter(|length: &u32| *length <= MAX_LISTED)? as usize];
    if !slots.is_empty() {
        let array = memory.read(list.pointer)?;
        memory.fill(array, bytemuck::cast_slice_mut(&mut slots))?;
    }
    Some(slots.into_iter().filter(|address| *address != 0).collect())
}

/// Returns those of the communicators that make sense, by address.
pub fn readings(memory: &mut impl Peek, addresses: &BTreeSet<u64>, layout: &Layout) -> BTreeMap<u64, Reading> {
    addresses.iter().filter_map(|address| Some((*address, reading(memory, *address, layout)?))).collect()
}

pub fn reading(memory: &mut impl Peek, address: u64, layout: &Layout) -> Option<Reading> {
    let at = |offset| address.checked_add(offset);
    for offset in [0].into_iter().chain(layout.end) {
        memory.read(at(offset)?).filter(|word: &u64| *word == MAGIC)?;
    }
    let counts = layout.counts.and_then(|offset| memory.read::<[u64; KINDS]>(at(offset)?));
    let reading = Reading {
        hash: memory.read(at(layout.hash)?)?,
        rank: memory.read(at(layout.rank)?)?,
        size: memory.read(at(layout.size)?)?,
        counts: counts.filter(|counts| counts.iter().all(|count| *count < MAX_COUNT)),
    };
    (reading.hash != 0 && reading.rank < reading.size && reading.size <= MAX_RANKS).then_some(reading)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::dump::nccl::samples::Words;

    const LIST: List = List { pointer: 0, length: 8 };
    const LAYOUT: Layout = Layout { hash: 8, rank: 16, size: 20, counts: Some(24), end: Some(64), is_from_code: false };

    fn read(words: Vec<u64>) -> Option<Vec<Reading>> {
        let mut memory = Words(words);
        let addresses = listed(&mut memory, LIST)?;
        Some(readings(&mut memory, &addresses, &LAYOUT).into_values().collect())
    }

    #[test]
    fn each_field_is_checked() {
        // The list has a free slot, and has one communicator twice, as it can while NCCL sorts it.
        let sound = vec![16, 3, 40, 0, 40, MAGIC, 0xabc, 4 << 32 | 3, 1, 2, 3, 4, 5, MAGIC];
        let expected = Reading { hash: 0xabc, rank: 3, size: 4, counts: Some([1, 2, 3, 4, 5]) };
        let with = |index: usize, word| read([&sound[..index], &[word], &sound[index + 1..]].concat());
        assert_eq!(read(sound.clone()), Some(vec![expected]));
        for (index, word) in [(5, 0), (6, 0), (7, 4 << 32 | 4), (7, u64::MAX << 32), (13, 0)] {
            assert_eq!(with(index, word), Some(vec![]), "{index}");
        }
        assert_eq!(with(9, u64::MAX), Some(vec![Reading { counts: None, ..expected }]));
        assert_eq!((with(0, u64::MAX), with(1, u32::MAX.into())), (None, None));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn garbage_gives_only_what_makes_sense(words in vec(
            prop_oneof![Just(MAGIC), Just(u64::MAX), Just(2 << 32), (0..32u64).prop_map(|it| it * 8), any::<u64>()],
            0..300,
        )) {
            prop_assert!(read(words).iter().flatten().all(|it| it.rank < it.size && it.size <= MAX_RANKS));
        }
    }
}
