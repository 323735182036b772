//! Every thread of a dump, with its stack, and the ranks that stand apart from the others.

pub mod findings;
pub mod rows;
pub mod saved;
pub mod tables;
