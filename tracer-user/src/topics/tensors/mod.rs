//! PyTorch's tensors, inside its caching allocator.

pub mod fold;
pub mod saved;
