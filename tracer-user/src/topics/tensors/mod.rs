//! PyTorch's tensors, inside its caching allocator.
