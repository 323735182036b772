//! Raw system calls, foreign functions and inline assembly, behind safe functions.
//!
//! The crate denies `unsafe` outside this folder. Code that runs in a signal handler, or in the child of a fork that
//! other threads may have raced with, lives here too, because what it calls is part of the safety argument. Where `std`
//! or `rustix` has a safe function, callers use that directly.

pub mod asm;
pub mod bpf;
pub mod fd;
pub mod fork;
pub mod job_control;
pub mod limits;
pub mod lock;
pub mod mapped;
mod mask;
pub mod memory;
pub mod nvml;
pub mod perf;
pub mod ptrace;
pub mod seccomp;
pub mod shield;
pub mod signals;
#[cfg(test)]
pub mod testing;
pub mod time;
pub mod trial;
pub mod uprobe;
pub mod user;

/// Turns the -1 with which a C library function fails into the error in `errno`.
fn check(result: impl Into<i64>) -> std::io::Result<i64> {
    match result.into() {
        -1 => Err(std::io::Error::last_os_error()),
        result => Ok(result),
    }
}
