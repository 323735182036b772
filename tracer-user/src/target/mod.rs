//! Finds or launches processes, and reads their mappings and files.

pub mod clock;
mod driver;
mod environment;
pub mod find;
pub mod helpers;
mod ids;
pub mod launch;
mod loader_cache;
mod peek;
pub mod proc_file;
mod process;
mod ptracer;
pub mod python;
mod rank;
mod sampler;
pub mod search;
pub mod signals;
mod thread_status;
mod threads;
mod user;

pub(crate) use self::user::DUMP_WORKS;
pub use self::{
    ids::{Pid, ProcessId},
    process::{Confinement, Mapping, Memory, Process, path_of, require_own_proc},
    sampler::Sampler,
    threads::ThreadRegisters,
    user::{Invoker, require_tracing_rights},
};
pub(crate) use self::{peek::Peek, ptracer::Ptracer, thread_status::ThreadStatus, threads::Blocked};
pub use crate::{deprecated::target::*, sys::ptrace};

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
