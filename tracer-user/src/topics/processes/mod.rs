//! The traced processes: their ranks, and their counters from `/proc`.

pub mod findings;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
