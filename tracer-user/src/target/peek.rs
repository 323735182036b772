//! How structs are read from the memory of a process that goes on running.

use super::Memory;

/// Memory that can be garbage, or change from one read to the next. Tests put made-up bytes in the place of a process.
pub trait Peek {
    /// Fills `bytes` from `address`, or returns `None` if any of them cannot be read.
    fn fill(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;

    fn read<T: bytemuck::Pod>(&mut self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Reads the word at `offset` in a struct. A null pointer has no fields.
    fn field(&mut self, pointer: u64, offset: u16) -> Option<u64> {
        self.read(pointer.checked_add(offset.into()).filter(|_| pointer != 0)?)
    }
}

impl Peek for Memory {
    fn fill(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.bytes(address, bytes.len()).map(|read| bytes.copy_from_slice(&read))
    }
}
