//! What a capture keeps of hidden waits: blocking copies to the host, and copies that a wait for their stream follows.

use serde::{Deserialize, Serialize};

use crate::{
    model::{merge::highest, saved},
    probes::api::Direction,
    symbols::StackId,
    target::ProcessId,
};

pub type WaitKey = (ProcessId, Direction, Option<StackId>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitTotals {
    pub count: u64,
    /// The time in the copies and the waits, less the probes' share.
    pub total_ns: u64,
    pub max_ns: u64,
    /// The host's work after the waits, in which the GPU had nothing queued. Of each wait it counts no more than the
    /// wait's own time, since no more could have overlapped.
    pub lost_ns: u64,
}
saved! { WaitTotals: Merge { count, total_ns, max_ns merged_by highest, lost_ns } weight = 6; }
