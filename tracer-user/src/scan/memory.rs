//! How a scan reads memory. Tests put made-up words in the place of a process.

use super::Failure;

/// The size of a pointer, in bytes.
pub const WORD: u64 = 8;

pub trait Memory {
    /// Fills `words` from `address`. What cannot be read comes back as zeros.
    fn read(&mut self, address: u64, words: &mut [u64]) -> Result<(), Failure>;
    /// Whether `address` looks like that of a C++ table of virtual functions.
    fn is_vtable(&mut self, address: u64) -> bool;
}
