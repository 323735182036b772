//! What a capture keeps of steps. A step lasts from one occurrence of its marker to the next.

use std::{cmp::Reverse, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Edit, Latency, Saved, edit::time, saved},
    symbols::KernelId,
};

/// How many of the slowest steps are kept singly.
pub const SLOWEST: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Marker {
    Range(Arc<str>),
    Function(Arc<str>),
    /// This and the next come once in each repetition of the process's calls.
    Kernel(KernelId),
    Call(Arc<str>),
}

impl Saved for Marker {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        if let Self::Kernel(id) = self { id.edit(edit) } else { true }
    }
}

/// Where the time of one or more steps went. The four times add up to the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// In launches and other calls, and in the host's short work between them.
    pub launching_ns: u64,
    pub waiting_ns: u64,
    pub copies_ns: u64,
    pub gaps_ns: u64,
    pub launches: u64,
    /// Allocations from CUDA itself.
    pub allocations: u64,
}
saved! { Split: Merge { launching_ns, waiting_ns, copies_ns, gaps_ns, launches, allocations } weight = 6; }

impl Split {
    pub fn times(&self) -> [u64; 4] {
        [self.launching_ns, self.waiting_ns, self.copies_ns, self.gaps_ns]
    }

    pub fn total_ns(&self) -> u64 {
        self.times().into_iter().fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub start_ns: u64,
    pub split: Split,
}
saved! { Step { start_ns as time, split } }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub durations: Latency,
    pub sum: Split,
    /// The slowest comes first.
    pub slowest: Vec<Step>,
}
saved! { Steps: Merge { durations, sum, slowest merged_by keep_slowest } }

pub fn keep_slowest(kept: &mut Vec<Step>, more: &[Step]) {
    kept.extend(more);
    kept.sort_by_key(|step| Reverse(step.split.total_ns()));
    kept.truncate(SLOWEST);
}
