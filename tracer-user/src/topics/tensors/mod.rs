//! PyTorch's tensors, inside its caching allocator.

pub mod rows;
