//! A made-up communicator with its DWARF, for tests and for the fuzzer.

use super::{
    dwarf,
    layout::Layout,
    library::List,
    read::{self, MAGIC},
};
use crate::target::Peek;

/// The abbreviations of a unit, a base type with its size, a named struct, and a member with its name, type and offset.
pub(super) const ABBREVIATIONS: &[u8] =
    b"\x01\x11\x01\0\0\x02\x24\0\x0b\x0b\0\0\x03\x13\x01\x03\x08\0\0\x04\x0d\0\x03\x08\x49\x11\x38\x0b\0\0\0";
/// A unit of DWARF 4, with types of 4 and 8 bytes at offsets 12 and 14. Its `seqNumber` is no array.
pub(super) const UNIT: &[u8] = b"\x43\0\0\0\x04\0\0\0\0\0\x08\x01\x02\x04\x02\x08\x03ncclComm\0\x04commHash\0\x0e\x10\
                                 \x04rank\0\x0c\x18\x04nRanks\0\x0c\x1c\x04seqNumber\0\x0e\x20\0\0";
/// A list of one communicator, which is rank 3 of 4.
const MEMORY: [u64; 7] = [16, 1, 24, MAGIC, 0, 0xabc, 4 << 32 | 3];

/// Memory from address 0 on.
pub(super) struct Words(pub Vec<u64>);

impl Peek for Words {
    fn fill(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let all: &[u8] = bytemuck::cast_slice(&self.0);
        bytes.copy_from_slice(all.get(address as usize..)?.get(..bytes.len())?);
        Some(())
    }
}

/// Reads DWARF whose abbreviations are followed by its unit.
pub(super) fn layout_in(bytes: &[u8]) -> Option<Layout> {
    let (abbreviations, unit) = bytes.split_at_checked(ABBREVIATIONS.len())?;
    dwarf::layout(|name| {
        [(".debug_abbrev", abbreviations), (".debug_info", unit)].iter().find(|it| it.0 == name).map(|it| it.1)
    })
}

pub fn communicator() -> Vec<u8> {
    [bytemuck::cast_slice(&MEMORY), ABBREVIATIONS, UNIT].concat()
}

/// Returns whether a communicator was found.
pub fn read_communicator(bytes: &[u8]) -> bool {
    let (memory, dwarf) = bytes.split_at(size_of_val(&MEMORY).min(bytes.len()));
    let mut memory = Words(memory.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect());
    let found = layout_in(dwarf).zip(read::listed(&mut memory, List { pointer: 0, length: 8 }));
    found.is_some_and(|(layout, addresses)| !read::readings(&mut memory, &addresses, &layout).is_empty())
}
