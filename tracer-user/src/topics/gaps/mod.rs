//! The time between a thread's CUDA calls: where the thread was, why, and whom it waited for.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
