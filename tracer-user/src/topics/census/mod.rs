//! The tensors and Python objects that a dump found, and what holds them.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
