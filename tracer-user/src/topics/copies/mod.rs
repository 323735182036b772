//! Copies between the host and devices.

pub mod fold;
pub mod saved;
