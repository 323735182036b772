//! Builds the workloads. Each source in `tests/workloads/` begins with its arguments and its output.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::build::Build;
use crate::nvidia::real_cupti;
use crate::standins::static_runtime;
pub use crate::torch::{growth as torch_growth, launches as torch_launches, pool as torch_pool, torchrun};
use crate::{Arch, Cuda, Driver, Program, python, real_driver, standins, store, toolkit};

/// How a program gets its CUDA runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// The shared stand-in of CUDA 12 or 13, on the stand-in driver.
    Shared(Cuda),
    /// The CUDA 13 stand-in linked in, on the stand-in driver.
    Static,
    /// As [`Self::Static`], without symbols or debug information.
    StaticStripped,
    /// The real shared runtime, on the machine's driver if it has one.
    RealShared(Cuda),
    /// The real runtime of CUDA 12 or 13 linked in, on the machine's driver if it has one.
    RealStatic(Cuda),
}

impl Linkage {
    fn cuda(self) -> Cuda {
        match self {
            Self::Shared(cuda) | Self::RealShared(cuda) | Self::RealStatic(cuda) => cuda,
            Self::Static | Self::StaticStripped => Cuda::V13,
        }
    }

    /// The library to link with, and the folder to search at run time.
    fn runtime(self) -> Result<(PathBuf, Option<PathBuf>)> {
        Ok(match self {
            Self::Shared(cuda) => standins(cuda).map(|standins| (standins.runtime, Some(standins.dir)))?,
            Self::Static | Self::StaticStripped => (static_runtime()?, Some(standins(Cuda::V13)?.dir)),
            Self::RealShared(cuda) => toolkit(cuda).map(|toolkit| (toolkit.cudart, Some(toolkit.lib)))?,
            Self::RealStatic(cuda) => (toolkit(cuda)?.cudart_static.context("CUDA 11 has no static runtime")?, None),
        })
    }
}

/// Two rounds of `VecAdd` and `VecSub`, built by nvcc.
pub fn vector(linkage: Linkage) -> Result<Program> {
    nvcc_program("vector", linkage)
}

/// A training-like loop that leaks, built by nvcc, with the stand-ins set to take believable times.
pub fn demo(linkage: Linkage) -> Result<Program> {
    Ok(nvcc_program("demo", linkage)?.env("STANDIN_BLOCK_NS", "400").env("STANDIN_COPY_BYTES_PER_US", "12000"))
}

/// Every traced function and variant, successfully. Built for CUDA 12, it calls the runtime only.
pub fn every_call(cuda: Cuda) -> Result<Program> {
    let driver = standins(cuda)?.driver;
    c_program("every_call", Linkage::Shared(cuda), |gcc| gcc.arg(driver))
}

/// Calls that fail in a real runtime. Devices are hidden, so they fail on a machine with a GPU too.
pub fn failing_runtime_calls(linkage: Linkage) -> Result<Program> {
    Ok(c_program("failing_calls", linkage, |gcc| gcc)?.env("CUDA_VISIBLE_DEVICES", ""))
}

/// Calls that fail in a real driver, because it was never initialised.
pub fn failing_driver_calls(driver: Driver) -> Result<Program> {
    let library = real_driver(driver)?;
    let program = program_without_runtime("failing_calls", |gcc| gcc.arg("-DDRIVER").arg(&library))?;
    Ok(program.library_dir(library.parent().context("the driver has no folder")?))
}

/// Allocation sites that grow, hold, shrink, fail, and are released by a reset.
pub fn leaks() -> Result<Program> {
    standin_program("leaks")
}

/// One allocation under a deep or unusual stack, which passes through the stripped `libpass_through.so`.
pub fn deep_stack() -> Result<Program> {
    let include = toolkit(Cuda::V13)?.include;
    let mut build = Build::new("deep_stack-parts");
    let source = build.input("workloads/parts/pass_through.c")?;
    build.compile("gcc", &include).args(["-shared", "-fPIC", "-s", "-o", "libpass_through.so"]).arg(source);
    let source = build.input("workloads/parts/templates.cc")?;
    build.compile("g++", &include).args(["-g", "-c", "-fno-exceptions"]).arg(source);
    let parts = build.finish()?;
    let program = c_program("deep_stack", Linkage::Shared(Cuda::V13), |gcc| {
        gcc.arg(parts.join("templates.o")).arg("-L").arg(&parts).arg("-lpass_through")
    })?;
    Ok(program.library_dir(&parts))
}

/// Forked and executed workers that leak at the same addresses.
pub fn workers() -> Result<Program> {
    standin_program("workers")
}

/// Uses CUDA, and then forks workers for each epoch.
pub fn loaders() -> Result<Program> {
    standin_program("loaders")
}

