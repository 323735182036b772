//! Kernel launches, and the CUDA graphs that replay them.

pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
