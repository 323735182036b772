//! Stream-ordered pools, and virtual and shared memory.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
