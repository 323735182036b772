//! NVTX ranges and chosen functions, the task tree that they form, waits and marks.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
