//! What a capture keeps of failed calls: out-of-memory events, frees that CUDA refused, and the stacks of the rest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Amount, Caller, Merge, SiteId, TensorFailure,
        edit::{device, time},
        merge_fields, plain, saved, timed,
    },
    probes::api::Space,
    symbols::StackId,
    target::ProcessId,
};

/// Something that happened once or more, with the details of the last time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeated<T> {
    pub count: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    pub last: T,
}

saved! { Repeated<T> { count, first_ns as time, last_ns as time, last } }

impl<T> Repeated<T> {
    pub(crate) fn once(at_ns: u64, last: T) -> Self {
        Self { count: 1, first_ns: at_ns, last_ns: at_ns, last }
    }
}

impl<T: Clone> Merge for Repeated<T> {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: count; except first_ns, last_ns, last);
        self.first_ns = self.first_ns.min(later.first_ns);
        if later.last_ns >= self.last_ns {
            (self.last_ns, self.last) = (later.last_ns, later.last.clone());
        }
    }
}

/// A request that failed, and the process's ledger of that space and device at that moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfMemoryEvent {
    pub status: i32,
    pub requested_bytes: Option<u64>,
    pub space: Space,
    pub device: Option<u32>,
    pub live: Amount,
    /// The sites that held most, largest first.
    pub holders: Vec<(SiteId, Amount)>,
}

saved! { OutOfMemoryEvent { status, requested_bytes, space, device as device, live, holders } weight = 32; }

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BadFreeKind {
    /// The block had been freed, and its address not handed out again.
    Double,
    /// The address lies inside a live block.
    Interior,
    /// The block is live, but not this function's to free; or no block is known at the address.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedFree {
    pub status: i32,
    pub address: u64,
    /// The size of the block, if one is known.
    pub bytes: Option<u64>,
    /// When the first free of a double one was made, and by which stack.
    pub first_free: Option<(u64, Option<StackId>)>,
}

saved! { RefusedFree { status, address, bytes, first_free as timed } weight = 32; }

plain!(BadFreeKind);

/// The caller of a bad free, its kind, and the site that allocated the block.
pub(crate) type Misuse<Who> = (Who, BadFreeKind, Option<SiteId>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incidents {
    pub out_of_memory: BTreeMap<Caller, Repeated<OutOfMemoryEvent>>,
    pub bad_frees: BTreeMap<Misuse<Caller>, Repeated<RefusedFree>>,
    /// PyTorch's own failures, numbered within each process.
    #[serde(default)]
    pub tensor_failures: BTreeMap<(ProcessId, u32), Repeated<TensorFailure>>,
    /// How many calls with a stack failed otherwise, by status.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_calls: BTreeMap<(Caller, i32), u64>,
}

saved! {
    Incidents: Merge { out_of_memory, bad_frees, tensor_failures, failed_calls }
    weight += |incidents| 8 * incidents.failed_calls.len();
}
