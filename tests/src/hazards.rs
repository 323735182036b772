//! Workloads that a careless tracer would harm.

use std::process::Command;

use anyhow::Result;

use crate::build::Build;
use crate::workloads::compile_c;
use crate::{Arch, Cuda, Program, build_dir, standins, toolkit};

/// Threads that keep calling CUDA and the heap, and check what they get back.
pub fn busy() -> Result<Program> {
    program("busy.c", |gcc| gcc)
}

/// Steps at a changing pace, which can end in an incident.
pub fn job() -> Result<Program> {
    program("job.c", |gcc| gcc)
}

/// Executes itself again and again from a second thread.
pub fn thread_execs() -> Result<Program> {
    program("thread_execs.c", |gcc| gcc)
}

/// Runs a command under a seccomp filter that refuses some system calls.
pub fn refusing() -> Result<Program> {
    program("refusing.c", |gcc| gcc)
}

/// Coroutines that switch stacks inside CUDA calls.
pub fn coroutines() -> Result<Program> {
    program("coroutines.c", |gcc| gcc)
}

/// The same with a runtime of two functions in the program itself.
pub fn coroutines_with_own_runtime() -> Result<Program> {
    let mut build = Build::new("coroutines");
    build.input("standins/cuda_symbols.h")?;
    compile_c(&mut build, "coroutines", Cuda::V13)?.arg("-DOWN_RUNTIME");
    Ok(Program::new(build.finish()?.join("coroutines")))
}

/// Cancels a thread inside a CUDA call. With `unwinds`, its clean-up is run as destructors are.
pub fn cancelled(unwinds: bool) -> Result<Program> {
    program("cancelled.c", |gcc| gcc.args(unwinds.then_some("-fexceptions")))
}

/// Signal handlers that interrupt CUDA calls, on three stacks.
pub fn handlers() -> Result<Program> {
    program("handlers.c", |gcc| gcc)
}

/// Exceptions that are thrown through CUDA calls.
pub fn throws() -> Result<Program> {
    program("throws.cc", |gcc| gcc)
}

/// A real Go program that calls CUDA through cgo.
pub fn cgo_caller() -> Result<Program> {
    let (standins, mut build) = (standins(Cuda::V13)?, Build::new("cgo_caller"));
    build.input("workloads/workload.h")?;
    let source = build.input("workloads/cgo_caller.go")?;
    build
        .step("go")
        .args(["build", "-o", "cgo_caller"])
        .arg(source)
        .envs([("CGO_ENABLED", "1"), ("GOPROXY", "off"), ("GOTOOLCHAIN", "local")])
        .env("GOCACHE", build_dir()?.join("go-cache"))
        .env("CGO_CFLAGS", format!("'-I{}'", toolkit(Cuda::V13)?.include.display()))
        .env("CGO_LDFLAGS", format!("'{}'", standins.runtime.display()));
    Ok(Program::new(build.finish()?.join("cgo_caller")).library_dir(&standins.dir))
}

/// A 32-bit program that waits for its input.
pub fn of_32_bits() -> Result<Program> {
    let mut build = Build::new("32-bit");
    if Arch::THIS == Arch::Aarch64 {
        // The assembler for arm64 knows no 32-bit instruction, so the source spells out the whole file.
        let source = build.input("workloads/arm32.s")?;
        build.step("as").args(["-o", "program.o"]).arg(source);
        build.step("objcopy").args(["-O", "binary", "-j", ".text", "program.o", "program"]);
        build.step("chmod").args(["+x", "program"]);
    } else {
        let source = build.input("workloads/i386.s")?;
        build.step("as").args(["--32", "-o", "program.o"]).arg(source);
        build.step("ld").args(["-m", "elf_i386", "-o", "program", "program.o"]);
    }
    Ok(Program::new(build.finish()?.join("program")))
}

pub(crate) fn prepare() -> Result<()> {
    let all = [
        busy,
        job,
        coroutines,
        coroutines_with_own_runtime,
        || cancelled(false),
        || cancelled(true),
        handlers,
        throws,
        cgo_caller,
        of_32_bits,
        thread_execs,
        refusing,
    ];
    all.into_iter().try_for_each(|build| build().map(drop))
}

fn program(source: &str, extra: impl FnOnce(&mut Command) -> &mut Command) -> Result<Program> {
    let (name, extension) = source.split_once('.').unwrap_or((source, ""));
    let (standins, mut build) = (standins(Cuda::V13)?, Build::new(name));
    build.input("workloads/workload.h")?;
    let source = build.input(format!("workloads/{source}"))?;
    let compiler = build.compile(if extension == "cc" { "g++" } else { "gcc" }, &toolkit(Cuda::V13)?.include);
    extra(compiler.args(["-g", "-o", name]).args([source, standins.runtime, standins.driver]));
    Ok(Program::new(build.finish()?.join(name)).library_dir(&standins.dir))
}
