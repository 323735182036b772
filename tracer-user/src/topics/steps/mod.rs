//! The job's rhythm: how long its steps take, and where their time goes.

pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
