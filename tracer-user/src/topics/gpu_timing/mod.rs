//! Time on the GPU, as CUPTI reports it.

pub mod fold;
pub mod saved;
