//! Tests the search for pointers and the classification of blocks, on made-up memory.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::{
    Failure,
    block::{Block, Kind, mark_records, ranges_of},
    classify::classify,
    memory::Memory,
    pointers::{self, Plan},
    ranges::Ranges,
};
use crate::{
    model::Class::{self, Definite, Indirect, Possible, Reachable},
    probes::api::Space,
};

const VTABLE: u64 = 0x5000;
const ROOTS: u64 = 0x1000;
const ARENA: u64 = 0x2000;
const HEAP: u64 = 0x10_0000;
const DEVICE: u64 = 0x7000_0000_0000;

/// Words by address. The rest are zero.
#[derive(Default)]
struct Words(BTreeMap<u64, u64>);

impl Memory for Words {
    fn read(&mut self, address: u64, words: &mut [u64]) -> Result<(), Failure> {
        assert!(address < DEVICE);
        words.fill(0);
        for (at, word) in self.0.range(address..address + 8 * words.len() as u64) {
            words[((at - address) / 8) as usize] = *word;
        }
        Ok(())
    }

    fn is_vtable(&mut self, address: u64) -> bool {
        address == VTABLE
    }
}

fn block(address: u64, bytes: u64, kind: Kind) -> Block {
    Block { address, bytes, kind, uncertain: false, space: Space::Heap, is_record: false }
}

fn scan(blocks: &[Block], words: impl IntoIterator<Item = (u64, u64)>) -> Vec<(Class, u64)> {
    let readable = Ranges::from_iter([ROOTS..ARENA + 0x1000, HEAP..2 * HEAP]);
    let roots = readable.without(ranges_of(blocks, Kind::Heap));
    let plan = Plan { readable, roots, arena: std::iter::once(ARENA..ARENA + 0x1000).collect(), registers: Vec::new() };
    let pointers = pointers::find(blocks, &plan, &mut Words(words.into_iter().collect())).unwrap();
    classify(blocks, pointers).into_iter().map(|verdict| (verdict.class, verdict.indirect_bytes)).collect()
}

#[test]
fn heuristics_make_some_interior_pointers_count() {
    for (bytes, first, second, offset, class) in [
        (8 + 5 * 12, 5, 0, 8, Reachable),
        (8 + 61, 61, 0, 8, Reachable),
        (8 + 61, 5, 0, 8, Possible),
        (24 + 40 + 1, 30, 40, 24, Reachable),
        (24 + 40 + 1, 41, 40, 24, Possible),
        (32, VTABLE, VTABLE, 8, Reachable),
        (32, VTABLE, VTABLE, 16, Possible),
        (32, 0, VTABLE, 8, Possible),
    ] {
        let words = [(ROOTS, HEAP + offset), (HEAP, first), (HEAP + 8, second)];
        assert_eq!(scan(&[block(HEAP, bytes, Kind::Heap)], words), [(class, 0)], "{bytes} {first} {second} {offset}");
    }
}

#[test]
fn the_arenas_pointer_to_the_next_chunk_holds_nothing() {
    let blocks = [block(HEAP, 24, Kind::Heap)];
    assert_eq!(scan(&blocks, [(ARENA, HEAP + 16)]), [(Definite, 0)]);
    assert_eq!(scan(&blocks, [(ARENA, HEAP)]), [(Reachable, 0)]);
    assert_eq!(scan(&blocks, [(ROOTS, HEAP + 16)]), [(Possible, 0)]);
}

#[test]
fn a_registered_range_does_not_hide_the_block_around_it() {
    let blocks = [block(HEAP, 4096, Kind::Heap), block(HEAP + 64, 64, Kind::Pinned), block(DEVICE, 512, Kind::Device)];
    assert_eq!(scan(&blocks, [(ROOTS, HEAP + 1000)]), [(Possible, 0), (Definite, 0), (Definite, 0)]);
    let words = [(ROOTS, HEAP), (ROOTS + 8, HEAP + 64), (HEAP + 72, DEVICE)];
    assert_eq!(scan(&blocks, words), [(Reachable, 0); 3]);
    assert_eq!(scan(&blocks, [(HEAP + 72, DEVICE)]), [(Definite, 512), (Definite, 0), (Indirect, 0)]);
}

#[test]
fn handles_match_exactly_and_mappings_anywhere() {
    let blocks = [block(HEAP, 8192, Kind::Mapped), block(DEVICE, 512, Kind::Handle)];
    assert_eq!(scan(&blocks, [(ROOTS, HEAP + 100), (ROOTS + 8, DEVICE + 8)]), [(Reachable, 0), (Definite, 0)]);
    assert_eq!(scan(&blocks, [(HEAP, DEVICE)]), [(Definite, 0), (Reachable, 0)]);
}

