//! The reasons why a scan's verdicts may be wrong or incomplete.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    HeapNotTraced,
    CallsMissed,
    AttachedLate,
    /// Some memory was swapped out, so no block is called more than possibly lost.
    Swapped,
}

impl fmt::Display for Caveat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::HeapNotTraced => {
                "The scan took all host memory as roots, freed and lost heap blocks too, which can hide a leak. \
                 With --host it tells them apart."
            }
            Self::CallsMissed => {
                "Calls may have been missed, or a realloc was under way, so the scan took all memory outside the known \
                 blocks as roots, which can hide a leak."
            }
            Self::AttachedLate => {
                "The scan took memory that was allocated before tracing began as roots, which can hide a leak. \
                 `gputrace run` sees every block."
            }
            Self::Swapped => {
                "Memory that was swapped out was not scanned, so blocks that nothing else points to are only possibly \
                 lost."
            }
        })
    }
}
