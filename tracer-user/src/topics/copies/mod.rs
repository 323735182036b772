//! Copies between the host and devices.
