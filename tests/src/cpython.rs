//! Pinned builds of CPython, and the workloads that need no more than a bare interpreter.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::arch::pins;
use crate::build::Build;
use crate::recipe::{Source, download};
use crate::workloads::source;
use crate::{Arch, Cuda, Program, standins};

const PINS: &str = pins!("cpython");

/// An interpreter, with its library and headers.
#[derive(Clone, Debug)]
pub struct CPython {
    /// The `python` command.
    pub program: Program,
    /// The folder of `Python.h`.
    pub include: PathBuf,
}

impl CPython {
    /// The newest minor version that is pinned for this processor.
    pub const NEWEST: u16 = if cfg!(target_arch = "aarch64") { 14 } else { 15 };

    /// Python 3.`minor`, from 8 to [`Self::NEWEST`]: one position-independent executable, with its symbols.
    pub fn get(minor: u16) -> Result<Self> {
        Self::unpack(&format!("3.{minor}"), |pin| pin.contains(&format!("/python-3.{minor}.")) && !is_threaded(pin))
    }

    /// Python 3.14 without the GIL.
    pub fn free_threaded() -> Result<Self> {
        Self::without_gil(14)
    }

    /// Python 3.13 or 3.14 without the GIL.
    pub fn without_gil(minor: u16) -> Result<Self> {
        Self::unpack(&format!("3.{minor}t"), |pin| pin.contains(&format!("/python-3.{minor}.")) && is_threaded(pin))
    }

    /// Python 3.14 as `libpython3.14.so`, under a small program.
    pub fn shared() -> Result<Self> {
        // The release that is pinned for arm64 has the library in the interpreter's own package.
        let library = match Arch::THIS {
            Arch::X86_64 => package("libpython", |pin| pin.contains("/libpython-"))?,
            Arch::Aarch64 => package("cpython-3.14", |pin| pin.contains("/python-3.14.") && !is_threaded(pin))?,
        };
        let library = library.join("lib");
        let mut build = Build::new("python_embedded");
        let main = build.input("workloads/python_embedded.c")?;
        build.step("gcc").args(["-O2", "-o", "python"]).arg(main).arg(library.join("libpython3.14.so"));
        let mut python = Self::get(14)?;
        python.program = Program { path: build.finish()?.join("python"), ..python.program.library_dir(&library) };
        Ok(python)
    }

    /// The same, with only its dynamic symbols.
    pub fn stripped(mut self) -> Result<Self> {
        let mut build = Build::new("python_stripped");
        build.step("strip").args(["-o", "python"]).arg(&self.program.path);
        self.program.path = build.finish()?.join("python");
        Ok(self)
    }

    /// Leaks device memory from many kinds of Python frame.
    pub fn frames(&self) -> Result<Program> {
        on_standin_driver(self.program.clone().arg(source("python_frames.py")))
    }

    /// Leaves a thread inside `cuCtxSynchronize`.
    pub fn hang(&self) -> Result<Program> {
        on_standin_driver(self.program.clone().arg(source("python_hang.py")))
    }

    /// Feeds the GPU, and stalls in the ways that its further arguments name.
    pub fn stalls(&self) -> Result<Program> {
        on_standin_driver(self.program.clone().arg(source("python_stalls.py")))
    }

    /// Times allocations under Python frames, in the driver library named by its arguments.
    pub fn bench(&self) -> Program {
        self.program.clone().arg(source("bench_python.py"))
    }

    /// Prints the struct offsets that its headers give.
    pub fn layout(&self) -> Result<Program> {
        self.layout_with("python_layout", &[])
    }

    /// As [`Self::layout`], for a build of the same version without the GIL.
    pub fn free_threaded_layout(&self) -> Result<Program> {
        self.layout_with("python_layout", &["-DPy_GIL_DISABLED=1"])
    }

    /// Prints the offsets in objects that the census reads.
    pub fn object_layout(&self) -> Result<Program> {
        self.layout_with("python_object_layout", &[])
    }

    fn layout_with(&self, name: &str, flags: &[&str]) -> Result<Program> {
        let mut build = Build::new(name);
        let main = build.input(format!("workloads/{name}.c"))?;
        let gcc = build.step("gcc").args(["-o", "layout"]).args(flags).arg(main);
        gcc.arg("-isystem").arg(self.include.join("internal/mimalloc"));
        gcc.arg("-isystem").arg(&self.include).arg("-isystem").arg(self.include.join("internal"));
        Ok(Program::new(build.finish()?.join("layout")))
    }

    fn unpack(version: &str, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let home = package(&format!("cpython-{version}"), wanted)?;
        let ffi = package("libffi", |pin| pin.contains("/libffi-"))?;
        let program = Program::new(home.join(format!("bin/python{version}"))).args(["-B", "-S"]);
        Ok(Self {
            program: program.env("PYTHONHOME", &home).library_dir(&ffi.join("lib")),
            include: home.join(format!("include/python{version}")),
        })
    }
}

fn is_threaded(pin: &str) -> bool {
    pin.ends_with("t.conda")
}

fn package(name: &str, wanted: impl Fn(&str) -> bool) -> Result<PathBuf> {
    let pin =
        PINS.lines().find(|pin| wanted(pin)).with_context(|| format!("{name} is not pinned for {}", Arch::THIS))?;
    download(name, Source::Conda, pin)
}

fn on_standin_driver(program: Program) -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    Ok(program.arg(&standins.driver).library_dir(&standins.dir))
}
