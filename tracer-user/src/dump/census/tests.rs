//! Runs the readers on memory that is garbage.

use std::{ops::Range, time::Duration};

use proptest::prelude::*;

use super::{
    heap::Heap,
    python::{layouts::LAYOUTS, objects::Objects},
    read,
    samples::EXPORTS,
    torch::{autograd::Graphs, tensors::Found},
};
use crate::{
    scan::Deadline,
    symbols::python::{layouts, threads::Runtime},
};

const WORDS: usize = 4096;
const NAMES: [&str; 12] =
    ["str", "int", "list", "tuple", "dict", "set", "module", "type", "frame", "generator", "cell", "bytearray"];
/// Where the made-up types lie. They follow the garbage.
const TYPES: u64 = 8 * WORDS as u64;
const ALL: Range<u64> = 0..TYPES;
const TYPE_BYTES: u64 = 512;

/// Garbage that is full of pointers into itself and to types, of small numbers, and of what the search looks for.
fn garbage() -> impl Strategy<Value = Vec<u64>> {
    let word = prop_oneof![
        8 => (0..WORDS as u64).prop_map(|at| at * 8),
        4 => (0..16u64).prop_map(|at| TYPES + at * TYPE_BYTES),
        4 => 0..8u64,
        2 => prop::sample::select(vec![EXPORTS.storage_tables[0].unwrap(), EXPORTS.tensor_table, 1 << 32 | 1, u64::MAX, 0x3f << 56]),
        1 => any::<u64>(),
    ];
    prop::collection::vec(word, WORDS).prop_map(|mut words| {
        for name in NAMES.into_iter().chain(["collections.deque", "numpy.ndarray", "torch._C.TensorBase", "Module"]) {
            let (mut class, address) = ([0; TYPE_BYTES as usize / 8], 8 * words.len() as u64);
            (class[0], class[1], class[3], class[4], class[5]) = (1, address, address + 400, 64, 8);
            class[21] = 1 << 31 | 1 << 14 | 1 << 12 | if name == "Module" { 1 << 9 | 1 << 4 | 1 << 2 } else { 0 };
            bytemuck::cast_slice_mut(&mut class[50..])[..name.len()].copy_from_slice(name.as_bytes());
            words.extend(class);
        }
        words
    })
}

fn runtime(minor: u16) -> Runtime {
    Runtime { layout: layouts().find(|it| it.minor == minor).unwrap(), address: 8, code_type: TYPES }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn a_census_of_garbage_ends_and_says_that_it_is_partial(words in garbage(), minor in 9..=15u16) {
        let deadline = Deadline::after(Duration::from_millis(200));
        let (census, notes) = read(Heap::made_up(&words, deadline), &[ALL], Some(EXPORTS), Some(runtime(minor)), false, deadline);
        prop_assert!(census.is_partial && notes.iter().any(|note| note.starts_with("is partial")));
        prop_assert!(deadline.elapsed() < Duration::from_secs(20));
    }

    #[test]
    fn any_address_can_be_read_as_an_object_or_a_node(words in garbage(), layout in prop::sample::select(&LAYOUTS)) {
        let heap = Heap::made_up(&words, Deadline::after(Duration::from_secs(20)));
        let (mut objects, mut graphs, mut read) = (Objects::new(heap, runtime(layout.minor), layout), Graphs::default(), 0);
        let found = Found::search(&mut objects.heap, &[ALL], EXPORTS);
        for address in (0..TYPES).step_by(8) {
            objects.heap.allow(Deadline::after(Duration::from_millis(5)));
            prop_assert!(graphs.saved(&mut objects.heap, &found, address).iter().all(|it| found.tensors.contains_key(it)));
            let Some(class) = objects.type_of(address) else { continue };
            prop_assert!(objects.size(address, &class) < 1 << 45);
            objects.references(address, &class, &mut |objects, _, target| drop(objects.text(target, true)));
            read += 1;
        }
        prop_assert!(read > 0);
    }
}
