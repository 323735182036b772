//! Kernel launches, and the CUDA graphs that replay them.
