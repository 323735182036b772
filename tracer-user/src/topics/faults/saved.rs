//! What a capture keeps of sampled page faults, and of the processor's counts.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        SiteId,
        edit::{extremes, optional_thread},
        merge::{latest, widest},
        plain, saved,
    },
    symbols::StackId,
    target::ProcessId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Execute,
}
plain!(Access);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FaultKey {
    pub process: ProcessId,
    pub stack: Option<StackId>,
    pub access: Access,
    /// The page was there already. A write then makes the process a copy of its own.
    pub was_present: bool,
    pub mapping: Option<Arc<str>>,
    /// The site of the traced block that was touched.
    pub block: Option<SiteId>,
}
saved! { FaultKey { process, stack, access, was_present, mapping, block } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FaultTotals {
    /// The faults that the samples stand for.
    pub faults: u64,
    pub samples: u64,
    /// The lowest and the highest address that was sampled.
    pub addresses: Option<(u64, u64)>,
    /// The address of the instruction in the latest sample.
    pub instruction: u64,
}
saved! {
    FaultTotals: Merge { faults, samples, addresses as extremes merged_by widest, instruction merged_by latest } weight = 10;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ThreadKey {
    pub process: ProcessId,
    pub thread: Option<u32>,
}
saved! { ThreadKey { process, thread as optional_thread } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadCounts {
    pub faults: u64,
    /// These are `None` where the processor does not count.
    pub instructions: Option<u64>,
    pub cycles: Option<u64>,
}
saved! { ThreadCounts: Merge { faults, instructions, cycles } weight = 6; }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    pub totals: BTreeMap<FaultKey, FaultTotals>,
    pub threads: BTreeMap<ThreadKey, ThreadCounts>,
}
saved! { Faults: Merge { totals, threads } }
