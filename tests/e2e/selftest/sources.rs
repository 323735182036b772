//! What the selftest embeds, against NVIDIA's own headers, libraries and compilers.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Driver, real_driver, tool, toolkit};

use crate::harness;

/// How a parameter is passed: its size, and for a pointer also that of what it points to.
trait Passed: Sized {
    const POINTEE: Option<usize> = None;

    fn shape() -> String {
        format!("{}, {}", size_of::<Self>(), Self::POINTEE.map_or(-1, |bytes| bytes as i64))
    }
}

impl Passed for u8 {}
impl Passed for i32 {}
impl Passed for u32 {}
impl Passed for u64 {}
impl<T> Passed for *mut T {
    const POINTEE: Option<usize> = Some(size_of::<T>());
}
impl<T> Passed for *const T {
    const POINTEE: Option<usize> = Some(size_of::<T>());
}

macro_rules! constants {
    ($($name:ident = $value:literal;)*) => {
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $value)),*];
    };
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $kind:ty),*);)*) => {
        pub fn functions() -> Vec<(&'static str, Vec<String>)> {
            vec![$((stringify!($name), vec![$(<$kind as super::Passed>::shape()),*])),*]
        }
    };
}

#[path = "../../../tracer-user/src/selftest/workload/api.rs"]
mod api;

/// The same shapes in C++. As in Rust, `void` and an opaque type have one byte.
const SHAPES: &str = r#"
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cstddef>
#include <type_traits>
template <class T, class = void> constexpr int bytes = 1;
template <class T> constexpr int bytes<T, std::enable_if_t<!std::is_void_v<T> && (sizeof(T) > 0)>> = sizeof(T);
template <class T> constexpr int pointee = -1;
template <class T> constexpr int pointee<T *> = bytes<T>;
template <int SIZE, int POINTEE> struct Shape {};
template <class... T> struct List {};
template <class R, class... A> List<Shape<sizeof(R), -1>, Shape<sizeof(A), pointee<A>>...> shapes(R (*)(A...));
"#;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tracer-user/src/selftest/sources").join(name)
}

#[test]
fn declarations_match_the_headers() -> Result<()> {
    use api::{Access, AllocationProperties, KernelNode, Location};

    let mut code = SHAPES.to_owned();
    for (name, value) in api::CONSTANTS {
        writeln!(code, "static_assert({name} == {value});")?;
    }
    for (name, parameters) in api::functions() {
        let shapes: String = parameters.iter().map(|shape| format!(", Shape<{shape}>")).collect();
        writeln!(
            code,
            "static_assert(std::is_same_v<decltype(shapes({name})), List<Shape<4, -1>{shapes}>>, \"{name}\");"
        )?;
    }
    for (structure, member, offset) in [
        ("CUmemLocation", "id", offset_of!(Location, id)),
        ("CUmemAllocationProp", "type", offset_of!(AllocationProperties, kind)),
        ("CUmemAllocationProp", "location", offset_of!(AllocationProperties, location)),
        ("CUmemAllocationProp", "allocFlags", offset_of!(AllocationProperties, flags)),
        ("CUmemAccessDesc", "flags", offset_of!(Access, flags)),
        ("CUDA_KERNEL_NODE_PARAMS_v1", "gridDimX", offset_of!(KernelNode, grid)),
        ("CUDA_KERNEL_NODE_PARAMS_v1", "blockDimX", offset_of!(KernelNode, block)),
        ("CUDA_KERNEL_NODE_PARAMS_v1", "sharedMemBytes", offset_of!(KernelNode, shared_bytes)),
        ("CUDA_KERNEL_NODE_PARAMS_v1", "kernelParams", offset_of!(KernelNode, arguments)),
    ] {
        writeln!(code, "static_assert(offsetof({structure}, {member}) == {offset});")?;
    }
    let dir = harness::scratch()?;
    let file = dir.path().join("declarations.cc");
    fs::write(&file, code)?;
    for cuda in [Cuda::V12, Cuda::V13] {
        let include = toolkit(cuda)?.include;
        tool::run(Command::new("g++").args(["-std=c++17", "-fsyntax-only", "-w", "-isystem"]).args([&include, &file]))?;
    }
    Ok(())
}

#[test]
fn the_real_libraries_export_every_function() -> Result<()> {
    let drivers = Driver::ALL.map(|driver| Ok((real_driver(driver)?, false)));
    for library in drivers.into_iter().chain(Cuda::ALL.map(|cuda| anyhow::Ok((toolkit(cuda)?.cudart, true)))) {
        let (library, is_runtime) = library?;
        let listing = tool::run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(&library))?;
        let exports: Vec<_> = listing.split([' ', '@', '\n']).collect();
        let names = api::functions().into_iter().map(|(name, _)| name);
        let missing: Vec<_> =
            names.filter(|name| name.starts_with("cuda") == is_runtime && !exports.contains(name)).collect();
        assert!(missing.is_empty(), "{} lacks {missing:?}", library.display());
    }
    Ok(())
}

#[test]
fn ptxas_assembles_the_kernels_for_old_and_new_gpus() -> Result<()> {
    let dir = harness::scratch()?;
    for (cuda, architecture) in
        [(Cuda::V12, "sm_50"), (Cuda::V12, "sm_80"), (Cuda::V13, "sm_90"), (Cuda::V13, "sm_120")]
    {
        let (ptxas, cubin) =
            (toolkit(cuda)?.nvcc.context("no nvcc")?.with_file_name("ptxas"), dir.path().join("cubin"));
        tool::run(Command::new(ptxas).args(["-arch", architecture, "-o"]).arg(&cubin).arg(source("kernels.ptx")))?;
        let symbols = tool::run(Command::new("readelf").args(["--syms", "--wide"]).arg(&cubin))?;
        assert!(symbols.contains(" _Z14selftest_countPj") && symbols.contains(" selftest_spin"), "{symbols}");
    }
    Ok(())
}

#[test]
fn nvcc_12_builds_the_program_with_its_static_runtime() -> Result<()> {
    let (dir, nvcc) = (harness::scratch()?, toolkit(Cuda::V12)?.nvcc.context("no nvcc")?);
    let mut build = Command::new(nvcc);
    build.args(["-arch=sm_80", "-allow-unsupported-compiler", "-o"]).arg(dir.path().join("program"));
    tool::run(build.arg(source("selftest.cu"))).map(drop)
}
