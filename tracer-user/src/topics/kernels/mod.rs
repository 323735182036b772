//! Kernel launches, and the CUDA graphs that replay them.

pub mod fold;
pub mod saved;
