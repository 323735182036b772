//! Allocations that ran out of memory, and frees that CUDA refused.

pub mod fold;
pub mod saved;
