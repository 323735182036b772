//! The tensors and Python objects that a dump found, and what holds them.

pub mod rows;
pub mod saved;
pub mod tables;
