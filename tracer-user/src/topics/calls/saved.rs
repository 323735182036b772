//! What a capture keeps of calls: counts, errors and latencies by function and by stack, and some calls one by one.

pub mod latency;
pub mod packed;
pub mod single_calls;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Latency, Merge, RegionId, merge_fields},
    probes::api::Layer,
    symbols::StackId,
    target::ProcessId,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: Arc<str>,
    pub layer: Layer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallStats {
    /// Every call made, `lost` included.
    pub count: u64,
    /// Counted in the kernel only: they are in no histogram, ledger, or table of copies or kernels.
    pub lost: u64,
    /// Calls whose return was seen. `errors` and `total_ns` cover these.
    pub returned: u64,
    pub errors: u64,
    /// Of the errors that were not lost.
    pub error_codes: BTreeMap<i32, u64>,
    /// The calls that were not lost, by a status other than 0 that is no error, such as "not ready".
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<i32, u64>,
    /// Bytes asked for, also by calls that failed. `None` for a function whose calls have no size.
    pub bytes: Option<u64>,
    pub failed_bytes: u64,
    /// Calls whose size is missing from `bytes`.
    pub unsized_calls: u64,
    pub total_ns: u64,
    /// The estimated part of `total_ns` that is the probes' own, those of nested calls included.
    pub probe_ns: u64,
    /// The exact extremes of `latency`, if it is not empty.
    pub range_ns: Option<(u64, u64)>,
    pub latency: Latency,
}

impl Merge for CallStats {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: count, lost, returned, errors, error_codes, bytes, failed_bytes, unsized_calls);
        merge_fields!(self, later: total_ns, probe_ns, latency, answers);
        if let Some((min, max)) = later.range_ns {
            self.range_ns = Some(self.range_ns.map_or((min, max), |range| (range.0.min(min), range.1.max(max))));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeSpent {
    pub count: u64,
    /// `None` without return probes.
    pub total_ns: Option<u64>,
}

impl Merge for TimeSpent {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: count, total_ns);
    }
}

/// Time that the probes added to the target, estimated from the number of calls and the measured cost of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overhead {
    /// Over all threads.
    pub total_ns: u64,
    /// Of the thread that paid most in each of the original intervals.
    pub busiest_thread_ns: u64,
}

impl Merge for Overhead {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: total_ns, busiest_thread_ns);
    }
}

/// The calls of one function from one stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub process: ProcessId,
    pub function: Function,
    pub stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionId(pub u16);

/// One call, nested or not. Format version 1 holds it as a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PackedCall", into = "PackedCall")]
pub struct SingleCall {
    pub process: ProcessId,
    pub thread: u32,
    pub function: FunctionId,
    pub nested: bool,
    pub start_ns: u64,
    /// The duration and the status, if the return was seen.
    pub returned: Option<(u64, i32)>,
    pub bytes: Option<u64>,
    pub stack: Option<StackId>,
    /// The innermost.
    pub region: Option<RegionId>,
}

impl SingleCall {
    /// Its start, if the return was not seen.
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.returned.map_or(0, |(ns, _)| ns))
    }
}

type PackedCall = (ProcessId, u32, FunctionId, bool, u64, Option<(u64, i32)>, Option<u64>, Option<StackId>);

impl From<PackedCall> for SingleCall {
    fn from((process, thread, function, nested, start_ns, returned, bytes, stack): PackedCall) -> Self {
        Self { process, thread, function, nested, start_ns, returned, bytes, stack, region: None }
    }
}

impl From<SingleCall> for PackedCall {
    fn from(call: SingleCall) -> Self {
        (call.process, call.thread, call.function, call.nested, call.start_ns, call.returned, call.bytes, call.stack)
    }
}
