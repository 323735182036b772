//! The rows of peaks, churn, growth and call stacks as people are shown them. JSON and CSV have a row for each site.

use std::cmp::Reverse;

use super::{Backend, CallStack, Churn, Growth, Mark, Origin, Peak, Pool, Report, joined};
use crate::probes::api::Space;

/// The caveat of a profile of device memory that holds PyTorch's cache.
pub(crate) const SEGMENTS: &str =
    "Device memory has the segments of PyTorch's cache, under whichever line made the cache grow, and not the tensors.";

impl Report {
    /// Says whether PyTorch's cache got segments there whose tensors are traced. The tensors are then shown instead.
    pub(crate) fn is_segment(&self, origin: &Origin) -> bool {
        let mut allocators = self.tensors.iter().flat_map(|tensors| &tensors.allocators);
        origin.space == Space::Device
            && origin.stack.as_ref().is_some_and(|stack| stack.pool == Some(Pool::PyTorch))
            && allocators.any(|it| it.process == origin.ledger.process && it.backend == Backend::Caching)
    }

    /// Says whether PyTorch's cache has reported tensors. The stacks of device memory then name only who made it grow.
    pub(crate) fn has_cached_tensors(&self) -> bool {
        self.tensors.iter().flat_map(|tensors| &tensors.allocators).any(|it| it.backend == Backend::Caching)
    }

    /// Returns `peak`, largest first, with the places of tensors instead of the segments that hold them. Stacks that
    /// differ only in addresses are one row.
    pub(crate) fn peak_rows(&self) -> Vec<Peak> {
        let others = self.peak.iter().filter(|row| !self.is_segment(&row.origin)).cloned();
        let others = joined(others, |row| row.origin.lines_key(), Peak::add);
        let mut rows: Vec<_> = self.tensors.iter().flat_map(|it| &it.peak).cloned().chain(others).collect();
        rows.sort_by_cached_key(|row| Reverse(row.bytes));
        rows
    }

    /// Does what [`Self::peak_rows`] does, for `churn`.
    pub(crate) fn churn_rows(&self) -> Vec<Churn> {
        let others = self.churn.iter().filter(|row| !self.is_segment(&row.origin)).cloned();
        let others = joined(others, |row| row.origin.lines_key(), Churn::add);
        let mut rows: Vec<_> = self.tensors.iter().flat_map(|it| &it.churn).cloned().chain(others).collect();
        rows.sort_by_cached_key(|row| Reverse(row.bytes_allocated));
        rows
    }

    /// Returns `call_stacks`, with the stacks that differ only in addresses as one row.
    pub(crate) fn call_stack_rows(&self) -> &[CallStack] {
        self.calls_by_line.as_deref().unwrap_or(&self.call_stacks)
    }

    /// Does what [`Self::peak_rows`] does, for what grew up to a mark.
    pub(crate) fn grown_rows<'a>(&self, mark: &'a Mark) -> Vec<&'a Growth> {
        let others = mark.grew_by_line.iter().filter(|row| !self.is_segment(&row.origin));
        let mut rows: Vec<_> = mark.tensors.iter().chain(others).collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        rows
    }
}
