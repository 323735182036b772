//! The types and constants that the BPF programs share with user space.
//!
//! The programs themselves are in `src/programs`. Any change to this crate needs `cargo xtask build-ebpf`.
#![no_std]
#![forbid(unsafe_code)]

pub mod control;
pub mod meter;
pub mod pace;
pub mod plan;
pub mod python;
pub mod record;
pub mod regions;
pub mod unwind;
