//! NVTX ranges and chosen functions, the task tree that they form, waits and marks.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
