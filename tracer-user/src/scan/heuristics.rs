//! Valgrind's default heuristics: layouts in which a pointer into a block is the ordinary way to hold it.

use super::{
    block::Block,
    memory::{Memory, WORD},
};

/// The length, capacity and reference count that precede the characters of a copy-on-write `std::string`.
const STRING_HEADER: u64 = 3 * WORD;

/// What the words read so far say about a heap block.
pub struct Shape {
    address: u64,
    bytes: u64,
    first_word: u64,
    has_vtable: bool,
}

impl Shape {
    pub fn of(block: &Block) -> Self {
        Self { address: block.address, bytes: block.bytes, first_word: 0, has_vtable: false }
    }

    /// Takes the block's next words, which begin at `address`, and adds the addresses that count as its start.
    #[inline]
    pub fn find_aliases(&mut self, address: u64, words: &[u64], memory: &mut impl Memory, aliases: &mut Vec<u64>) {
        let word_at = |offset: u64| words.get(((self.address + offset).checked_sub(address)? / WORD) as usize).copied();
        if let Some(first) = word_at(0) {
            (self.first_word, self.has_vtable) = (first, memory.is_vtable(first));
            // In valgrind's `newarray` the first word counts the elements, and in `length64` it counts the bytes.
            if first != 0 && self.bytes > WORD && (self.bytes - WORD).is_multiple_of(first) {
                aliases.push(self.address + WORD);
            }
        }
        // In `stdstring` the length and the capacity come before the characters.
        if word_at(WORD).is_some_and(|capacity| {
            self.first_word <= capacity && Some(capacity) == self.bytes.checked_sub(STRING_HEADER + 1)
        }) {
            aliases.push(self.address + STRING_HEADER);
        }
        // In `multipleinheritance` each base class begins with a vtable pointer of its own.
        if self.has_vtable {
            let places = (address..).step_by(WORD as usize).zip(words);
            aliases
                .extend(places.filter(|(at, word)| *at != self.address && memory.is_vtable(**word)).map(|(at, _)| at));
        }
    }
}
