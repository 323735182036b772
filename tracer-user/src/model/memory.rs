//! The state of the ledgers, as it is saved and shown.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{History, Merge, merge_fields};
use crate::{probes::api::Space, symbols::StackId, target::ProcessId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub blocks: u64,
    pub bytes: u64,
}

impl Merge for Amount {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: blocks, bytes);
    }
}

/// One space of one device of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerKey {
    pub process: ProcessId,
    pub space: Space,
    /// The CUDA ordinal that was current. `None` if the thread chose it before the attach.
    pub device: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub allocated: Amount,
    pub freed: Amount,
    /// Never freed by the program, but gone with their context or process image.
    pub released: Amount,
    pub peak_bytes: u64,
}

impl Totals {
    pub fn live(&self) -> Amount {
        Amount {
            blocks: self.allocated.blocks.saturating_sub(self.freed.blocks).saturating_sub(self.released.blocks),
            bytes: self.allocated.bytes.saturating_sub(self.freed.bytes).saturating_sub(self.released.bytes),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

/// The blocks that one stack allocated in one ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub ledger: LedgerKey,
    /// The CUDA function that was called.
    pub allocator: Arc<str>,
    /// `None` with `--stacks none`.
    pub stack: Option<StackId>,
    pub totals: Totals,
    /// Of the live blocks, those whose release may have been missed.
    pub uncertain: Amount,
    /// `totals.released` by cause: the name of a function, or `exec`.
    pub released_by: BTreeMap<Arc<str>, Amount>,
    /// When the oldest live block was allocated, to within a few milliseconds.
    pub oldest_ns: Option<u64>,
    /// Of the live bytes.
    pub history: History,
}
