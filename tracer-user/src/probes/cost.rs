//! What a probe costs on this machine.

use serde::{Deserialize, Serialize};

/// Nanoseconds that tracing adds to one call, measured with the real programs on gputrace itself. Stack walks are extra.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeCost {
    /// An entry probe alone, on an instruction that the kernel emulates.
    pub entry_ns: u64,
    /// That and a return probe. `None` if return probes are not safe in gputrace's own process.
    pub call_ns: Option<u64>,
    /// The part of `call_ns` that falls between the two timestamps, and so is in every latency.
    pub inside_ns: Option<u64>,
    /// Added to each of these where the kernel single-steps the instruction.
    pub step_ns: u64,
}
