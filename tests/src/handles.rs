//! The workloads of handles, of statuses other than 0, and of kernels that are found without a name.

use std::path::PathBuf;

use anyhow::Result;

use crate::build::Build;
use crate::workloads::{c_program, program_without_runtime};
use crate::{Cuda, Linkage, Program, standins};

fn on_both_layers(name: &str) -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program(name, Linkage::Shared(Cuda::V13), |gcc| gcc.arg(driver))
}

fn on_the_driver(name: &str) -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    Ok(program_without_runtime(name, |gcc| gcc.arg("-DDRIVER").arg(&standins.driver))?.library_dir(&standins.dir))
}

/// Leaks handles, or uses them as a healthy job does. It takes the name of a case.
pub fn handles() -> Result<Program> {
    on_both_layers("handles")
}

/// Calls that fail, poll, or come after the driver has shut down. It takes the name of a case.
pub fn statuses() -> Result<Program> {
    on_both_layers("statuses")
}

/// The case `exit` of [`statuses`], without the runtime.
pub fn late_destructor() -> Result<Program> {
    on_the_driver("statuses")
}

/// Enumerates the kernels of the cubins that its arguments name.
pub fn found_kernels() -> Result<Program> {
    on_the_driver("found_kernels")
}

/// A cubin for `sm_80` whose only kernel is `gemm<128>`.
pub fn cubin_of_one_kernel() -> Result<PathBuf> {
    let mut build = Build::new("one_kernel");
    let source = build.input("workloads/one_kernel.cu")?;
    build
        .nvcc(Cuda::V13)?
        .args(["-cubin", "-arch=sm_80", "-allow-unsupported-compiler", "-o", "one.cubin"])
        .arg(source);
    Ok(build.finish()?.join("one.cubin"))
}

pub(crate) fn prepare() -> Result<()> {
    cubin_of_one_kernel()?;
    [handles, statuses, late_destructor, found_kernels].into_iter().try_for_each(|build| build().map(drop))
}
