//! Workloads for `--host` and `--host-copies`, and the allocators that they run on.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::build::Build;
use crate::{Arch, Program};

/// What provides `malloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    Glibc,
    GlibcStatic,
    Musl,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
}

impl Allocator {
    /// The library to preload, from Debian's or Ubuntu's package.
    pub fn library(self) -> Option<PathBuf> {
        let path = |name| PathBuf::from(format!("/usr/lib/{}-linux-gnu/{name}", Arch::THIS));
        Some(match self {
            Self::Jemalloc => path("libjemalloc.so.2"),
            Self::Tcmalloc => path("libtcmalloc_minimal.so.4"),
            Self::Mimalloc if path("libmimalloc.so.3").exists() => path("libmimalloc.so.3"),
            Self::Mimalloc => path("libmimalloc.so.2"),
            Self::Glibc | Self::GlibcStatic | Self::Musl => return None,
        })
    }
}

/// Every heap function, with its corners.
pub fn heap_corners(allocator: Allocator) -> Result<Program> {
    program("heap_corners.c", allocator)
}

/// Every form of `new` and `delete`, and `bad_alloc`. There is no C++ library for musl.
pub fn new_delete(allocator: Allocator) -> Result<Program> {
    program("new_delete.cc", allocator)
}

/// Anonymous mappings, whole and in part.
pub fn mappings() -> Result<Program> {
    program("mappings.c", Allocator::Glibc)
}

/// Copies of known sizes by `memcpy` and `memmove`.
pub fn host_copies(allocator: Allocator) -> Result<Program> {
    program("host_copies.c", allocator)
}

/// Things that a program may do, and that tracing must neither break nor misreport.
pub fn bystanders() -> Result<Program> {
    program("bystanders.c", Allocator::Glibc)
}

/// A program whose own `malloc` and `free` call glibc's.
pub fn wrapped_heap() -> Result<Program> {
    program("wrapped_heap.c", Allocator::Glibc)
}

/// Threads, forks, execs and signals around the heap.
pub fn heap_life() -> Result<Program> {
    program("heap_life.c", Allocator::Glibc)
}

/// That program with two plugins, whose leaks come from `leak_in_a` and `leak_in_b`.
pub fn heap_plugins() -> Result<Program> {
    let mut build = Build::new("heap-plugins");
    let source = build.input("workloads/parts/heap_plugin.c")?;
    let plugins = [("a", 256), ("b", 1024)].map(|(name, frame_bytes)| {
        let (file, definitions) =
            (format!("lib{name}.so"), [format!("-DLEAK=leak_in_{name}"), format!("-DFRAME_BYTES={frame_bytes}")]);
        build
            .compile("gcc", Path::new("."))
            .args(["-g", "-shared", "-fPIC", "-o", &file])
            .args(definitions)
            .arg(&source);
        file
    });
    let dir = build.finish()?;
    Ok(heap_life()?.arg("plugins").args(plugins.map(|file| dir.join(file))))
}

/// Timed heap calls under 17 frames.
pub fn bench_heap() -> Result<Program> {
    program("bench_heap.c", Allocator::Glibc)
}

pub(crate) fn program(source: &str, allocator: Allocator) -> Result<Program> {
    let (name, extension) = source.split_once('.').unwrap_or((source, ""));
    let mut build = Build::new(name);
    build.input("workloads/workload.h")?;
    let source = build.input(format!("workloads/{source}"))?;
    let compiler = match (allocator, extension) {
        (Allocator::Musl, _) => "musl-gcc",
        (_, "cc") => "g++",
        _ => "gcc",
    };
    let linkage = (allocator == Allocator::GlibcStatic).then_some("-static");
    build.compile(compiler, Path::new(".")).args(["-g", "-o", name]).arg(source).args(linkage);
    let dir = if allocator == Allocator::Musl { build.finish_natively()? } else { build.finish()? };
    let program = Program::new(dir.join(name));
    let Some(library) = allocator.library() else { return Ok(program) };
    ensure!(library.exists(), "{} is missing: `cargo xtask test` installs it", library.display());
    Ok(program.env("LD_PRELOAD", library))
}
