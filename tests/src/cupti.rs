//! CUPTI, real and stand-in, and the workloads of `run --gpu-timing`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::arch::pins;
use crate::build::Build;
use crate::nvidia::{cupti_12_wheel, real_cupti};
use crate::recipe::{Source, download};
use crate::workloads::{nvcc_program, program_without_runtime};
use crate::{Arch, Cuda, Driver, Linkage, Program, real_driver, standins, toolkit};

fn wheel_11() -> Result<PathBuf> {
    Ok(download("cupti-11", Source::Wheels, pins!("cupti-11"))?.join("nvidia/cuda_cupti"))
}

fn wheel_13() -> Result<PathBuf> {
    Ok(download("cupti-13", Source::Wheels, pins!("cupti-13"))?.join("nvidia/cu13"))
}

fn headers(cuda: Cuda) -> Result<PathBuf> {
    let root = match cuda {
        Cuda::V11 => wheel_11()?,
        Cuda::V12 if Arch::THIS == Arch::Aarch64 => cupti_12_wheel()?,
        Cuda::V12 => download("cupti-12-headers", Source::Conda, include_str!("../pins/cupti-12-headers.txt"))?
            .join("targets/x86_64-linux"),
        Cuda::V13 => wheel_13()?,
    };
    Ok(root.join("include"))
}

/// The real CUPTI of a release.
pub fn real(cuda: Cuda) -> Result<PathBuf> {
    Ok(match cuda {
        Cuda::V11 => wheel_11()?.join("lib/libcupti.so.11.8"),
        Cuda::V12 => real_cupti()?.0,
        Cuda::V13 => wheel_13()?.join("lib/libcupti.so.13"),
    })
}

/// The stand-in CUPTI of CUDA 12 or 13, alone in its folder. It works with the stand-in driver.
pub fn standin(cuda: Cuda) -> Result<PathBuf> {
    ensure!(cuda != Cuda::V11, "there is no stand-in for the CUPTI of CUDA 11");
    let soname = cuda.soname().replace("cudart", "cupti");
    let mut build = Build::new(format!("standin-cupti-{cuda:?}"));
    build.input_dir("standins")?;
    let sources = build.input_dir("standins/cupti")?;
    build
        .compile("gcc", &toolkit(cuda)?.include)
        .args(["-shared", "-fPIC", "-fvisibility=hidden", "-s", "-o", &soname, "-isystem"])
        .arg(headers(cuda)?)
        .arg(format!("-Wl,-z,defs,-soname,{soname}"))
        .args(sources)
        .arg(standins(cuda)?.driver);
    Ok(build.finish()?.join(soname))
}

/// Prints the helper's constants and layouts beside those of a release's headers.
pub fn layout(cuda: Cuda) -> Result<Program> {
    let mut build = Build::new(format!("cupti_layout-{cuda:?}"));
    build.input("../tracer-user/helpers/cupti.h")?;
    let source = build.input("workloads/cupti_layout.c")?;
    build.compile("gcc", &toolkit(cuda)?.include).args(["-o", "layout", "-isystem"]).args([headers(cuda)?, source]);
    Ok(Program::new(build.finish()?.join("layout")))
}

/// Initialises whichever driver is on its library path, and says what that has loaded.
pub fn client() -> Result<Program> {
    program_without_runtime("cupti_client", |gcc| gcc)
}

/// [`client`] on a real driver, with devices hidden.
pub fn client_of(driver: Driver) -> Result<Program> {
    let library = real_driver(driver)?;
    Ok(client()?.library_dir(library.parent().context("the driver has no folder")?).env("CUDA_VISIBLE_DEVICES", ""))
}

/// Has a profiler of its own on the stand-in CUPTI, which lets others subscribe too.
pub fn sharer() -> Result<Program> {
    let (headers, cupti, standins) = (headers(Cuda::V13)?, standin(Cuda::V13)?, standins(Cuda::V13)?);
    let program =
        program_without_runtime("cupti_sharer", |gcc| gcc.arg("-isystem").args([&headers, &cupti, &standins.driver]))?;
    Ok(program.library_dir(&standins.dir).library_dir(cupti.parent().context("CUPTI has no folder")?))
}

/// Kernels of known length, copies, memsets and managed memory. It does not bring a CUPTI.
pub fn gpu_work(linkage: Linkage) -> Result<Program> {
    Ok(nvcc_program("gpu_work", linkage)?.env("STANDIN_BLOCK_NS", "1000000"))
}

pub(crate) fn prepare() -> Result<()> {
    for cuda in Cuda::ALL {
        real(cuda)?;
        layout(cuda)?;
    }
    standin(Cuda::V12)?;
    standin(Cuda::V13)?;
    client()?;
    sharer()?;
    gpu_work(Linkage::Shared(Cuda::V13)).map(drop)
}
