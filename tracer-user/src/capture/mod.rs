//! Writes and reads captures. A capture is a header, then checksummed blocks that each hold a
//! [`Delta`](crate::model::Delta).
//!
//! `docs/capture-format.md` describes the bytes and the limits.

pub(crate) mod block;
pub(crate) mod draft;
mod encoded;
mod error;
#[cfg(test)]
pub(crate) mod fixtures;
mod place;
mod reader;
mod saver;
mod split;
mod writer;

pub(crate) use self::saver::Saver;
pub use self::{
    error::{Cause, Damage, Error},
    reader::read,
    writer::Writer,
};

pub(crate) const MAGIC: [u8; 8] = *b"\x89GTRACE\n";
/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 3;

/// Returns the bytes that a capture begins with.
fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}
