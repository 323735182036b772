//! What a capture keeps of windows. The estimates themselves are added to the figures of the other topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    collect::event::KernelId,
    model::{Edit, Function, Saved, saved},
    probes::api::Direction,
};

/// The windows of one process that were evaluated in a stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub windows: u64,
    /// The process's CPU time inside windows, and between them.
    pub open_ns: u64,
    pub rest_ns: u64,
    /// The estimates stand for this much of the run, which ends where they were made.
    pub span_ns: u64,
    pub estimates: BTreeMap<Counted, Estimate>,
}

saved! { Sampling: Merge { windows, open_ns, rest_ns, span_ns, estimates } }

/// Something whose count has an error of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counted {
    Calls(Function),
    Launches(KernelId),
    Copies(Direction),
    Tensors,
    /// The bytes of some calls or copies.
    Bytes(Box<Counted>),
}

impl Saved for Counted {
    fn edit(&mut self, edit: &mut Edit) -> bool {
        if let Self::Launches(kernel) = self { kernel.edit(edit) } else { true }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The count in the windows, and what was added to it for the time between them.
    pub seen: u64,
    pub added: u64,
    /// The variance of `added` that is due to chance.
    pub variance: f64,
    /// By how much `added` may be off because it is not known exactly how much the probes slowed the windows.
    pub slack: u64,
}

saved! { Estimate: Merge { seen, added, variance merged_by sum, slack } weight = 5; }

fn sum(value: &mut f64, later: &f64) {
    *value += later;
}
