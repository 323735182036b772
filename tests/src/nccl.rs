//! The stand-in for NCCL, and the rank that runs on it.

use anyhow::Result;

use crate::build::Build;
use crate::{Cuda, Program, toolkit};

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
        let (mut build, include) = (Build::new("nccl_rank"), toolkit(Cuda::V13)?.include);
        let (library, program) = (build.input("standins/nccl/nccl.cc")?, build.input("workloads/nccl_rank.c")?);
        let options = match self {
            Self::Whole => ["-DVERSION=22705", "-g"],
            Self::WithoutDwarf => ["-DVERSION=22705", "-g0"],
            Self::Stripped => ["-DVERSION=22705", "-s"],
            Self::Old => ["-DVERSION=22501", "-g"],
        };
        let shared = ["-shared", "-fPIC", "-fvisibility=hidden", "-o", "libnccl.so.2"];
        build.compile("g++", &include).args(options).args(shared).arg(library);
        build.compile("gcc", &include).args(["-g", "-o", "nccl_rank"]).arg(program).args(["-L.", "-l:libnccl.so.2"]);
        let dir = build.finish()?;
        Ok(Program::new(dir.join("nccl_rank")).library_dir(&dir))
    }
}

pub(crate) fn prepare() -> Result<()> {
    [Nccl::Whole, Nccl::WithoutDwarf, Nccl::Stripped, Nccl::Old].into_iter().try_for_each(|it| it.rank().map(drop))
}
