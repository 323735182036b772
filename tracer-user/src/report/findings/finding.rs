//! One finding: what is wrong, the evidence for it, and what to try.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    report::{Place, Stack},
    symbols::Cut,
    target::Pid,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    LostMemory,
    GrowingLeak,
    GrowingPool,
    LevelledPool,
    HotAllocation,
    PageableCopies,
    TinyCopies,
    SpinningWait,
    IdleGpu,
    Throttling,
    UnexplainedMemory,
    OutOfMemory,
    BadFree,
    GrowingTensors,
    Fragmentation,
    GrowingHandles,
    FailingCalls,
    StuckRank,
    HostStall,
    BlockingSync,
    SlowRank,
    MismatchedCollectives,
    GrowingHostMemory,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// What is wrong, in one sentence.
    pub message: String,
    /// The figures that raised it.
    pub evidence: String,
    /// What to try.
    pub advice: String,
    /// At most one of these two is set, and neither if nothing is wrong or the cost is unknown.
    pub bytes_at_stake: Option<u64>,
    pub ns_at_stake: Option<u64>,
    pub pid: Option<Pid>,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    /// For growing tensors, the path that a census found to most of them.
    pub held_by: Option<Arc<str>>,
    #[serde(skip)]
    pub(crate) is_fault: bool,
}

pub(crate) enum Stake {
    Bytes(u64),
    Time(u64),
    /// Something is wrong, and what it costs is unknown.
    Fault,
    Nothing,
}

impl Finding {
    pub(crate) fn new(
        kind: FindingKind,
        stake: Stake,
        message: String,
        evidence: String,
        advice: impl Into<String>,
    ) -> Self {
        let is_fault = matches!(stake, Stake::Fault);
        let (bytes_at_stake, ns_at_stake) = match stake {
            Stake::Bytes(bytes) => (Some(bytes), None),
            Stake::Time(ns) => (None, Some(ns)),
            Stake::Fault | Stake::Nothing => (None, None),
        };
        let advice = advice.into();
        Self {
            kind,
            message,
            evidence,
            advice,
            bytes_at_stake,
            ns_at_stake,
            pid: None,
            place: None,
            stack: None,
            stack_end: None,
            held_by: None,
            is_fault,
        }
    }

    pub(crate) fn at(self, pid: Option<Pid>, stack: Option<Arc<Stack>>) -> Self {
        let place = stack.as_ref().and_then(|stack| stack.place.clone());
        Self { pid, place, stack_end: stack.as_ref().and_then(|stack| stack.cut), stack, ..self }
    }
}
