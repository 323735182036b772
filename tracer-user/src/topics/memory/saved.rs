//! What a capture keeps of allocations: the totals of each site, ledger and memory space.

pub mod history;
pub mod trend;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        History, Log2Histogram,
        edit::{device, optional_time, time},
        merge_fields, plain, saved, saved_ids,
    },
    probes::api::Space,
    symbols::StackId,
    target::ProcessId,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub blocks: u64,
    pub bytes: u64,
}

saved! { Amount: Merge { blocks, bytes } }

impl Amount {
    pub fn less(self, other: Self) -> Self {
        Self { blocks: self.blocks.saturating_sub(other.blocks), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

/// One space of one device of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerKey {
    pub process: ProcessId,
    pub space: Space,
    /// The CUDA ordinal that was current. `None` if the thread chose it before the attach, and for host memory.
    pub device: Option<u32>,
}

saved! { LedgerKey { process, space, device as device } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub allocated: Amount,
    pub freed: Amount,
    /// Blocks that the program never freed, but that went with their context or at an `exec`.
    pub released: Amount,
    pub peak_bytes: u64,
}

saved! { Totals { allocated, freed, released, peak_bytes } }

impl Totals {
    /// Adds the totals of other blocks. The peak becomes an upper bound, since the two need not have come at once.
    pub fn add(&mut self, other: &Self) {
        merge_fields!(self, other: allocated, freed, released, peak_bytes);
    }

    pub fn live(&self) -> Amount {
        self.allocated.less(self.freed).less(self.released)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u32);

saved_ids! { SiteId: |id, ids| Self(id.0.saturating_add(ids.site_offset)); }

/// The blocks that one stack allocated in one ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub ledger: LedgerKey,
    /// The function that was called.
    pub allocator: Arc<str>,
    /// The stack of the call, or `None` with `--stacks none`.
    pub stack: Option<StackId>,
    pub totals: Totals,
    /// The live blocks whose release may have been missed.
    pub uncertain: Amount,
    /// The other live blocks, by the class that a scan gave them.
    pub classes: BTreeMap<Class, Amount>,
    /// The bytes of any site that, at the last scan, were reachable only through this site's definitely lost blocks.
    pub indirect_bytes: u64,
    /// `totals.released` by cause: the name of a function, or `exec`.
    pub released_by: BTreeMap<Arc<str>, Amount>,
    /// When the oldest live block was allocated, to within a few milliseconds.
    pub oldest_ns: Option<u64>,
    /// The live bytes over time.
    pub history: History,
    pub churn: Churn,
    /// The peak of the site's space when the site last changed, and what the site held at that peak.
    pub at_peak: (u64, Amount),
    /// Its process has exited, and left blocks behind.
    #[serde(default)]
    pub has_exited: bool,
    /// What the site held when its process began to shut down, if the process has exited and the site held anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shutdown: Option<Shutdown>,
    /// If `--sampled` has estimated its live bytes, by how many they may be off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error_bytes: Option<u64>,
}

saved! {
    Site {
        ledger, allocator, stack, totals, uncertain, classes, indirect_bytes, released_by, oldest_ns as optional_time,
        history, churn, at_peak, has_exited, shutdown, error_bytes,
    }
}

impl Site {
    /// Returns a site that has allocated nothing yet.
    pub(crate) fn new(ledger: LedgerKey, allocator: Arc<str>, stack: Option<StackId>) -> Self {
        Self {
            ledger,
            allocator,
            stack,
            totals: Totals::default(),
            uncertain: Amount::default(),
            classes: BTreeMap::new(),
            indirect_bytes: 0,
            released_by: BTreeMap::new(),
            oldest_ns: None,
            history: History::default(),
            churn: Churn::default(),
            at_peak: (0, Amount::default()),
            has_exited: false,
            shutdown: None,
            error_bytes: None,
        }
    }

    /// Returns what it held when its space, over all processes, first reached `peak_bytes`.
    pub fn live_at_peak(&self, peak_bytes: u64) -> Amount {
        // If the peak has risen since the site last changed, the site held then what it holds now.
        match (self.at_peak.0 == peak_bytes, self.has_exited) {
            (true, _) => self.at_peak.1,
            (false, true) => Amount::default(),
            (false, false) => self.totals.live(),
        }
    }
}

/// Whether the program can still reach a block, by valgrind's definitions. Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Definite,
    Indirect,
    Possible,
    Reachable,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Churn {
    /// The sizes of all blocks that the site has allocated, in bytes.
    pub sizes: Log2Histogram,
    /// The lifetimes of the blocks that were freed, in nanoseconds.
    pub lifetimes: Log2Histogram,
    /// Allocations of a size that the site had just freed: a block that could have been kept.
    pub repeats: Amount,
    /// The time in those allocations and frees, less the probes' estimated share. Heap frees are not timed.
    pub repeats_ns: u64,
    /// The time in all of its allocations, less the probes' estimated share.
    #[serde(default)]
    pub allocs_ns: Option<u64>,
}

saved! { Churn { sizes, lifetimes, repeats, repeats_ns, allocs_ns } }

plain!(Class);

/// A site as it stood when the shutdown of its process began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shutdown {
    pub at_ns: u64,
    pub held: Amount,
    pub oldest_ns: Option<u64>,
}

saved! { Shutdown { at_ns as time, held, oldest_ns as optional_time } }

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanSummary {
    pub process: ProcessId,
    pub at_ns: u64,
    pub pause_ns: u64,
    pub bytes_read: u64,
    /// What was not read: why, and how many bytes.
    pub skipped: Vec<(String, u64)>,
    /// Why the scan gave no verdicts.
    pub failure: Option<String>,
}

saved! { ScanSummary { process, at_ns as time, pause_ns, bytes_read, skipped, failure } }
