//! What a capture keeps of calls: counts, errors and latencies by function and by stack, and some calls one by one.

pub mod latency;
pub mod packed;
pub mod single_calls;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Latency, edit::extremes, merge::widest, saved, saved_ids},
    probes::api::{Layer, Row},
    symbols::StackId,
    target::ProcessId,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: Arc<str>,
    pub layer: Layer,
}

saved! { Function { name, layer } }

impl Function {
    pub(crate) fn of(row: &Row) -> Self {
        Self { name: row.name.into(), layer: row.layer }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallStats {
    /// Every call made, `lost` included.
    pub count: u64,
    /// Calls that only the kernel counted. They are in no histogram, ledger, or table of copies or kernels.
    pub lost: u64,
    /// Calls whose return was seen. `errors` and `total_ns` cover these.
    pub returned: u64,
    pub errors: u64,
    /// The errors that were not lost, by status.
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

saved! {
    CallStats: Merge {
        count, lost, returned, errors, error_codes, answers, bytes, failed_bytes, unsized_calls, total_ns, probe_ns,
        range_ns as extremes merged_by widest, latency,
    }
    weight += |_| 8;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeSpent {
    pub count: u64,
    /// The time in the calls, or `None` without return probes.
    pub total_ns: Option<u64>,
}

saved! { TimeSpent: Merge { count, total_ns } weight = 4; }

/// Time that the probes added to the target, estimated from the calls, the measured cost of one, and timed stack walks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overhead {
    /// The sum over all threads.
    pub total_ns: u64,
    /// The overhead of the thread that had most, taken in each of the original intervals and summed.
    pub busiest_thread_ns: u64,
}

saved! { Overhead: Merge { total_ns, busiest_thread_ns } }

/// The calls of one function from one stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub process: ProcessId,
    pub function: Function,
    pub stack: Option<StackId>,
}

saved! { Caller { process, function, stack } }

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FunctionId(pub u16);

saved_ids! { FunctionId: |id, ids| Self(*ids.functions.get(&id.0).unwrap_or(&id.0)); }
