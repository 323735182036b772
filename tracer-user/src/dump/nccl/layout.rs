//! Where the fields of `struct ncclComm` are. The offsets differ in every release of NCCL.

/// The kinds of collective that `seqNumber` counts: `NCCL_NUM_FUNCTIONS`.
pub const KINDS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// `commHash`, which is the same on every rank.
    pub hash: u64,
    pub rank: u64,
    /// `nRanks`.
    pub size: u64,
    /// `seqNumber`, which has a count for each kind of collective.
    pub counts: Option<u64>,
    /// `endMagic`.
    pub end: Option<u64>,
    pub is_from_code: bool,
}
