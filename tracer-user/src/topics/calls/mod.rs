//! Calls of traced functions: their counts, latencies, errors and stacks.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
