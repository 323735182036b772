//! What `gputrace selftest` needs to run on the stand-ins.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};

use crate::torch::Release;
use crate::{Cuda, Program, cupti, standins, toolkit};

/// `gputrace selftest` with the stand-ins for the driver, the runtime, NVML and CUPTI, and with the real nvcc.
///
/// NVML lists its workloads only if `STANDIN_STATE` is set too.
pub fn on_standins(gputrace: &Path) -> Result<Program> {
    let (standins, cupti) = (standins(Cuda::V13)?, cupti::standin(Cuda::V13)?);
    let nvcc = toolkit(Cuda::V13)?.nvcc.context("there is no nvcc")?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(nvcc.parent().map(Into::into).into_iter().chain(env::split_paths(&inherited)))?;
    // The real runtime does not run on the stand-in driver.
    let link = format!("-cudart none -L{} -Xlinker -l:{}", standins.dir.display(), Cuda::V13.soname());
    Ok(Program::new(gputrace)
        .arg("selftest")
        .library_dir(cupti.parent().context("CUPTI has no folder")?)
        .library_dir(&standins.dir)
        .env("PATH", path)
        .env("NVCC_APPEND_FLAGS", link)
        // The selftest's timed kernel takes a microsecond for each block.
        .env("STANDIN_BLOCK_NS", "1000"))
}

/// Gives a `gputrace selftest` the real PyTorch, and the stand-ins that it needs.
pub fn with_pytorch(mut selftest: Program, release: Release) -> Result<Program> {
    let earlier = selftest.env.get("LD_LIBRARY_PATH").cloned().unwrap_or_default();
    let python = release.python()?;
    selftest.env.extend(python.env);
    Ok(selftest.env("LD_LIBRARY_PATH", earlier).library_dir(&release.standins()?.dir).arg("--python").arg(python.path))
}
