//! Stream-ordered pools, and virtual and shared memory.

pub mod fold;
pub mod saved;
