//! Decides which memory is a root: a place outside the heap's blocks where the program can keep a pointer.

use std::ops::Range;

use super::{
    Failure,
    block::{Block, Kind, ranges_of},
    memory::{Memory, WORD},
    pages::PAGE,
    pointers::Plan,
    ranges::Ranges,
    regions::{Backing, Region},
    threads::Thread,
};
use crate::arch::{Arch, Native};

/// glibc aligns a thread's control block to this.
const CONTROL_BLOCK_ALIGNMENT: usize = 64;
/// How much thread-local storage may lie above a `struct pthread` for that to be found.
const MAX_TLS_BYTES: u64 = 64 << 10;
/// The largest size of glibc's `struct pthread`.
const MAX_PTHREAD_BYTES: u64 = 4096;

/// How much is known of the heap.
pub enum Heap {
    /// Every block is known, so the rest of `brk` and of these mappings is the allocator's.
    Known { allocator: Ranges },
    /// There may be blocks that were never seen. Only these ranges are known not to hold one.
    Partly { blockless: Ranges },
}

pub fn plan(
    regions: &[Region],
    readable: Ranges,
    threads: &[Thread],
    blocks: &[Block],
    heap: &Heap,
    memory: &mut impl Memory,
) -> Result<Plan, Failure> {
    let all = |wanted: &dyn Fn(&Region) -> bool| -> Ranges {
        regions.iter().filter(|region| wanted(region)).map(|region| region.range.clone()).collect()
    };
    let allocators: Ranges = match heap {
        Heap::Known { allocator } => {
            allocator.iter().chain(all(&|region| region.backing == Backing::Heap).iter()).collect()
        }
        Heap::Partly { blockless } => blockless.clone(),
    };
    // What the allocator gave back to the kernel may be something else by now.
    let allocators = allocators
        .within(&all(&|region| matches!(region.backing, Backing::Heap | Backing::Anonymous)))
        .without(ranges_of(blocks, Kind::Mapped));
    let roots = readable
        .without(allocators.iter())
        .without(dead_stacks(regions, &readable, threads, memory)?.iter())
        .without(ranges_of(blocks, Kind::Heap));
    // A static program has the C library's data among its own.
    let is_static = regions.iter().all(|region| region.backing != Backing::Libc);
    let arena = all(&|region| region.backing == if is_static { Backing::File } else { Backing::Libc }).within(&roots);
    let registers = threads.iter().flat_map(|thread| &thread.registers).copied().collect();
    Ok(Plan { readable, roots, arena, registers })
}

/// Finds the parts of stacks that are no longer in use. Only a mapping that is known to be one stack has such a part,
/// since coroutines and signal stacks share theirs with data.
fn dead_stacks(
    regions: &[Region],
    readable: &Ranges,
    threads: &[Thread],
    memory: &mut impl Memory,
) -> Result<Ranges, Failure> {
    let mut dead = Vec::new();
    for (at, Region { range, backing, .. }) in regions.iter().enumerate() {
        let is_guarded = *backing == Backing::Anonymous
            && regions[..at].last().is_some_and(|guard| !guard.readable && guard.range.end == range.start);
        if !is_guarded && *backing != Backing::MainStack {
            continue;
        }
        let user = threads.iter().filter(|thread| range.contains(&thread.stack_floor)).min_by_key(|t| t.stack_floor);
        let owns = |thread: &Thread| range.contains(&thread.thread_pointer);
        let end = match user {
            Some(thread) if !is_guarded || owns(thread) => Some(thread.stack_floor),
            None if !is_guarded || threads.iter().any(owns) => None,
            None if Native::HAS_TLS_ABOVE_POINTER => {
                let pthread = pthread_below(range.end, MAX_TLS_BYTES.min(range.end - range.start), readable, memory)?;
                if let (Some(pthread), Some(live)) = (pthread, threads.first().map(|it| it.thread_pointer)) {
                    // Two words follow the struct, of which the first points to a block of glibc's.
                    let bytes = pthread_below(live, MAX_PTHREAD_BYTES, readable, memory)?.map(|start| live - start);
                    dead.extend(bytes.map(|bytes| pthread + bytes + 2 * WORD..range.end).filter(|it| !it.is_empty()));
                }
                pthread
            }
            None => control_block(range, readable, memory)?,
            Some(_) => None,
        };
        dead.extend(end.map(|end| range.start..end));
    }
    Ok(dead.into_iter().collect())
}

/// Finds the thread control block of a finished thread's stack, which glibc keeps for the next thread. The block is in
/// the last page, and its first and third words point to itself.
fn control_block(stack: &Range<u64>, readable: &Ranges, memory: &mut impl Memory) -> Result<Option<u64>, Failure> {
    let page = stack.end - PAGE;
    if readable.at_or_after(page).is_none_or(|range| range.start > page || range.end < stack.end) {
        return Ok(None);
    }
    let mut words = [0; (PAGE / WORD) as usize];
    memory.read(page, &mut words)?;
    let mut places =
        (page..).step_by(CONTROL_BLOCK_ALIGNMENT).zip(words.chunks(CONTROL_BLOCK_ALIGNMENT / WORD as usize));
    Ok(places.find(|(address, words)| words[0] == *address && words[2] == *address).map(|(address, _)| address))
}

/// Finds glibc's `struct pthread` within `bytes` below `end`, where thread-local storage lies above it. The head of its
/// list of robust mutexes points to itself, as does the word before, and the offset of a mutex's lock follows.
fn pthread_below(end: u64, bytes: u64, readable: &Ranges, memory: &mut impl Memory) -> Result<Option<u64>, Failure> {
    const ROBUST_HEAD: u64 = 224;
    const FUTEX_OFFSET: u64 = -32i64 as u64;
    let wanted: Ranges = std::iter::once(end.saturating_sub(bytes).next_multiple_of(WORD)..end).collect();
    for range in wanted.within(readable).iter() {
        let mut words = vec![0; ((range.end - range.start) / WORD) as usize];
        memory.read(range.start, &mut words)?;
        let mut heads = (range.start + WORD..).step_by(WORD as usize).zip(words.windows(3));
        if let Some((head, _)) = heads.find(|(head, words)| *words == [*head, *head, FUTEX_OFFSET]) {
            return Ok(head.checked_sub(ROBUST_HEAD));
        }
    }
    Ok(None)
}
