//! Time on the GPU, as CUPTI reports it.

pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
