//! What a dump keeps of NCCL's communicators.

use serde::{Deserialize, Serialize};

use crate::model::{edit::time, saved};

/// The kinds of collective, in the order of NCCL's `ncclFunc_t`.
pub const KINDS: [&str; 5] = ["broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce"];

/// One rank of a communicator, as its process has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub hash: u64,
    pub size: u32,
    pub rank: u32,
    /// How many collectives of each of the [`KINDS`] it had launched at the last look.
    pub counts: Option<Vec<u64>>,
    /// The two looks found the same.
    pub is_still: bool,
    /// The times of the two looks.
    pub first_ns: u64,
    pub last_ns: u64,
    /// The layout came from the library's code, and not from its DWARF.
    pub is_from_code: bool,
}
saved! {
    Member { hash, size, rank, counts, is_still, first_ns as time, last_ns as time, is_from_code }
    keep = |it, edit| edit.accepts(it.rank < it.size && it.counts.as_ref().is_none_or(|all| all.len() == KINDS.len()));
}