/// Times its own forks, and makes no CUDA call.
pub fn bench_forks() -> Result<Program> {
    crate::host::program("bench_forks.c", crate::host::Allocator::Glibc)
}

/// Many distinct call paths that allocate once each, then one large leak.
pub fn many_stacks() -> Result<Program> {
    standin_program("many_stacks")
}

/// Loads a library after `ready`. It links no CUDA library, and the stand-ins are on its search path.
pub fn late_load() -> Result<Program> {
    Ok(program_without_runtime("late_load", |gcc| gcc)?.library_dir(&standins(Cuda::V13)?.dir))
}

/// Allocates through `libplugin_a.so`, unloads it, and allocates through `libplugin_b.so` at the same address.
pub fn swapped_plugins() -> Result<Program> {
    let (include, runtime) = (toolkit(Cuda::V13)?.include, standins(Cuda::V13)?.runtime);
    let mut build = Build::new("plugins");
    let source = build.input("workloads/parts/plugin.c")?;
    let plugins = [("plugin_a", 256), ("plugin_b", 1024)].map(|(name, frame_bytes)| {
        let file = format!("lib{name}.so");
        build
            .compile("gcc", &include)
            .args(["-g", "-shared", "-fPIC", "-o", &file])
            .args([format!("-DALLOCATE={name}_allocate"), format!("-DFRAME_BYTES={frame_bytes}")])
            .args([&source, &runtime]);
        file
    });
    let dir = build.finish()?;
    Ok(late_load()?.arg("plugins").args(plugins.map(|file| dir.join(file))))
}

/// Threads that are handed an address while the free that released it has yet to return.
pub fn threads_reuse() -> Result<Program> {
    standin_program("threads_reuse")
}

/// Many threads that are alive at once, and make one call each.
pub fn many_threads() -> Result<Program> {
    program_without_runtime("many_threads", |gcc| gcc)
}

/// Leaves CUDA calls by `longjmp`, then makes more.
pub fn escapes() -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program("escapes", Linkage::Shared(Cuda::V13), |gcc| gcc.arg(driver))
}

/// Makes its calls under a seccomp allow-list.
pub fn seccomp_filter() -> Result<Program> {
    standin_program("seccomp_filter")
}

/// Blocks that are freed only after a burst of allocations and frees.
pub fn burst() -> Result<Program> {
    standin_program("burst")
}

/// Leaks a block, executes itself, and leaks another at the same address.
pub fn execs() -> Result<Program> {
    standin_program("execs")
}

/// Launches kernels before and after `ready` from a function into which their stubs are inlined.
pub fn inlined_stubs() -> Result<Program> {
    nvcc_program("inlined_stubs", Linkage::Shared(Cuda::V13))
}

/// Calls a few runtime functions, written in assembly, whose first instructions are hard to probe.
pub fn awkward_sites() -> Result<Program> {
    let mut build = Build::new("awkward");
    let source = build.input(format!("workloads/parts/awkward-{}.s", Arch::THIS))?;
    build.step("gcc").args(["-shared", "-o", "libawkward.so"]).arg(source);
    let library = build.finish()?.join("libawkward.so");
    program_without_runtime("awkward_sites", |gcc| gcc.arg(library))
}

/// Makes as many gaps as its argument says, on many threads.
pub fn bench_gaps() -> Result<Program> {
    c_program("bench_gaps", Linkage::Shared(Cuda::V13), |gcc| gcc)
}

/// Times calls into the driver library named by its arguments.
pub fn bench_calls() -> Result<Program> {
    program_without_runtime("bench_calls", |gcc| gcc)
}

/// Leaks 32 bytes that own 8 more, inside the stripped `libvendor.so`.
pub fn vendor_leak() -> Result<Program> {
    let mut build = Build::new("vendor");
    let source = build.input("workloads/parts/vendor.cc")?;
    let include = toolkit(Cuda::V13)?.include;
    build.compile("g++", &include).args(["-shared", "-fPIC", "-s", "-o", "libvendor.so"]).arg(source);
    let dir = build.finish()?;
    Ok(program_without_runtime("vendor_leak", |gcc| gcc.arg("-L").arg(&dir).arg("-lvendor"))?.library_dir(&dir))
}

/// Leaks a byte inside the real CUPTI 12.9, on the real driver 575. Devices are hidden.
pub fn cupti_leak() -> Result<Program> {
    let (cupti, driver_dir) = real_cupti()?;
    let program = program_without_runtime("cupti_leak", |gcc| gcc.arg(&cupti))?.env("CUDA_VISIBLE_DEVICES", "");
    Ok(program.library_dir(cupti.parent().context("CUPTI has no folder")?).library_dir(&driver_dir))
}

/// Seeded lists, trees and cycles, of which some are dropped.
pub fn random_heap() -> Result<Program> {
    program_without_runtime("random_heap", |gcc| gcc)
}

