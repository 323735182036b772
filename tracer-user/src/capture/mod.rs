//! The saved run: a header, then checked blocks that each hold a [`Delta`](crate::model::Delta).
//!
//! `docs/capture-format.md` describes the bytes and the limits.

pub(crate) mod block;
mod error;
#[cfg(test)]
pub(crate) mod fixtures;
mod place;
mod reader;
mod repair;
mod split;
mod writer;

pub use self::{
    block::Damage,
    error::{Cause, Error},
    reader::read,
    writer::Writer,
};

pub(crate) const MAGIC: [u8; 8] = *b"\x89GTRACE\n";
/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 3;
