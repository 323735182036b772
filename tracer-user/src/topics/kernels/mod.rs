//! Kernel launches, and the CUDA graphs that replay them.

pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
