//! What gputrace is tested against: NVIDIA's real libraries, stand-ins for them, and workloads with known totals.
//!
//! Each function fetches or builds what it names on first use, and may be called from many threads and processes.
//!
//! ```no_run
//! use gputrace_testkit::{Cuda, Linkage, workloads};
//!
//! let mut workload = workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak").spawn()?;
//! println!("attach to {} here", workload.pid());
//! workload.go()?;
//! workload.wait_done()?;
//! assert!(workload.finish()?.success());
//! # anyhow::Ok(())
//! ```

mod arch;
mod build;
pub mod conda;
pub mod copied_code;
mod cpython;
pub mod cupti;
pub mod debian;
pub mod devices;
pub mod frameworks;
pub mod guest;
pub mod handles;
pub mod hazards;
pub mod host;
pub mod kernels;
pub mod memory;
pub mod namespace;
pub mod nccl;
mod nvidia;
pub mod packaging;
mod prepare;
mod process;
mod program;
mod prometheus;
mod python;
mod reading;
mod recipe;
pub mod regions;
pub mod remains;
pub mod selftest;
mod serve;
mod standins;
mod store;
pub mod symbols;
pub mod tool;
pub mod torch;
mod wheels;
pub mod workloads;

pub use arch::Arch;
pub use cpython::CPython;
pub use nvidia::{Cuda, Driver, Toolkit, real_driver, real_nvml, toolkit};
pub use prepare::prepare;
pub use process::Workload;
pub use program::Program;
pub use prometheus::prometheus;
pub use python::{consumers, kubernetes_validate, memray, mypy, py_spy, python};
pub use reading::Reading;
pub use serve::serve;
pub use standins::{Standins, padded_standins, standins};
pub use store::{build_dir, cache_dir, cached};
pub use workloads::Linkage;
