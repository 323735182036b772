//! PyTorch's tensors, inside its caching allocator.

pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
