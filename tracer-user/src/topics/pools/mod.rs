//! Stream-ordered pools, and virtual and shared memory.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
