//! What the UI and the HTML report both show of tensors, beyond [`Report::leak_rows`].

use std::cmp::Reverse;

use super::{Backend, Churn, Growth, Mark, Origin, Peak, Pool, Report};
use crate::probes::api::Space;

/// The caveat of a profile of device memory that holds PyTorch's cache.
pub(crate) const SEGMENTS: &str =
    "Device memory has the segments of PyTorch's cache, under whichever line made the cache grow, and not the tensors.";

impl Report {
    /// Whether it is where PyTorch's cache got segments whose tensors are traced. Its row stands back for theirs.
    pub(crate) fn is_segment(&self, origin: &Origin) -> bool {
        let mut allocators = self.tensors.iter().flat_map(|tensors| &tensors.allocators);
        origin.space == Space::Device
            && origin.stack.as_ref().is_some_and(|stack| stack.pool == Some(Pool::PyTorch))
            && allocators.any(|it| it.process == origin.ledger.process && it.backend == Backend::Caching)
    }

    /// Whether PyTorch's cache has reported tensors. The stacks of device memory then name only who made it grow.
    pub(crate) fn has_cached_tensors(&self) -> bool {
        self.tensors.iter().flat_map(|tensors| &tensors.allocators).any(|it| it.backend == Backend::Caching)
    }

    /// `peak`, with the places of tensors instead of the segments that hold them. Largest first.
    pub(crate) fn peak_rows(&self) -> Vec<Peak> {
        let others = self.peak.iter().filter(|row| !self.is_segment(&row.origin));
        let mut rows: Vec<_> = self.tensors.iter().flat_map(|it| &it.peak).chain(others).cloned().collect();
        rows.sort_by_cached_key(|row| Reverse(row.bytes));
        rows
    }

    /// As [`Self::peak_rows`], for `churn`.
    pub(crate) fn churn_rows(&self) -> Vec<Churn> {
        let others = self.churn.iter().filter(|row| !self.is_segment(&row.origin));
        let mut rows: Vec<_> = self.tensors.iter().flat_map(|it| &it.churn).chain(others).cloned().collect();
        rows.sort_by_cached_key(|row| Reverse(row.bytes_allocated));
        rows
    }

    /// As [`Self::peak_rows`], for what grew up to a mark.
    pub(crate) fn grown_rows<'a>(&self, mark: &'a Mark) -> Vec<&'a Growth> {
        let others = mark.grew.iter().filter(|row| !self.is_segment(&row.origin));
        let mut rows: Vec<_> = mark.tensors.iter().chain(others).collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        rows
    }
}
