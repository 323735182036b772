//! Workloads for regions, waits and marks.

use std::path::PathBuf;

use anyhow::Result;

use crate::arch::pins;
use crate::build::Build;
use crate::recipe::{Source, download};
use crate::standins::static_runtime;
use crate::workloads::program_without_runtime;
use crate::{Cuda, Program, standins, toolkit};

/// The real NVTX: its headers in `include`, and in `lib` the library that exports its functions.
pub fn nvtx() -> Result<PathBuf> {
    Ok(download("nvtx", Source::Wheels, pins!("nvtx"))?.join("nvidia/cu13"))
}

/// Every NVTX function that is probed, through the real `libnvtx3interop`.
pub fn nvtx_ranges(cuda: Cuda) -> Result<Program> {
    with_interop("nvtx_ranges.c", cuda)
}

fn with_interop(source: &str, cuda: Cuda) -> Result<Program> {
    let lib = nvtx()?.join("lib");
    let link = [lib.join("libnvtx3interop.so.1").display().to_string(), format!("-Wl,-rpath,{}", lib.display())];
    program(source, cuda, &[&["-DNVTX_NO_IMPL".into()], &link[..]].concat())
}

/// The same from the headers alone, unoptimised: each function is a local symbol, and its first call calls it again.
pub fn nvtx_ranges_from_headers() -> Result<Program> {
    program("nvtx_ranges.c", Cuda::V13, &["-O0".into()])
}

/// The same optimised, and with no symbol left of NVTX.
pub fn nvtx_ranges_inlined(cuda: Cuda) -> Result<Program> {
    program("nvtx_ranges.c", cuda, &["-s".into()])
}

/// Steps in ranges whose names never repeat, through the real `libnvtx3interop`.
pub fn numbered_ranges() -> Result<Program> {
    with_interop("numbered_ranges.c", Cuda::V13)
}

/// Steps of known parts, of which one is slow, with the stand-ins set to take some milliseconds.
pub fn steps() -> Result<Program> {
    Ok(with_interop("steps.c", Cuda::V13)?.env("STANDIN_SYNC_US", "15000").env("STANDIN_COPY_BYTES_PER_US", "1000"))
}

/// Functions that return, recurse, throw, and end in a jump.
pub fn region_functions(cuda: Cuda) -> Result<Program> {
    program("region_functions.cc", cuda, &[])
}

/// The same with the runtime linked in, as nvcc does by default.
pub fn region_functions_static() -> Result<Program> {
    linked("region_functions.cc", Cuda::V13, static_runtime()?, &[])
}

/// Waits that block or spin, and one that hangs.
pub fn waits(cuda: Cuda) -> Result<Program> {
    program("waits.c", cuda, &[])
}

/// Sleeps in a wait that is in the program itself.
pub fn own_wait() -> Result<Program> {
    program_without_runtime("own_wait", |gcc| gcc)
}

/// Two rounds of leaks, with a pause between them.
pub fn phases(cuda: Cuda) -> Result<Program> {
    program("phases.c", cuda, &[])
}

pub(crate) fn prepare() -> Result<()> {
    nvtx_ranges_from_headers()?;
    nvtx_ranges_inlined(Cuda::V13)?;
    region_functions_static()?;
    numbered_ranges()?;
    steps()?;
    own_wait()?;
    [nvtx_ranges, region_functions, waits, phases].into_iter().try_for_each(|build| build(Cuda::V13).map(drop))
}

fn program(source: &str, cuda: Cuda, flags: &[String]) -> Result<Program> {
    linked(source, cuda, standins(cuda)?.runtime, flags)
}

fn linked(source: &str, cuda: Cuda, runtime: PathBuf, flags: &[String]) -> Result<Program> {
    let (name, extension) = source.split_once('.').unwrap_or((source, ""));
    let (mut build, standins) = (Build::new(name), standins(cuda)?);
    build.input("workloads/workload.h")?;
    let source = build.input(format!("workloads/{source}"))?;
    build
        .compile(if extension == "cc" { "g++" } else { "gcc" }, &toolkit(cuda)?.include)
        .arg("-isystem")
        .arg(nvtx()?.join("include"))
        .args(["-g", "-o", name])
        .args([source, runtime])
        .args(flags)
        .arg("-ldl");
    Ok(Program::new(build.finish()?.join(name)).library_dir(&standins.dir))
}
