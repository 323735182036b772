//! Calls of traced functions: their counts, latencies, errors and stacks.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
