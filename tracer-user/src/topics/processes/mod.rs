//! The traced processes: their ranks, and their counters from `/proc`.

pub mod rows;
pub(crate) mod tables;
pub mod saved;
