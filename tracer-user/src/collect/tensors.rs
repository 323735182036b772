//! Reads the reports of PyTorch's caching allocator, and tells whether a process has one that gputrace can follow.

use gputrace_ebpf::plan::tensor::{ADDRESS, ALLOCATED, BYTES, CUDA, DEVICE, RESERVED};

use super::{
    actions::Slots,
    event::{PyTorch, TensorAction, TensorChange, TensorTracing},
};
use crate::{
    probes::{Tracer, api::Kind},
    symbols::Elf,
    target::Process,
};

/// The variables from which PyTorch takes its allocator's settings. The second is the newer name.
const SETTINGS: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

impl Slots<'_> {
    /// Decodes a report of the allocator. Returns `None` if it is about a device that is not CUDA's.
    #[inline]
    pub(super) fn tensor(self) -> Option<TensorAction> {
        let [kind, ordinal, ..] = self.get(DEVICE)?.to_le_bytes();
        let signed = self.get(BYTES).filter(|_| kind == CUDA)? as i64;
        let change = match (self.row.kind, signed.unsigned_abs()) {
            (Kind::TensorFailure, bytes) => TensorChange::OutOfMemory { bytes },
            (_, bytes) if signed < 0 => TensorChange::Free { address: self.get(ADDRESS)?, bytes },
            (_, bytes) => TensorChange::Alloc { address: self.get(ADDRESS)?, bytes },
        };
        let (allocated, reserved) = (self.get(ALLOCATED)?, self.get(RESERVED)?);
        Some(TensorAction { change, device: ordinal.into(), allocated, reserved })
    }
}

impl PyTorch {
    /// Returns `None` unless the allocator is among the files that the process maps.
    pub(super) fn find<'a>(
        files: impl Iterator<Item = &'a Elf>,
        process: &Process,
        tracer: &mut Tracer,
    ) -> Option<Self> {
        let plans: Vec<_> = files.map(|elf| tracer.survey(elf)).collect();
        let reports = plans.iter().find_map(|plan| plan.reports_tensors)?;
        let is_probed = |kind| plans.iter().flat_map(|plan| &plan.host_sites).any(|site| site.row.kind == kind);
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
