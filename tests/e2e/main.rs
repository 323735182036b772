//! The built `gputrace`, with its real BPF programs, on workloads whose totals are known.
//!
//! These tests need root, and fail without it.

mod harness;
mod host;
mod suppressions;
mod vector;
