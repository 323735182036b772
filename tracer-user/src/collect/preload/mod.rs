//! The helper of `run --host --preload`, which traces the heap from inside a process.
//!
//! Every process starts with probes on its heap. They go once its helper has shared its [`Memory`], and come back if it
//! execs. So a program that the helper cannot serve is traced all the same.

mod helper;
mod memory;

pub use self::{
    helper::{Helper, Rules},
    memory::Memory,
};

/// The variable that tells the helper where to connect.
pub const SOCKET_VARIABLE: &str = "GPUTRACE_HEAP_SOCKET";
