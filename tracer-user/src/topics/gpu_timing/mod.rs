//! Time on the GPU, as CUPTI reports it.

pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