#[test]
fn an_uncertain_block_holds_what_it_points_to() {
    let blocks = [Block { uncertain: true, ..block(HEAP, 16, Kind::Heap) }, block(HEAP + 32, 16, Kind::Heap)];
    assert_eq!(scan(&blocks, [(HEAP, HEAP + 32)])[1], (Reachable, 0));
}

#[test]
fn the_drivers_record_holds_host_blocks_and_no_device_block() {
    let mut blocks = [block(HEAP, 32, Kind::Heap), block(HEAP + 64, 16, Kind::Heap), block(DEVICE, 512, Kind::Device)];
    let words = [(ROOTS, HEAP), (HEAP, DEVICE), (HEAP + 8, HEAP + 64)];
    assert_eq!(scan(&blocks, words), [(Reachable, 0); 3]);
    mark_records(&mut blocks, vec![HEAP]);
    assert_eq!(scan(&blocks, words), [(Reachable, 0), (Reachable, 0), (Definite, 0)]);
    assert_eq!(scan(&blocks, words.into_iter().chain([(HEAP + 64, DEVICE)])), [(Reachable, 0); 3]);
}

#[test]
fn pinned_memory_from_the_drivers_heap_is_the_programs() {
    let mut blocks =
        [block(HEAP, 256, Kind::Heap), block(HEAP + 64, 64, Kind::Pinned), block(DEVICE, 512, Kind::Device)];
    mark_records(&mut blocks, vec![HEAP]);
    assert_eq!(scan(&blocks, [(ROOTS, HEAP), (ROOTS + 8, HEAP + 64), (HEAP + 72, DEVICE)]), [(Reachable, 0); 3]);
}

#[test]
fn a_block_may_be_larger_than_one_read() {
    let blocks = [block(HEAP, 900_000, Kind::Heap), block(DEVICE, 512, Kind::Device)];
    assert_eq!(scan(&blocks, [(HEAP + 899_992, DEVICE)]), [(Definite, 512), (Indirect, 0)]);
}

/// The blocks that chains of pointers lead to from the words in `from`.
fn closure(blocks: &[Block], words: &BTreeMap<u64, u64>, from: std::ops::Range<u64>, exact: bool) -> BTreeSet<usize> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(range) = pending.pop() {
        for (_, word) in words.iter().filter(|(at, _)| range.start <= **at && **at + 8 <= range.end) {
            for (number, block) in blocks.iter().enumerate() {
                if (*word == block.address || !exact && block.range().contains(word)) && found.insert(number) {
                    pending.push(block.range());
                }
            }
        }
    }
    found
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn classes_follow_the_definitions(
        sizes in prop::collection::vec(0..48u64, 1..80),
        pointers in prop::collection::vec((0..88usize, 0..5u64, 0..80usize, prop_oneof![3 => Just(0), 1 => 0..48u64]), 0..120),
    ) {
        let blocks: Vec<_> = (HEAP..).step_by(64).zip(&sizes).map(|(at, bytes)| block(at, *bytes, Kind::Heap)).collect();
        let words: BTreeMap<_, _> = pointers.iter().zip(0..).filter_map(|(&(from, slot, to, offset), serial)| {
            let holder = blocks.get(from % (blocks.len() + 3));
            let at = holder.map_or(ROOTS + 8 * serial, |holder| holder.address + 8 * slot);
            holder.is_none_or(|holder| at + 8 <= holder.range().end).then(|| (at, blocks[to % blocks.len()].address + offset))
        }).collect();
        let verdicts = scan(&blocks, words.clone());

        let [reachable, held] = [true, false].map(|exact| closure(&blocks, &words, ROOTS..ARENA, exact));
        let leads_to: Vec<_> = blocks.iter().map(|block| closure(&blocks, &words, block.range(), false)).collect();
        let lost = || (0..blocks.len()).filter(|number| !held.contains(number));
        for (number, (class, _)) in verdicts.iter().enumerate() {
            // Of a cycle that nothing else leads to, the first block is the one that is definitely lost.
            let is_first = lost().all(|other| {
                !leads_to[other].contains(&number) || other >= number && leads_to[number].contains(&other)
            });
            let expected = match () {
                () if reachable.contains(&number) => Reachable,
                () if held.contains(&number) => Possible,
                () if is_first => Definite,
                // As in valgrind, so is the first of a cycle that only later blocks lead to.
                () if *class == Definite && leads_to[number].contains(&number) && !lost().any(|other| {
                    other < number && leads_to[other].contains(&number)
                }) => Definite,
                () => Indirect,
            };
            prop_assert_eq!(*class, expected, "block {}", number);
        }
        let indirect = blocks.iter().zip(&verdicts).filter(|(_, (class, _))| *class == Indirect);
        let claimed = verdicts.iter().filter(|(class, _)| *class == Definite).map(|(_, bytes)| bytes);
        prop_assert_eq!(claimed.sum::<u64>(), indirect.map(|(block, _)| block.bytes).sum::<u64>());
    }
}
