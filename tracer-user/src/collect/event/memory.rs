//! What calls do to pools, virtual memory, reference-counted allocations and tensors.

use crate::probes::api::Space;

/// Where an allocation goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// It goes to the thread's device. A pooled one comes from that device's current pool.
    Current,
    /// It goes to a CUDA ordinal, if that is known, and belongs to no context.
    Device(Option<u32>),
    Pool(u64),
}

/// The space of some memory, and the CUDA ordinal of its device if it has one that is known.
pub type MemoryLocation = (Space, Option<u32>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryAction {
    /// `at` is an address at which the handle is mapped.
    Retain {
        handle: u64,
        at: Option<u64>,
    },
    Release(u64),
    View {
        handle: u64,
        of: Option<u64>,
    },
    /// The handle may be an address, which then goes with the thread's context.
    Import {
        handle: u64,
        is_address: bool,
    },
    Export,
    Map {
        address: u64,
        bytes: u64,
        handle: u64,
    },
    Unmap {
        address: u64,
        bytes: u64,
    },
    Reserve {
        address: u64,
        bytes: u64,
    },
    Unreserve(u64),
    Pool(u64, PoolAction),
    ReleasePrimaryContext(u32),
    /// Frees managed blocks whose addresses were not read.
    FreeSome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolAction {
    Create(MemoryLocation),
    Destroy,
    IsDefault(MemoryLocation),
    IsCurrent(u32),
    MakeCurrent(u32),
    SetThreshold(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorAction {
    pub change: TensorChange,
    /// The CUDA ordinal.
    pub device: u32,
    /// The device's totals after the change.
    pub allocated: u64,
    pub reserved: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorChange {
    Alloc { address: u64, bytes: u64 },
    Free { address: u64, bytes: u64 },
    OutOfMemory { bytes: u64 },
}
