//! What a dump keeps of a process's tensors and objects: names, types and sizes, and no values.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    SiteId,
    edit::{device, optional_moment},
    plain, saved,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub tensors: Vec<TensorGroup>,
    pub objects: Vec<ObjectGroup>,
    pub devices: Vec<Device>,
    /// What NVML says that the process has, on all GPUs together.
    pub nvml_bytes: Option<u64>,
    /// Something was left out. A note says what.
    pub is_partial: bool,
    /// Sentences on what is missing or uncertain.
    #[serde(default)]
    pub notes: Vec<String>,
    /// When it began, if it was taken during a trace.
    #[serde(default)]
    pub at_ns: Option<u64>,
    /// During a trace, what held the older blocks of each site that was growing.
    #[serde(default)]
    pub sites: Vec<SiteHolder>,
    /// Each block of device memory. Addresses are not saved, so a trace joins these to its sites at once.
    #[serde(skip)]
    pub blocks: Vec<HeldBlock>,
}
saved! { Census { tensors, objects, devices, nvml_bytes, is_partial, notes, at_ns as optional_moment, sites, blocks } }

#[derive(Clone, Debug, PartialEq)]
pub struct HeldBlock {
    pub address: u64,
    pub bytes: u64,
    /// `None` if no path was found.
    pub held_by: Option<Arc<str>>,
}
plain!(HeldBlock);

/// The bytes that one site allocated and one holder keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteHolder {
    pub site: SiteId,
    /// `None` for the blocks that the census did not find, or found no path to.
    pub held_by: Option<Arc<str>>,
    pub bytes: u64,
}
saved! { SiteHolder { site, held_by, bytes } }

/// What a tensor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Parameter,
    Gradient,
    Buffer,
    OptimizerState,
    SavedForBackward,
}
plain!(Role);

/// The storages that have one device, holder, role and dtype.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TensorGroup {
    /// `None` for the host's memory.
    pub device: Option<u32>,
    pub bytes: u64,
    pub count: u64,
    pub dtype: Option<String>,
    /// That of the tensor by which the largest storage is held.
    pub shape: Option<Vec<u64>>,
    pub shapes_differ: bool,
    /// `None` if no path was found.
    pub held_by: Option<String>,
    pub role: Option<Role>,
    /// Only a reference cycle keeps them, so `gc.collect()` would free them.
    pub only_in_cycle: bool,
}
saved! { TensorGroup { device as device, bytes, count, dtype, shape, shapes_differ, held_by, role, only_in_cycle } }

/// The Python objects that have one type and holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectGroup {
    #[serde(rename = "type")]
    pub type_name: String,
    pub bytes: u64,
    pub count: u64,
    /// `None` for the sum over the holders that have little each.
    pub held_by: Option<String>,
}
saved! { ObjectGroup { type_name, bytes, count, held_by } }

/// The tensors of one device, set against PyTorch's allocator. What could not be read is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub device: u32,
    pub tensor_bytes: u64,
    pub allocated_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    /// What the allocator has given out that no storage has.
    pub unaccounted_bytes: Option<u64>,
}
saved! { Device { device as device, tensor_bytes, allocated_bytes, reserved_bytes, unaccounted_bytes } }
