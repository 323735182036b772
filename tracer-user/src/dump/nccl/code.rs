//! Takes NCCL's version, and the layout of a communicator, from the machine code of functions that use them.

use std::{collections::BTreeSet, ops::Range};

use super::layout::Layout;
use crate::arch::{Decode, Native};

/// The fields that matter follow the communicator's large array of channels. Lower offsets are of other structs.
const OFFSETS: Range<u64> = 4096..1 << 28;
/// NCCL writes 2.27.5 as 22705.
const VERSIONS: Range<u64> = 20_900..100_000;

/// The code of each function. It is empty if the library has no such symbol.
#[derive(Default)]
pub struct Functions<'a> {
    /// `ncclGetVersion` stores the version.
    pub version: &'a [u8],
    /// `ncclCommUserRank` reads `rank`.
    pub rank: &'a [u8],
    /// `ncclCommCount` reads `nRanks`, and is otherwise the same.
    pub size: &'a [u8],
    /// `ncclCommsCompare` sorts communicators by `commHash`.
    pub compare: &'a [u8],
    /// `ncclProfilerStartTaskEvents` adds to `seqNumber`.
    pub count: &'a [u8],
}

fn only(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let values = BTreeSet::from_iter(values);
    values.first().copied().filter(|_| values.len() == 1)
}

fn offsets(function: &[u8], bytes: usize, is_indexed: bool) -> BTreeSet<u64> {
    let fields = Native::fields(function).into_iter().filter(|it| it.bytes == bytes && it.is_indexed == is_indexed);
    fields.map(|field| field.offset).filter(|offset| OFFSETS.contains(offset)).collect()
}

impl Functions<'_> {
    pub fn version(&self) -> Option<u64> {
        only(Native::constants(self.version, 0).loaded.into_iter().filter(|it| VERSIONS.contains(it)))
    }

    /// Three functions must agree that the hash, the rank and the size lie side by side, as they do in every release.
    pub fn layout(&self) -> Option<Layout> {
        let (of_rank, of_size) = (offsets(self.rank, 4, false), offsets(self.size, 4, false));
        let (rank, size) = (only(&of_rank - &of_size)?, only(&of_size - &of_rank)?);
        let hash = rank - 8;
        let counts = only(offsets(self.count, 8, true)).filter(|counts| *counts > size);
        (size == rank + 4 && offsets(self.compare, 8, false).contains(&hash)).then_some(Layout {
            hash,
            rank,
            size,
            counts,
            end: None,
            is_from_code: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn garbage_gives_no_layout(code in proptest::array::uniform4(vec(any::<u8>(), 0..600))) {
            let [rank, size, compare, count] = code.each_ref().map(Vec::as_slice);
            prop_assert_eq!(Functions { version: &[], rank, size, compare, count }.layout(), None);
        }
    }
}
