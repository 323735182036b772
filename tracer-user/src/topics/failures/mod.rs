//! Allocations that ran out of memory, and frees that CUDA refused.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
