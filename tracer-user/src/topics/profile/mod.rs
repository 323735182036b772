//! The samples of `--profile`.

pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
