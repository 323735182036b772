//! What a capture keeps of stream-ordered pools, and of virtual and shared memory.

use serde::{Deserialize, Serialize};

use crate::{
    model::{Merge, Totals, edit::device, plain, saved},
    probes::api::Space,
};

/// One process's pools and virtual memory, at the end of an interval in which they changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub pools: Vec<PoolUsage>,
    pub virtual_memory: VirtualMemory,
}

saved! { Holdings { pools, virtual_memory } weight += |_| 8; }

impl Merge for Holdings {
    fn absorb(&mut self, later: &Self) {
        self.clone_from(later);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolOrigin {
    Default,
    Created,
    /// The pool was created, or made current, by a call that was not traced.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolUsage {
    pub origin: PoolOrigin,
    pub space: Space,
    pub device: Option<u32>,
    pub totals: Totals,
    /// The bytes that it may keep past a synchronisation.
    pub release_threshold: Option<u64>,
    pub destroyed: bool,
}

saved! { PoolUsage { origin, space, device as device, totals, release_threshold, destroyed } weight = 10; }

plain!(PoolOrigin);

/// What a process has done with virtual and shared memory. None of these bytes adds to a ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtualMemory {
    /// The address space that is reserved.
    pub reserved_bytes: u64,
    /// What is mapped twice counts twice.
    pub mapped_bytes: u64,
    pub mappings: u64,
    /// The live bytes whose handle has been released, and that only a mapping keeps.
    pub kept_by_mapping_bytes: u64,
    pub exports: u64,
    pub imports: u64,
    /// Imports that have not been closed. They keep another process's memory.
    pub open_imports: u64,
    /// The mapped bytes that belong to imported handles.
    pub imported_bytes: u64,
}

saved! {
    VirtualMemory {
        reserved_bytes, mapped_bytes, mappings, kept_by_mapping_bytes, exports, imports, open_imports, imported_bytes,
    }
}
