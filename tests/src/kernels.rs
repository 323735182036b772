//! The workloads for kernels and graphs, and NVIDIA's tools that say what is right for them.

use std::path::PathBuf;

use anyhow::Result;

use crate::arch::pins;
use crate::build::Build;
use crate::recipe::{Source, download};
use crate::workloads::{link, nvcc_program, program_without_runtime};
use crate::{Cuda, Linkage, Program, standins, toolkit};

/// One way to build `kernel_shapes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// CUDA 12: cubins for four architectures under LZ4. Not optimised, and not position-independent.
    Cuda12,
    /// CUDA 13: cubins for four architectures under zstd.
    Cuda13,
    /// CUDA 13: one cubin, not compressed, linked from relocatable device code.
    Relocatable,
    /// CUDA 13: no cubin.
    PtxOnly,
}

impl Flavour {
    fn cuda(self) -> Cuda {
        if self == Self::Cuda12 { Cuda::V12 } else { Cuda::V13 }
    }

    fn flags(self) -> &'static str {
        match self {
            Self::Cuda12 => {
                "-O0 -Xcompiler -fno-pie -Xfatbin -compress-all --compress-mode=speed -arch=compute_75 -code=sm_75,sm_80,sm_90,sm_120"
            }
            Self::Cuda13 => {
                "-O2 -Xfatbin -compress-all -gencode arch=compute_75,code=[sm_75,sm_80,sm_120] -gencode arch=compute_90a,code=sm_90a"
            }
            Self::Relocatable => "-O2 -rdc=true -arch=sm_80 --no-compress",
            Self::PtxOnly => "-O2 -arch=compute_75",
        }
    }
}

/// Kernels that differ in what they use, on the stand-ins. `linkage` must be of the flavour's toolkit.
pub fn kernel_shapes(flavour: Flavour, linkage: Linkage, stripped: bool) -> Result<Program> {
    let mut build = Build::new("kernel_shapes-object");
    build.input("workloads/workload.h")?;
    let source = build.input("workloads/kernel_shapes.cu")?;
    let flags = || flavour.flags().split(' ').chain(["-allow-unsupported-compiler", "-Wno-deprecated-gpu-targets"]);
    build.nvcc(flavour.cuda())?.args(flags()).args(["-c", "-o", "object.o"]).arg(source);
    let mut objects = vec!["object.o"];
    if flavour == Flavour::Relocatable {
        build.nvcc(flavour.cuda())?.args(flags()).args(["-dlink", "-cudadevrt", "none", "-o", "linked.o", "object.o"]);
        objects.push("linked.o");
    }
    let dir = build.finish()?;
    let mut build = Build::new("kernel_shapes");
    build
        .step("g++")
        .args(["-pthread", "-o", "kernel_shapes"])
        .args(objects.iter().map(|object| dir.join(object)))
        .args(stripped.then_some("-s"))
        .args((flavour == Flavour::Cuda12).then_some("-no-pie"));
    link(build, "kernel_shapes", linkage)
}

/// The same kernels, built as the other workloads are, which suits a real GPU too.
pub fn kernel_shapes_for(linkage: Linkage) -> Result<Program> {
    nvcc_program("kernel_shapes", linkage)
}

/// The kernels of `kernel_shapes` as a bare cubin for `sm_80`.
pub fn cubin() -> Result<PathBuf> {
    let mut build = Build::new("cubin");
    let source = build.input("workloads/kernel_shapes.cu")?;
    build
        .nvcc(Cuda::V13)?
        .args(["-cubin", "-arch=sm_80", "-allow-unsupported-compiler", "-o", "shapes.cubin"])
        .arg(source);
    Ok(build.finish()?.join("shapes.cubin"))
}

/// Loads the image named by its arguments through the stand-in driver.
pub fn loaded_cubin() -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    Ok(program_without_runtime("loaded_cubin", |gcc| gcc.arg(&standins.driver))?.library_dir(&standins.dir))
}

/// Builds graphs in each way, and replays them.
pub fn graphs(linkage: Linkage) -> Result<Program> {
    nvcc_program("graphs", linkage)
}

/// Times launches through both stand-in layers.
pub fn bench_launches() -> Result<Program> {
    nvcc_program("bench_launches", Linkage::Shared(Cuda::V13))
}

/// NVIDIA's `cuobjdump`.
pub fn cuobjdump() -> Result<Program> {
    let dir = download("cuobjdump", Source::Wheels, pins!("cuobjdump"))?;
    Ok(Program::new(dir.join("nvidia/cu13/bin/cuobjdump")))
}

/// Prints what `cuda_occupancy.h` makes of many launches.
pub fn occupancy_oracle() -> Result<Program> {
    let toolkit = toolkit(Cuda::V13)?;
    let mut build = Build::new("occupancy_oracle");
    let source = build.input("workloads/occupancy_oracle.cc")?;
    let compile = build.compile("g++", &toolkit.include).arg("-isystem").arg(toolkit.include.join("cccl"));
    compile.args(["-std=c++17", "-O0", "-o", "oracle"]).arg(source).arg(&toolkit.cudart);
    Ok(Program::new(build.finish()?.join("oracle")).library_dir(&toolkit.lib))
}

pub(crate) fn prepare() -> Result<()> {
    let [v12, v13] = [Cuda::V12, Cuda::V13].map(Linkage::Shared);
    for stripped in [false, true] {
        kernel_shapes(Flavour::Cuda12, v12, stripped)?;
        kernel_shapes(Flavour::Cuda13, v13, stripped)?;
    }
    kernel_shapes(Flavour::Cuda13, Linkage::StaticStripped, true)?;
    kernel_shapes(Flavour::Relocatable, v13, false)?;
    kernel_shapes(Flavour::PtxOnly, v13, false)?;
    for linkage in [v13, Linkage::StaticStripped] {
        graphs(linkage)?;
    }
    cubin()?;
    [loaded_cubin, bench_launches, cuobjdump, occupancy_oracle].into_iter().try_for_each(|build| build().map(drop))
}
