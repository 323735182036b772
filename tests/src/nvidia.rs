//! NVIDIA's real compilers, headers and libraries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use crate::store::cached;
use crate::{conda, debian, wheels};

/// A release of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuda {
    /// 11.8: headers and the shared runtime only.
    V11,
    /// 12.9.
    V12,
    /// 13.5.
    V13,
}

impl Cuda {
    /// Every release, oldest first.
    pub const ALL: [Self; 3] = [Self::V11, Self::V12, Self::V13];

    /// The soname of this release's runtime.
    pub fn soname(self) -> &'static str {
        match self {
            Self::V11 => "libcudart.so.11.0",
            Self::V12 => "libcudart.so.12",
            Self::V13 => "libcudart.so.13",
        }
    }
}

/// A release of the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// 535, from Debian.
    V535,
    /// 595.45.04, from conda-forge.
    V595,
}

impl Driver {
    /// Every release, oldest first.
    pub const ALL: [Self; 2] = [Self::V535, Self::V595];
}

/// The parts of one toolkit.
#[derive(Clone, Debug)]
pub struct Toolkit {
    /// The headers. Those of CUDA 13 include `nvml.h`.
    pub include: PathBuf,
    /// The folder of the libraries.
    pub lib: PathBuf,
    /// The shared runtime, under its soname.
    pub cudart: PathBuf,
    /// `libcudart_static.a`; absent for CUDA 11.
    pub cudart_static: Option<PathBuf>,
    /// The compiler; absent for CUDA 11.
    pub nvcc: Option<PathBuf>,
}

/// A real toolkit.
pub fn toolkit(cuda: Cuda) -> Result<Toolkit> {
    let (root, nvcc) = match cuda {
        Cuda::V11 => (cuda_11()?.join("nvidia/cuda_runtime"), None),
        Cuda::V12 => {
            let dir = cuda_12()?;
            (dir.join("targets/x86_64-linux"), Some(dir.join("bin/nvcc")))
        }
        Cuda::V13 => {
            let dir = cached("cuda-13", include_str!("../pins/cuda-13.txt"), wheels::install)?.join("nvidia/cu13");
            (dir.clone(), Some(dir.join("bin/nvcc")))
        }
    };
    let lib = root.join("lib");
    Ok(Toolkit {
        include: root.join("include"),
        cudart: lib.join(cuda.soname()),
        cudart_static: (cuda != Cuda::V11).then(|| lib.join("libcudart_static.a")),
        lib,
        nvcc,
    })
}

/// The real `libcuda.so.1`.
pub fn real_driver(driver: Driver) -> Result<PathBuf> {
    let dir = match driver {
        Driver::V535 => driver_535()?,
        Driver::V595 => {
            cached("driver-595", include_str!("../pins/driver-595.txt"), conda::unpack)?.join("cuda-compat")
        }
    };
    Ok(dir.join("libcuda.so.1"))
}

/// The real `libnvidia-ml.so.1` of driver 535.
pub fn real_nvml() -> Result<PathBuf> {
    Ok(driver_535()?.join("libnvidia-ml.so.1"))
}

/// The real `libcupti.so.12`, and the folder of driver 575, which it goes with.
pub(crate) fn real_cupti() -> Result<(PathBuf, PathBuf)> {
    let dir = cached("cupti-12", include_str!("../pins/cupti-12.txt"), conda::unpack)?;
    Ok((dir.join("targets/x86_64-linux/lib/libcupti.so.12"), dir.join("cuda-compat")))
}

fn cuda_11() -> Result<PathBuf> {
    cached("cuda-11", include_str!("../pins/cuda-11.txt"), |pins, dir| {
        wheels::install(pins, dir)?;
        // The runtime's headers include `crt/`, which ships with the compiler.
        Ok(fs::rename(dir.join("nvidia/cuda_nvcc/include/crt"), dir.join("nvidia/cuda_runtime/include/crt"))?)
    })
}

fn cuda_12() -> Result<PathBuf> {
    cached("cuda-12", include_str!("../pins/cuda-12.txt"), |pins, dir| {
        conda::unpack(pins, dir)?;
        // nvcc looks for its back end under the target's folder.
        Ok(symlink("../../nvvm", dir.join("targets/x86_64-linux/nvvm"))?)
    })
}

fn driver_535() -> Result<PathBuf> {
    let dir = cached("driver-535", include_str!("../pins/driver-535.txt"), debian::unpack)?;
    Ok(dir.join("usr/lib/x86_64-linux-gnu/nvidia/current"))
}
