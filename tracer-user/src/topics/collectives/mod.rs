//! NCCL's calls by communicator, and when each rank arrives at them.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
