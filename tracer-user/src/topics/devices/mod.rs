//! GPUs as NVML reports them, and how that compares with what the probes saw.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
