//! Tracks whether a process has used CUDA, in which case its forks cannot.
//!
//! Once the driver is initialised, every call in a fork fails with `CUDA_ERROR_NOT_INITIALIZED`. A fork of a process
//! that has only loaded the libraries can use them.

use super::Tracee;
use crate::{
    collect::{
        event::{Action, Outcome},
        now_ns,
    },
    probes::{
        Tracer,
        api::{Layer, Row},
    },
};

/// Evidence that the driver was initialised.
#[derive(Clone, Copy)]
pub(super) struct CudaUse {
    /// The evidence holds for this generation alone. An exec ends it, and so may the unloading of a library.
    generation: u32,
    /// The evidence says nothing of a fork before this time.
    since_ns: u64,
}

/// Whether a call could only have gone as it did with an initialised driver.
fn proves_cuda_use(row: &Row, action: &Action, outcome: Outcome) -> bool {
    let succeeded =
        matches!(row.layer, Layer::Runtime | Layer::Driver) && matches!(outcome, Outcome::Returned { status: 0, .. });
    match action {
        Action::Alloc(_) | Action::Launch { .. } | Action::Copy { .. } | Action::NewContext { .. } => succeeded,
        Action::Tensor(_) => true,
        _ => succeeded && row.symbol == "cuInit",
    }
}

impl Tracee {
    /// Remembers a call if it proves that the driver is initialised.
    #[inline]
    pub fn learn_cuda_use(&mut self, row: &Row, action: &Action, outcome: Outcome) {
        let is_known = self.cuda_use.is_some_and(|known| known.generation == self.generation);
        if !is_known && proves_cuda_use(row, action, outcome) {
            // Events come in order, so every fork that is still to be heard of came after this call.
            self.cuda_use = Some(CudaUse { generation: self.generation, since_ns: 0 });
        }
    }

    /// Looks for evidence in `/proc`, unless there is some. Returns whether there is now.
    pub fn look_for_cuda_use(&mut self, tracer: &Tracer) -> bool {
        let generation = tracer.maps.generation(self.id);
        if !self.had_used_cuda(generation, u64::MAX) && self.process.has_cuda_context() {
            self.cuda_use = Some(CudaUse { generation, since_ns: now_ns() });
        }
        self.had_used_cuda(generation, u64::MAX)
    }

    /// Whether it is known to have used CUDA by this time, at which it was in this generation.
    pub fn had_used_cuda(&self, generation: u32, time_ns: u64) -> bool {
        self.cuda_use.is_some_and(|known| known.generation == generation && known.since_ns < time_ns)
    }

    /// Whether it has a CUDA runtime with probes, whose own calls of the driver are then not counted.
    pub fn has_probed_runtime(&self) -> bool {
        self.description.libraries.iter().any(|library| library.layer == Layer::Runtime && library.probes != 0)
    }

    /// Whether a fork of it has something to trace even if it cannot use CUDA.
    pub fn forks_need_probes(&self, tracer: &Tracer) -> bool {
        tracer.options.traces_host()
            || tracer.samples_page_faults
            || !tracer.region_functions.is_empty()
            || self.has_nvtx_helper
            || self.description.libraries.iter().any(|library| library.layer == Layer::OpenCl)
    }
}
