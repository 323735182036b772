//! What workloads run on: the machine's GPU, or the stand-ins.

use std::ffi::{c_int, c_uint};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gputrace_testkit::{Cuda, Linkage, Program, standins};
use libloading::Library;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gpu {
    /// With the newest toolkit that its driver runs.
    Real(Cuda),
    StandIn,
}

impl Gpu {
    /// Asks the driver, because device files can exist without a GPU. The error says why there is none.
    pub fn detect() -> Result<Self> {
        // SAFETY: this is NVIDIA's driver library, which any program may load.
        let driver = unsafe { Library::new("libcuda.so.1") }.ok().context("libcuda.so.1 cannot be loaded")?;
        // The driver's threads run on, so it must stay loaded.
        let driver = Box::leak(Box::new(driver));
        let mut version = 0;
        // SAFETY: the signatures are those of cuda.h.
        let status = unsafe {
            driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion")?(&mut version);
            driver.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit")?(0)
        };
        ensure!(status == 0, "cuInit gave error {status}");
        match version / 1000 {
            13.. => Ok(Self::Real(Cuda::V13)),
            12 => Ok(Self::Real(Cuda::V12)),
            major => bail!("the driver is for CUDA {major}, and the workloads need 12 or later"),
        }
    }

    pub fn shared(self) -> Linkage {
        match self {
            Self::Real(cuda) => Linkage::RealShared(cuda),
            Self::StandIn => Linkage::Shared(Cuda::V13),
        }
    }

    /// Has a workload run on this GPU. The stand-ins keep their state in `scratch`.
    pub fn workload(self, program: Program, scratch: &Path) -> Result<Program> {
        match self {
            Self::Real(_) => program.on_real_gpu(),
            Self::StandIn => Ok(with_state(program, scratch)),
        }
    }

    /// Has a `gputrace attach` or `run` command sample this GPU, and own up to stand-ins.
    pub fn tracer(self, command: Program, scratch: &Path) -> Result<Program> {
        Ok(match self {
            // sudo drops the search path, through which containers often find their driver.
            Self::Real(_) => std::env::var_os("LD_LIBRARY_PATH")
                .into_iter()
                .fold(command, |command, path| command.env("LD_LIBRARY_PATH", path)),
            Self::StandIn => with_state(command, scratch)
                .args(["--label", "no GPU: stand-in CUDA and NVML", "--nvml-lib"])
                .arg(standins(Cuda::V13)?.nvml),
        })
    }
}

fn with_state(program: Program, scratch: &Path) -> Program {
    program.env("STANDIN_STATE", scratch.join("standin-state"))
}
