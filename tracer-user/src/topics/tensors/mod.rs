//! PyTorch's tensors, inside its caching allocator.

pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
