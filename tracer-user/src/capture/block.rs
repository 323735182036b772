//! Encodes and decodes one block of a capture: a checksummed zstd frame of MessagePack.

use std::io::{self, Read};

use serde::Deserialize;

use super::{
    Cause, Damage,
    split::{Contents, serialize_within},
};
use crate::model::Delta;

/// Bounds one block, both as stored and decompressed.
pub(super) const MAX_BYTES: usize = 256 << 20;
/// A delta that takes more than this before compression is split, if it can be.
pub(super) const TARGET_BYTES: usize = 4 << 20;
/// Bounds the nesting of MessagePack values, and so the reader's stack.
const MAX_DEPTH: usize = 64;
const HEAD_BYTES: usize = 9;
const ZSTD_LEVEL: i32 = 3;

/// Takes each block in turn.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Block) -> io::Result<()>;

pub(crate) struct Block {
    /// The delta, or a piece of it, as MessagePack.
    pub content: Vec<u8>,
    /// The next block holds more of the same delta.
    pub continued: bool,
}

/// A block whose place in a file is not known yet.
pub(super) struct Compressed {
    payload: Vec<u8>,
    continued: bool,
    pub content_bytes: usize,
}

impl Compressed {
    pub fn stored_bytes(&self) -> usize {
        HEAD_BYTES + self.payload.len()
    }

    /// Returns the bytes to store, for a block that has `number` blocks before it.
    pub fn to_bytes(&self, number: u32) -> Vec<u8> {
        let (flags, payload) = (u8::from(self.continued), &self.payload[..]);
        let length = (payload.len() as u32).to_le_bytes();
        [&length[..], &[flags], &checksum(number, flags, payload).to_le_bytes(), payload].concat()
    }
}

impl Block {
    /// Hands `emit` the blocks of a delta, one at a time.
    pub(super) fn encode(delta: &Delta, target: usize, continued: bool, emit: Emit) -> io::Result<()> {
        match serialize(delta, target) {
            Some(content) => emit(Self { content, continued }),
            None => Self::encode_pieces(&Contents::of(delta), target, continued, emit),
        }
    }

    /// Works like [`Self::encode`], but takes a time that is linear in the size of the contents.
    pub(super) fn encode_pieces(contents: &Contents<'_>, target: usize, continued: bool, emit: Emit) -> io::Result<()> {
        let oversized = || io::Error::other("one entry is larger than a block's limit of 256 MiB");
        contents.split(target, |piece, has_more| {
            emit(Self { content: serialize(piece, MAX_BYTES).ok_or_else(oversized)?, continued: continued || has_more })
        })
    }

    pub fn decode(&self) -> Result<Delta, Damage> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(&self.content);
        deserializer.set_max_depth(MAX_DEPTH);
        Delta::deserialize(&mut deserializer).map_err(|_| Damage::Undecodable)
    }

    pub(super) fn compress(&self) -> io::Result<Compressed> {
        let mut payload = zstd::bulk::compress(&self.content, ZSTD_LEVEL)?;
        payload.shrink_to_fit();
        Ok(Compressed { payload, continued: self.continued, content_bytes: self.content.len() })
    }

    /// Returns the bytes to store, for a block that has `number` blocks before it.
    #[cfg(test)]
    pub fn to_bytes(&self, number: u32) -> io::Result<Vec<u8>> {
        Ok(self.compress()?.to_bytes(number))
    }

    /// Reads the block that has `number` blocks before it. Returns `None` at the end of the input.
    pub fn read(input: &mut impl Read, number: u32) -> Result<Result<Option<Self>, Damage>, Cause> {
        let head = read_up_to(input, HEAD_BYTES).map_err(Cause::Read)?;
        let [l0, l1, l2, l3, flags, c0, c1, c2, c3] = head[..] else {
            return Ok(if head.is_empty() { Ok(None) } else { Err(Damage::Cut) });
        };
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        if length > MAX_BYTES {
            return Ok(Err(Damage::Oversized));
        }
        let payload = read_up_to(input, length).map_err(Cause::Read)?;
        Ok(if payload.len() < length {
            Err(Damage::Cut)
        } else if checksum(number, flags, &payload) != u32::from_le_bytes([c0, c1, c2, c3]) {
            Err(Damage::Checksum)
        } else {
            decompress(&payload).map(|content| Some(Self { content, continued: flags & 1 != 0 }))
        })
    }
}

/// Returns a delta as MessagePack, or `None` if that takes more than `limit` bytes.
fn serialize(delta: &Delta, limit: usize) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    serialize_within(&mut content, delta, limit).map(|_| content)
}

/// Covers the block's number too, so that a block that is missing, repeated or out of place is noticed.
fn checksum(number: u32, flags: u8, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in [&number.to_le_bytes()[..], &(payload.len() as u32).to_le_bytes(), &[flags], payload] {
        hasher.update(part);
    }
    hasher.finalize()
}

fn decompress(payload: &[u8]) -> Result<Vec<u8>, Damage> {
    let content = zstd::Decoder::with_buffer(payload)
        .and_then(|mut decoder| read_up_to(&mut decoder, MAX_BYTES + 1))
        .map_err(|_| Damage::Undecodable)?;
    if content.len() > MAX_BYTES { Err(Damage::Oversized) } else { Ok(content) }
}

/// Reads up to `limit` bytes, and allocates only for those that are there, whatever a length field claims.
pub(super) fn read_up_to(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
