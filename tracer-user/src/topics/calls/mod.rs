//! Calls of traced functions: their counts, latencies, errors and stacks.

pub mod fold;
pub mod saved;
