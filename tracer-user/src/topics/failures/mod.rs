//! Allocations that ran out of memory, and frees that CUDA refused.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
