//! What a capture keeps of PyTorch's caching allocator: its own totals, and the requests that it could not serve.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Amount, Edit, Level, Saved, SiteId, edit::device, edit_map, saved, timed},
    symbols::StackId,
    target::ProcessId,
};

/// What the allocator of one device did in a stretch of time. Its totals are absolute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocatorStats {
    pub allocs: u64,
    /// All frees, including those of blocks from before the attach.
    pub frees: u64,
    pub allocated: Level,
    pub reserved: Level,
    /// The part of `allocated` that is in blocks whose allocation was not seen.
    pub before_attach: Level,
    /// If its process has exited: when its shutdown began, and the totals then.
    pub shutdown: Option<(u64, AllocatorTotals)>,
}

saved! {
    AllocatorStats: Merge {
        allocs, frees, allocated, reserved, before_attach, shutdown as timed merged_by latest_known,
    }
    weight = 16;
}

fn latest_known<T: Copy>(value: &mut Option<T>, later: &Option<T>) {
    *value = later.or(*value);
}

/// The role of the allocators' map, whose keys are processes and CUDA ordinals.
pub(crate) fn by_device(allocators: &mut BTreeMap<(ProcessId, u32), AllocatorStats>, edit: &mut Edit) -> bool {
    edit_map(allocators, edit, |(process, ordinal), edit| process.edit(edit) && device(ordinal, edit))
}

impl AllocatorStats {
    pub(crate) fn flat(totals: AllocatorTotals) -> Self {
        let [allocated, reserved, before_attach] =
            [totals.allocated, totals.reserved, totals.before_attach].map(Level::flat);
        Self { allocated, reserved, before_attach, ..Self::default() }
    }

    pub(crate) fn last(&self) -> AllocatorTotals {
        let (allocated, reserved) = (self.allocated.last, self.reserved.last);
        AllocatorTotals { allocated, reserved, before_attach: self.before_attach.last }
    }
}

/// The bytes of one device's allocator at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocatorTotals {
    pub allocated: u64,
    pub reserved: u64,
    pub before_attach: u64,
}

saved! { AllocatorTotals { allocated, reserved, before_attach } }

/// A request for which PyTorch raised `OutOfMemoryError`, and its allocator at that moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorFailure {
    pub device: u32,
    pub requested_bytes: u64,
    pub totals: AllocatorTotals,
    pub stack: Option<StackId>,
    /// The live blocks whose allocation was seen.
    pub live: Amount,
    /// The sites that held those blocks, largest first.
    pub holders: Vec<TensorHolder>,
}

saved! { TensorFailure { device as device, requested_bytes, totals, stack, live, holders } weight += |_| 16; }

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorHolder {
    pub site: SiteId,
    pub held: Amount,
    /// The free bytes of the segments in which it has the oldest block, and which so cannot go back to the driver.
    pub stranded_bytes: u64,
    /// Its bytes per second, if it was growing. This is kept because a history grows coarser with age.
    pub growth: Option<u64>,
}

saved! { TensorHolder { site, held, stranded_bytes, growth } weight = 5; }
