//! Reads the memory of a paused process once, in order, and keeps the words that may point to a block. This is the only
//! part of a scan that needs the pause.

use std::ops::Range;

use super::{
    Failure,
    block::{Block, Kind},
    heuristics,
    memory::{Memory, WORD},
    ranges::Ranges,
};
use crate::arch::{Arch, Native};

/// The bytes that are read at once: enough to make the system call's cost vanish, and few enough to stay in the cache.
const WINDOW_BYTES: u64 = 256 << 10;
/// The sieve has a bit for each MiB, and wraps around after a TiB.
const SIEVE_SHIFT: u32 = 20;
const SIEVE_BITS: u64 = 1 << 20;

/// Where to look for pointers.
#[derive(Debug, Default)]
pub struct Plan {
    /// The memory that may be read.
    pub readable: Ranges,
    /// The roots, which overlap no heap block.
    pub roots: Ranges,
    /// The roots in which glibc keeps its main arena.
    pub arena: Ranges,
    pub registers: Vec<u64>,
}

/// Words that may point to a block.
#[derive(Debug, Default)]
pub struct Pointers {
    pub in_roots: Vec<u64>,
    pub in_arena: Vec<u64>,
    /// The words found in heap blocks, one block after another.
    pub in_blocks: Vec<u64>,
    /// For each block, where its words end in `in_blocks`.
    pub ends: Vec<usize>,
    /// Addresses inside blocks that are as good as their start.
    pub aliases: Vec<u64>,
}

/// Collects the words that may point to one of `blocks`, which must be in order of address.
pub fn find(blocks: &[Block], plan: &Plan, memory: &mut impl Memory) -> Result<Pointers, Failure> {
    let sieve = Sieve::new(blocks);
    let mut window = Window { readable: &plan.readable, memory, held: 0..0, words: Vec::new() };
    let mut pointers = Pointers { ends: Vec::with_capacity(blocks.len()), ..Pointers::default() };
    sieve.sift(&plan.registers, &mut pointers.in_roots);
    for range in plan.arena.iter() {
        window.visit(range, |_, words, _| sieve.sift(words, &mut pointers.in_arena))?;
    }
    let roots = plan.roots.without(plan.arena.iter());
    let mut roots = roots.iter().peekable();
    for block in blocks {
        while let Some(root) = roots.next_if(|root| root.start < block.address) {
            window.visit(root, |_, words, _| sieve.sift(words, &mut pointers.in_roots))?;
        }
        if block.kind == Kind::Heap {
            let mut shape = heuristics::Shape::of(block);
            window.visit(block.range(), |address, words, memory| {
                sieve.sift(words, &mut pointers.in_blocks);
                shape.find_aliases(address, words, memory, &mut pointers.aliases);
            })?;
        }
        pointers.ends.push(pointers.in_blocks.len());
    }
    for root in roots {
        window.visit(root, |_, words, _| sieve.sift(words, &mut pointers.in_roots))?;
    }
    Ok(pointers)
}

/// Rules out most words that point to no block, without a look-up.
struct Sieve {
    lowest: u64,
    span: u64,
    bits: Vec<u64>,
}

impl Sieve {
    fn new(blocks: &[Block]) -> Self {
        let lowest = blocks.first().map_or(0, |block| block.address);
        let mut sieve = Self { lowest, span: 0, bits: vec![0; SIEVE_BITS as usize / 64] };
        for Range { start, end } in blocks.iter().map(Block::targets) {
            sieve.span = sieve.span.max(end - lowest);
            let first = start >> SIEVE_SHIFT;
            for granule in first..((end >> SIEVE_SHIFT) + 1).min(first + SIEVE_BITS) {
                sieve.bits[(granule % SIEVE_BITS / 64) as usize] |= 1 << (granule % 64);
            }
        }
        sieve
    }

    #[inline]
    fn sift(&self, words: &[u64], kept: &mut Vec<u64>) {
        let mut last = None;
        for word in words {
            let word = word & Native::POINTER_BITS;
            if word.wrapping_sub(self.lowest) < self.span {
                let granule = word >> SIEVE_SHIFT;
                if self.bits[(granule % SIEVE_BITS / 64) as usize] >> (granule % 64) & 1 != 0 && last != Some(word) {
                    kept.push(word);
                    last = Some(word);
                }
            }
        }
    }
}

/// Reads ahead, so that neighbouring blocks share a system call.
struct Window<'a, M> {
    readable: &'a Ranges,
    memory: &'a mut M,
    held: Range<u64>,
    words: Vec<u64>,
}

impl<M: Memory> Window<'_, M> {
    /// Passes on the whole, aligned and readable words of `range`, in pieces, each with its address.
    #[inline]
    fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64], &mut M)) -> Result<(), Failure> {
        let (mut at, end) = (range.start.saturating_add(WORD - 1) / WORD * WORD, range.end / WORD * WORD);
        while at < end {
            if !self.held.contains(&at) {
                let Some(readable) = self.readable.at_or_after(at).filter(|next| next.start < end) else { break };
                at = at.max(readable.start.next_multiple_of(WORD));
                let until = readable.end.min(at + WINDOW_BYTES) / WORD * WORD;
                if until <= at {
                    at = readable.end.next_multiple_of(WORD);
                    continue;
                }
                self.words.resize(((until - at) / WORD) as usize, 0);
                self.memory.read(at, &mut self.words)?;
                self.held = at..until;
            }
            let until = end.min(self.held.end);
            let index = |address: u64| ((address - self.held.start) / WORD) as usize;
            visit(at, &self.words[index(at)..index(until)], self.memory);
            at = until;
        }
        Ok(())
    }
}
