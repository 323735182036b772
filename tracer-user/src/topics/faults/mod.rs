//! The samples of `--page-faults`, and the processor's counts for each thread.

pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
