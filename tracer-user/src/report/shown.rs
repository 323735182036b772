//! What the UI and the HTML report both show of tensors, beyond [`Report::leak_rows`].

use std::cmp::Reverse;

use super::{Backend, Churn, Diagnosis, Frame, Growth, Mark, Origin, Peak, Pool, Report, Stack, Tensors, json_name};
use crate::{probes::api::Space, text};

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

impl Tensors {
    /// The caveat of a profile of tensors.
    pub(crate) fn caveat(&self) -> String {
        let before = self.allocators.iter().filter_map(|it| it.allocated_before_bytes).fold(0, u64::saturating_add);
        let earlier = match before {
            0 => String::new(),
            bytes => {
                format!(" Another {} is in tensors from before the attach, which have no stack.", text::bytes(bytes))
            }
        };
        format!("These are PyTorch's tensors. They lie inside device memory, so do not add the two.{earlier}")
    }
}

impl Origin {
    /// Whether the row of a place, whose origin this is, includes that of one stack.
    pub(crate) fn includes(&self, stack: &Self) -> bool {
        (self.ledger, &self.place) == (stack.ledger, &stack.place)
    }
}

impl Diagnosis {
    /// Such as `step (train.py:14)`.
    pub(crate) fn culprit_text(&self) -> Option<String> {
        self.culprit_stack.as_deref().and_then(Stack::place).map(Frame::brief)
    }

    /// Such as `Cause: leak. Culprit: step (train.py:14), with 1.0 GiB.`
    pub(crate) fn text(&self) -> String {
        let share = self.culprit_bytes.map(|bytes| format!(", with {}", text::bytes(bytes))).unwrap_or_default();
        let culprit = self.culprit_text().map(|line| format!(" Culprit: {line}{share}.")).unwrap_or_default();
        let before = match self.allocated_before_bytes {
            0 => String::new(),
            bytes => format!(" Tensors from before the attach held {}.", text::bytes(bytes)),
        };
        format!("Cause: {}.{culprit}{before}", json_name(&self.cause))
    }
}
