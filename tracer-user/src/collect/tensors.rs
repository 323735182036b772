//! Reads the reports of PyTorch's caching allocator, and tells whether a process has one that gputrace can follow.

use gputrace_ebpf::plan::tensor::{ADDRESS, ALLOCATED, BYTES, CUDA, DEVICE, RESERVED};
use serde::{Deserialize, Serialize};

use super::actions::Slots;
use crate::{
    probes::{Tracer, api::Kind},
    symbols::Elf,
    target::Process,
};

/// The variables from which PyTorch takes its allocator's settings. The second is the newer name.
const SETTINGS: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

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

impl Slots<'_> {
    /// `None` for the memory of any other kind of device.
    #[inline]
    pub(super) fn tensor(self) -> Option<TensorAction> {
        let [kind, ordinal, ..] = self.get(DEVICE)?.to_le_bytes();
        let signed = self.get(BYTES).filter(|_| kind == CUDA)? as i64;
        let change = match (self.row.kind, signed.unsigned_abs()) {
            (Kind::TensorFailure, bytes) => TensorChange::OutOfMemory { bytes },
            (_, bytes) if signed < 0 => TensorChange::Free { address: self.get(ADDRESS)?, bytes },
            (_, bytes) => TensorChange::Alloc { address: self.get(ADDRESS)?, bytes },
        };
        Some(TensorAction {
            change,
            device: ordinal.into(),
            allocated: self.get(ALLOCATED)?,
            reserved: self.get(RESERVED)?,
        })
    }
}

/// PyTorch's CUDA allocator in one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PyTorch {
    pub tensors: TensorTracing,
    /// The environment that the process was started with asks for expandable segments.
    pub expandable_segments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TensorTracing {
    Traced,
    /// `--no-tensors` was given.
    NotWanted,
    /// The allocator does not report its blocks to a function that gputrace knows and can probe.
    Unsupported,
}

impl PyTorch {
    /// `None` unless the allocator is among the files that the process maps.
    pub(super) fn find<'a>(
        files: impl Iterator<Item = &'a Elf>,
        process: &Process,
        tracer: &mut Tracer,
    ) -> Option<Self> {
        let surveys: Vec<_> = files.map(|elf| tracer.survey(elf)).collect();
        let reports = surveys.iter().find_map(|survey| survey.reports_tensors)?;
        let is_probed = |kind| surveys.iter().flat_map(|survey| &survey.host_sites).any(|site| site.row.kind == kind);
        let tensors = match tracer.traces_tensors {
            false => TensorTracing::NotWanted,
            true if reports && is_probed(Kind::Tensor) && is_probed(Kind::TensorFailure) => TensorTracing::Traced,
            true => TensorTracing::Unsupported,
        };
        let mut settings = SETTINGS.into_iter().filter_map(|name| process.variable(name));
        let expandable_segments =
            settings.any(|it| it.to_string_lossy().replace(' ', "").contains("expandable_segments:True"));
        Some(Self { tensors, expandable_segments })
    }
}
