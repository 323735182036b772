//! `--sampled`: the estimates that stand for the time between windows, and their errors.

pub mod errors;
pub mod fold;
pub mod rows;
pub mod saved;
