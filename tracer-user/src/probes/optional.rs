//! The kinds of tracing that `--max-overhead` can shed, which is to switch them off for the rest of the run.

use gputrace_ebpf::{control::Cookie, meter::STACKS, plan::family};
use serde::{Deserialize, Serialize};

use super::{
    Options, StackPolicy,
    api::{self, Row},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Optional {
    HostCopies,
    /// Heap calls, and anonymous mappings with them.
    Heap,
    Stacks,
}

impl Optional {
    /// Every kind, in the order in which they are shed.
    pub const ALL: [Self; 3] = [Self::HostCopies, Self::Heap, Self::Stacks];

    pub fn name(self) -> &'static str {
        match self {
            Self::HostCopies => "host copies",
            Self::Heap => "heap tracing",
            Self::Stacks => "stacks",
        }
    }

    pub fn is_wanted(self, options: &Options) -> bool {
        match self {
            Self::HostCopies => options.host_copies.is_some(),
            Self::Heap => options.host,
            Self::Stacks => options.stacks != StackPolicy::None,
        }
    }

    /// The bits that stand for it in the `SHED` map.
    pub(super) fn bits(self) -> u64 {
        match self {
            Self::HostCopies => family::COPY.into(),
            Self::Heap => (family::HEAP | family::NEW).into(),
            Self::Stacks => STACKS,
        }
    }

    /// The optional work that a function's probes serve. It is `None` for probes that always stay.
    pub(super) fn of_row(row: &Row) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.bits() & u64::from(row.plan.family) != 0)
    }

    pub(super) fn of_probe(cookie: Cookie) -> Option<Self> {
        Self::of_row(api::row(cookie.row())?)
    }
}
