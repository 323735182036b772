//! NVIDIA's real compilers, headers and libraries.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::arch::pins;
use crate::recipe::{Recipe, Source, download};
use crate::{Arch, guest};

/// A release of the CUDA toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// 550, from Debian.
    V550,
    /// 595.45.04, from conda-forge, for x86-64 alone.
    V595,
}

impl Driver {
    /// The newest that is pinned for this processor.
    pub const NEWEST: Self = if cfg!(target_arch = "aarch64") { Self::V550 } else { Self::V595 };
    /// The releases that are tested on this processor, oldest first.
    pub const ALL: [Self; 2] = [Self::V535, Self::NEWEST];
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
    /// The compiler; absent for CUDA 11, and on arm64 for CUDA 12.
    pub nvcc: Option<PathBuf>,
}

/// A real toolkit.
pub fn toolkit(cuda: Cuda) -> Result<Toolkit> {
    let (root, nvcc) = match cuda {
        Cuda::V11 => (runtime_wheel("cuda-11", pins!("cuda-11"))?, None),
        Cuda::V12 if Arch::THIS == Arch::Aarch64 => (runtime_wheel("cuda-12", pins!("cuda-12"))?, None),
        Cuda::V12 => {
            let dir = cuda_12()?;
            (dir.join("targets/x86_64-linux"), Some(dir.join("bin/nvcc")))
        }
        Cuda::V13 => {
            let dir = download("cuda-13", Source::Wheels, pins!("cuda-13"))?.join("nvidia/cu13");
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

/// The nvcc that the kit builds with. In a virtual machine it is the host's, since the host does the building.
pub(crate) fn nvcc(cuda: Cuda) -> Result<PathBuf> {
    match guest::exchange() {
        Some(exchange) => guest::ask(&exchange, "nvcc", &cuda),
        None => toolkit(cuda)?.nvcc.with_context(|| format!("no nvcc of CUDA {cuda:?} is pinned for {}", Arch::THIS)),
    }
}

/// The real `libcuda.so.1`.
pub fn real_driver(driver: Driver) -> Result<PathBuf> {
    Ok(driver_dir(driver)?.join("libcuda.so.1"))
}

/// The real `libnvidia-ml.so.1` of driver 535.
pub fn real_nvml() -> Result<PathBuf> {
    Ok(driver_dir(Driver::V535)?.join("libnvidia-ml.so.1"))
}

/// The real `libcupti.so.12`, and the folder of a driver that it goes with: 575, or on arm64 550.
pub(crate) fn real_cupti() -> Result<(PathBuf, PathBuf)> {
    if Arch::THIS == Arch::Aarch64 {
        return Ok((cupti_12_wheel()?.join("lib/libcupti.so.12"), driver_dir(Driver::V550)?));
    }
    let dir = download("cupti-12", Source::Conda, include_str!("../pins/cupti-12.txt"))?;
    Ok((dir.join("targets/x86_64-linux/lib/libcupti.so.12"), dir.join("cuda-compat")))
}

/// CUPTI 12 for arm64, with `include` and `lib`.
pub(crate) fn cupti_12_wheel() -> Result<PathBuf> {
    Ok(download("cupti-12", Source::Wheels, include_str!("../pins/aarch64/cupti-12.txt"))?.join("nvidia/cuda_cupti"))
}

fn runtime_wheel(name: &str, pins: &str) -> Result<PathBuf> {
    // The runtime's headers include `crt/`, which ships with the compiler.
    let crt = ["nvidia/cuda_nvcc/include/crt", "nvidia/cuda_runtime/include"];
    let dir = Recipe::download(name, Source::Wheels, pins)?.then(Command::new("mv").args(crt)).finish()?;
    Ok(dir.join("nvidia/cuda_runtime"))
}

fn cuda_12() -> Result<PathBuf> {
    let packages = Recipe::download("cuda-12", Source::Conda, include_str!("../pins/cuda-12.txt"))?;
    // nvcc looks for its back end under the target's folder.
    packages.then(Command::new("ln").args(["-s", "../../nvvm", "targets/x86_64-linux/nvvm"])).finish()
}

fn driver_dir(driver: Driver) -> Result<PathBuf> {
    let from_debian = |name, pins| {
        Ok(download(name, Source::Debian, pins)?.join(format!("usr/lib/{}-linux-gnu/nvidia/current", Arch::THIS)))
    };
    match driver {
        Driver::V535 => from_debian("driver-535", include_str!("../pins/driver-535.txt")),
        Driver::V550 => from_debian("driver-550", include_str!("../pins/driver-550.txt")),
        Driver::V595 if Arch::THIS == Arch::Aarch64 => bail!("driver 595 is not pinned for arm64"),
        Driver::V595 => {
            Ok(download("driver-595", Source::Conda, include_str!("../pins/driver-595.txt"))?.join("cuda-compat"))
        }
    }
}
