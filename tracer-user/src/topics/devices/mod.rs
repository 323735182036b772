//! GPUs as NVML reports them, and how that compares with what the probes saw.

pub mod fold;
pub mod saved;
