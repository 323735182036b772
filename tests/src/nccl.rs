//! The stand-in for NCCL, and the ranks that run on it.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;

use crate::build::Build;
use crate::{Cuda, Program, standins, toolkit};

/// How the stand-in is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nccl {
    /// As 2.27.5, with DWARF and symbols, like NVIDIA's wheels.
    Whole,
    /// The same, with symbols only.
    WithoutDwarf,
    /// The same, with neither.
    Stripped,
    /// As 2.25.1, whose counters do not serve.
    Old,
}

impl Nccl {
    /// One rank of a job. See `nccl_rank.c` for its arguments.
    pub fn rank(self) -> Result<Program> {
        let (mut build, include) = (self.library("nccl_rank")?, toolkit(Cuda::V13)?.include);
        let program = build.input("workloads/nccl_rank.c")?;
        build.compile("gcc", &include).args(["-g", "-o", "nccl_rank"]).arg(program).args(["-L.", "-l:libnccl.so.2"]);
        let dir = build.finish()?;
        Ok(Program::new(dir.join("nccl_rank")).library_dir(&dir))
    }

    /// Three ranks that make NCCL's public calls. See `nccl_job.cc` for its arguments.
    pub fn job(self) -> Result<Program> {
        job(self.library("nccl_job")?, Path::new("."), &[])
    }

    fn library(self, name: &str) -> Result<Build> {
        let mut build = Build::new(name);
        build.input("standins/nccl/calls.h")?;
        let library = build.input("standins/nccl/nccl.cc")?;
        let options = match self {
            Self::Whole => ["-DVERSION=22705", "-g"],
            Self::WithoutDwarf => ["-DVERSION=22705", "-g0"],
            Self::Stripped => ["-DVERSION=22705", "-s"],
            Self::Old => ["-DVERSION=22501", "-g"],
        };
        let shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-o", "libnccl.so.2"];
        build.compile("g++", &toolkit(Cuda::V13)?.include).args(options).args(shared).arg(library);
        Ok(build)
    }
}

/// As [`Nccl::job`], with the real header and library that are installed in `package`.
pub fn real_job(package: &Path) -> Result<Program> {
    let (header, lib) = (package.join("include/nccl.h"), package.join("lib"));
    Ok(job(Build::new("nccl_real_job"), &lib, &["-include".as_ref(), header.as_os_str()])?.library_dir(&lib))
}

fn job(mut build: Build, lib: &Path, flags: &[&OsStr]) -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    build.input("workloads/workload.h")?;
    build.input("standins/nccl/calls.h")?;
    let source = build.input("workloads/nccl_job.cc")?;
    let gcc = build.compile("g++", &toolkit(Cuda::V13)?.include).args(["-g", "-o", "nccl_job"]).args(flags).arg(source);
    gcc.arg("-L").arg(lib).args(["-l:libnccl.so.2", "-Wl,--no-as-needed"]).arg(standins.runtime);
    let dir = build.finish()?;
    Ok(Program::new(dir.join("nccl_job")).library_dir(&dir).library_dir(&standins.dir))
}

pub(crate) fn prepare() -> Result<()> {
    Nccl::Whole.job()?;
    Nccl::Old.job()?;
    [Nccl::Whole, Nccl::WithoutDwarf, Nccl::Stripped, Nccl::Old].into_iter().try_for_each(|it| it.rank().map(drop))
}
