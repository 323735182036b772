//! Copies that make the host wait for the GPU, as `.item()` and `.cpu()` do.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub mod tables;
