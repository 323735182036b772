//! Finds or launches processes, and reads their mappings and files.

pub mod clock;
mod driver;
mod environment;
pub mod find;
pub mod helpers;
mod ids;
pub mod launch;
mod loader_cache;
pub mod proc_file;
mod process;
pub mod ptrace;
mod ptracer;
pub mod python;
mod rank;
mod sampler;
pub mod search;
pub mod signals;
mod threads;
mod user;

pub(crate) use self::ptracer::Ptracer;
pub use self::{
    ids::{Pid, ProcessId},
    process::{Confinement, Mapping, Memory, Process, path_of, require_own_proc},
    sampler::Sampler,
    threads::Glimpse,
    user::{Invoker, require_tracing_rights},
};

/// The result of a call to the C library that fails with -1.
fn check(result: impl Into<i64>) -> std::io::Result<i64> {
    match result.into() {
        -1 => Err(std::io::Error::last_os_error()),
        result => Ok(result),
    }
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
