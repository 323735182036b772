//! The traced processes: their ranks, and their counters from `/proc`.

pub mod saved;
