//! GPUs as NVML reports them, and how that compares with what the probes saw.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
