//! Reads the totals and the live blocks of PyTorch's caching allocator, by recognising them among its fields.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::dump::census::heap::Heap;

/// How far into the allocator its fields are looked for.
const ALLOCATOR_BYTES: u64 = 32 << 10;
const MAX_DEVICES: u64 = 128;
/// The most slots of hash tables that are read.
const MAX_SLOTS: u64 = 1 << 24;
/// Every block is a multiple of this.
const GRAIN: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Totals {
    pub allocated_bytes: u64,
    pub reserved_bytes: u64,
    /// How many blocks it has ever given out.
    pub allocs: u64,
}

/// The totals of each device that has been used. `pointer` is the address of the pointer to the allocator.
pub fn totals(heap: &mut Heap, pointer: u64) -> BTreeMap<u32, Totals> {
    let allocator = heap.word(pointer, 0).unwrap_or(0);
    let mut vectors = (0..ALLOCATOR_BYTES).step_by(8).filter_map(|offset| {
        // This looks for the `std::vector` that points to an allocator for each device.
        let [begin, end, capacity] = heap.words(allocator.checked_add(offset).filter(|_| allocator != 0)?)?;
        (begin < end && end <= capacity && capacity - begin <= 8 * MAX_DEVICES).then_some(())?;
        let devices = (0..(end - begin) / 8).filter_map(|device| {
            let own = heap.word(begin, 8 * device)?;
            // Until a block has been freed, a window that begins a word early adds up too, with zeros as its values.
            let windows = (0..32).filter_map(|word| statistics(heap, own.wrapping_add(8 * word)));
            let (totals, _) = windows.min_by_key(|(totals, is_whole)| (totals.reserved_bytes == 0, !is_whole))?;
            Some((device as u32, totals))
        });
        Some(devices.collect::<BTreeMap<_, _>>())
    });
    vectors.find(|devices| !devices.is_empty()).unwrap_or_default()
}

/// Reads a `DeviceStats`. It begins with six figures, each for all blocks, the small ones and the large ones, and each
/// of those as its current value, its peak, and the sums of its rises and of its falls.
///
/// It also returns whether the sums come to the current values, as they do until `reset_accumulated_memory_stats()`.
fn statistics(heap: &mut Heap, address: u64) -> Option<(Totals, bool)> {
    let figures: [[[u64; 4]; 3]; 6] = bytemuck::cast(heap.words::<72>(address)?);
    let adds_up = |[all, small, large]: &[[u64; 4]; 3]| all[0] == small[0].wrapping_add(large[0]) && all[0] <= all[1];
    let balances = |[now, _, rises, falls]: &[u64; 4]| *now == rises.wrapping_sub(*falls);
    let [[blocks, ..], _, [active, ..], _, [allocated, ..], [reserved, ..]] = figures;
    let is_sensible = figures.iter().all(adds_up)
        && blocks[0] <= active[0]
        && (blocks[0] == 0) == (allocated[0] == 0)
        && (1..1 << 44).contains(&reserved[1])
        && blocks[0] <= allocated[0] / GRAIN
        && allocated[0] <= reserved[0]
        && (allocated[0] | reserved[0]).is_multiple_of(GRAIN);
    let totals = Totals { allocated_bytes: allocated[0], reserved_bytes: reserved[0], allocs: blocks[2] };
    is_sensible.then(|| (totals, figures.as_flattened().iter().all(balances)))
}

/// The size of each live block by its address, from the allocator's hash tables. A block is often larger than what was
/// asked for, and `torch.cuda.memory_allocated()` counts all of it.
pub fn blocks(heap: &mut Heap, pointer: u64) -> FxHashMap<u64, u64> {
    let (allocator, mut blocks, mut left) = (heap.word(pointer, 0).unwrap_or(0), FxHashMap::default(), MAX_SLOTS);
    for offset in (0..ALLOCATOR_BYTES).step_by(8).filter(|_| allocator != 0) {
        // A `ska::flat_hash_map` has its slots, their number less one, and a word with its longest probe and load factor.
        let Some([slots, mask, policy]) = heap.words(allocator.wrapping_add(offset)) else { continue };
        if (policy >> 32) as u32 != 0.5f32.to_bits() || mask >= left || !(mask + 1).is_power_of_two() {
            continue;
        }
        left -= mask;
        for slot in 0..mask + (policy >> 8 & 0x7f) {
            let Some([distance, data, block]) = heap.words(slots.wrapping_add(24 * slot)) else { break };
            if distance as i8 >= 0 {
                blocks.extend(block_size(heap, block, data).map(|size| (data, size)));
            }
        }
    }
    blocks
}

/// A `Block` has its size, the size that was asked for, its pool and its address in a row.
fn block_size(heap: &mut Heap, block: u64, data: u64) -> Option<u64> {
    heap.words::<16>(block)?.array_windows().find_map(|&[size, asked, _, address]| {
        (address == data && (1..=size).contains(&asked) && size < 1 << 44 && size.is_multiple_of(GRAIN)).then_some(size)
    })
}
