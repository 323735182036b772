//! Tells what a block that PyTorch got from CUDA is for: one tensor, or a segment of its cache that holds many.

use crate::{
    collect::event::TensorTracing,
    model::{AllocatorStats, LedgerKey, Recording, Site},
    probes::api::{Space, is_stream_ordered},
    report::{Pool, Role, Stack, StackCache},
    target::ProcessId,
};

const MANY_PINNED_BLOCKS: u64 = 32;

/// What a block that PyTorch's allocator asked CUDA for is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// A segment of a cache whose tensors are traced. People are shown the tensors instead.
    Segment,
    /// One tensor, since no cache is in between.
    Tensor,
}

impl Use {
    pub(crate) fn of(recording: &Recording, ledger: LedgerKey, allocator: &str, stack: Option<&Stack>) -> Option<Self> {
        let stack = stack.filter(|stack| ledger.space == Space::Device && stack.is_in_pytorch_allocator())?;
        let has_reported = allocators_of(recording, ledger.process).next().is_some();
        // A stripped build has no names to go by, but a cache reports a block as soon as it has a segment.
        let is_silent = || {
            traces_tensors(recording, ledger.process)
                && !has_reported
                && stack.frames.iter().all(|frame| frame.role != Role::Pool(Pool::PyTorch))
        };
        if stack.pool.is_none() || is_stream_ordered(allocator) || is_silent() {
            return Some(Self::Tensor);
        }
        has_reported.then_some(Self::Segment)
    }

    /// Recognises PyTorch's cache of pinned memory, which reports no tensors. It takes a few more blocks whenever it
    /// meets a larger batch, so it is hidden unless it grows by many.
    pub(crate) fn of_pinned(recording: &Recording, site: &Site, stack: Option<&Stack>, grows: bool) -> Option<Self> {
        let is_cache = site.ledger.space == Space::Pinned && stack?.pool == Some(Pool::PyTorch);
        let is_quiet = !grows || site.totals.allocated.blocks < MANY_PINNED_BLOCKS;
        (is_cache && is_quiet && traces_tensors(recording, site.ledger.process)).then_some(Self::Segment)
    }

    pub(crate) fn of_site(recording: &Recording, site: &Site, stacks: &mut StackCache) -> Option<Self> {
        let stack = stacks.of(recording, site.stack.filter(|_| site.ledger.space == Space::Device));
        Self::of(recording, site.ledger, &site.allocator, stack.as_deref())
    }
}

/// Returns `None` for a process without PyTorch's CUDA allocator, and in a capture from before tensors were traced.
pub(crate) fn tracing(recording: &Recording, process: ProcessId) -> Option<TensorTracing> {
    Some(recording.meta.processes.get(&process)?.pytorch.as_ref()?.tensors)
}

/// Returns PyTorch's allocators in a process, each with its CUDA ordinal.
pub(crate) fn allocators_of(recording: &Recording, process: ProcessId) -> impl Iterator<Item = (u32, &AllocatorStats)> {
    recording.total.allocators.range((process, 0)..=(process, u32::MAX)).map(|((_, device), stats)| (*device, stats))
}

pub(crate) fn traces_tensors(recording: &Recording, process: ProcessId) -> bool {
    tracing(recording, process) == Some(TensorTracing::Traced)
}
