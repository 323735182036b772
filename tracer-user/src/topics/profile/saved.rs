//! What a capture keeps of the samples of `--profile`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        edit::{optional_thread, time},
        saved,
    },
    symbols::StackId,
    target::ProcessId,
    topics::gaps::saved::Cause,
};

/// The most stretches that one interval keeps for a timeline.
pub const MAX_STRETCHES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SampleKey {
    pub process: ProcessId,
    pub thread: Option<u32>,
    pub cause: Cause,
    pub is_on_cpu: bool,
    pub is_in_gap: bool,
    pub stack: Option<StackId>,
}
saved! { SampleKey { process, thread as optional_thread, cause, is_on_cpu, is_in_gap, stack } }

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub count: u64,
    /// The time that they stand for.
    pub total_ns: u64,
}
saved! { Samples: Merge { count, total_ns } weight = 6; }

/// Samples in a row that found the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub key: SampleKey,
    pub start_ns: u64,
    pub duration_ns: u64,
}
saved! { Stretch { key, start_ns as time, duration_ns } weight = 6; }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub totals: BTreeMap<SampleKey, Samples>,
    /// In order of time for each thread.
    pub timeline: Vec<Stretch>,
}
saved! { Profile: Merge { totals, timeline merged_by appended } }

fn appended(timeline: &mut Vec<Stretch>, later: &[Stretch]) {
    timeline.extend(later.iter().take(MAX_STRETCHES.saturating_sub(timeline.len())));
}
