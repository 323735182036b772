//! NVTX ranges and chosen functions, the task tree that they form, waits and marks.

pub mod fold;
pub mod saved;