/// Blocks whose only pointers are in a register, thread-local storage, dead stack and so on.
pub fn hiding_places() -> Result<Program> {
    program_without_runtime("hiding_places", |gcc| gcc)
}

/// Device, managed and pinned blocks, lost and held.
pub fn lost_on_device() -> Result<Program> {
    standin_program("lost_on_device")
}

/// One long list in a shuffled order, for timing a scan.
pub fn linked_blocks() -> Result<Program> {
    program_without_runtime("linked_blocks", |gcc| gcc)
}

/// The real `cuda.bindings` on the stand-in driver.
pub fn cuda_bindings() -> Result<Program> {
    Ok(python()?.arg("-B").arg(source("cuda_bindings.py")).library_dir(&standins(Cuda::V13)?.dir))
}

/// The machine's Python, making and dropping an object that is too large for its own allocator.
pub fn bench_python_heap() -> Result<Program> {
    Ok(crate::memray()?.arg(source("bench_python_heap.py")))
}

/// The path of a file in `tests/workloads/`.
pub fn source(file: &str) -> PathBuf {
    Path::new(store::TESTS_DIR).join("workloads").join(file)
}

/// The number of the first line of a workload's source that contains `text`.
pub fn source_line(file: &str, text: &str) -> Result<u32> {
    let code = fs::read_to_string(source(file)).with_context(|| format!("cannot read the workload {file}"))?;
    let found = (1..).zip(code.lines()).find(|(_, line)| line.contains(text));
    Ok(found.with_context(|| format!("no line of {file} contains `{text}`"))?.0)
}

/// Stacks that differ only in their outer frames, in quick succession.
pub fn look_alikes() -> Result<Program> {
    standin_program("look_alikes")
}

/// A heap block that is allocated inside `cudaMalloc`.
pub fn heap_in_cuda() -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program("heap_in_cuda", Linkage::Shared(Cuda::V13), |gcc| gcc.arg(driver))
}

fn standin_program(name: &str) -> Result<Program> {
    c_program(name, Linkage::Shared(Cuda::V13), |gcc| gcc)
}

pub(crate) fn c_program(
    name: &str,
    linkage: Linkage,
    extra: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<Program> {
    let mut build = Build::new(name);
    extra(compile_c(&mut build, name, linkage.cuda())?);
    link(build, name, linkage)
}

pub(crate) fn program_without_runtime(name: &str, extra: impl FnOnce(&mut Command) -> &mut Command) -> Result<Program> {
    let mut build = Build::new(name);
    extra(compile_c(&mut build, name, Cuda::V13)?).arg("-ldl");
    Ok(Program::new(build.finish()?.join(name)))
}

pub(crate) fn compile_c<'a>(build: &'a mut Build, name: &str, headers: Cuda) -> Result<&'a mut Command> {
    build.input("workloads/workload.h")?;
    build.input_dir("workloads/parts")?;
    let source = build.input(format!("workloads/{name}.c"))?;
    Ok(build.compile("gcc", &toolkit(headers)?.include).args(["-g", "-o", name]).arg(source))
}

/// Compiles with nvcc once for each toolkit, and links that object as `linkage` asks.
pub(crate) fn nvcc_program(name: &str, linkage: Linkage) -> Result<Program> {
    let mut build = Build::new(format!("{name}-object"));
    build.input("workloads/workload.h")?;
    build.input_dir("workloads/parts")?;
    let source = build.input(format!("workloads/{name}.cu"))?;
    // A driver older than the toolkit cannot compile its PTX, so a real GPU needs machine code of its own.
    let is_real = matches!(linkage, Linkage::RealShared(_) | Linkage::RealStatic(_));
    let architectures = if is_real { "-arch=all-major" } else { "-arch=sm_75" };
    build
        .nvcc(linkage.cuda())?
        .args(["-c", "-g", "-O2", architectures, "-allow-unsupported-compiler", "-o", "object.o"])
        .args(["-Xcompiler", "-Wall,-Wextra,-Werror,-fomit-frame-pointer"])
        .arg(source);
    let object = build.finish()?.join("object.o");
    let mut build = Build::new(name);
    build.step("g++").args(["-pthread", "-o", name]).arg(object);
    link(build, name, linkage)
}

/// Adds the runtime to the last step of `build`, and runs it.
pub(crate) fn link(mut build: Build, name: &str, linkage: Linkage) -> Result<Program> {
    let (runtime, search) = linkage.runtime()?;
    let linker = build.last_step().context("nothing to link")?;
    linker.arg(runtime).args(["-ldl", "-lrt"]).args((linkage == Linkage::StaticStripped).then_some("-s"));
    let program = Program::new(build.finish()?.join(name));
    Ok(search.iter().fold(program, |program, dir| program.library_dir(dir)))
}
