//! NCCL's communicators in a dump, matched across processes, and the ranks that are behind in them.

pub mod findings;
pub mod rows;
pub mod saved;
pub mod tables;
