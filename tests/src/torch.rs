//! Real releases of PyTorch on the stand-ins, and the workloads that run on them.
//!
//! The free functions use [`Release::current`]. The first use of a release downloads 3 GB.

use std::env;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::build::Build;
use crate::python::Interpreter;
use crate::workloads::source;
use crate::{Cuda, Program, Standins, standins, store};

/// A release of PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// 2.4.1, on CUDA 12.1. It has no wheel for a CPython after 3.12.
    V2_4,
    /// 2.9.1, on CUDA 12.8.
    V2_9,
    /// 2.16.0, on CUDA 13.2.
    V2_16,
}

impl Release {
    /// Every release, oldest first.
    pub const ALL: [Self; 3] = [Self::V2_4, Self::V2_9, Self::V2_16];
    /// The release that is used unless another is named.
    pub const NEWEST: Self = Self::V2_16;

    /// The release that `GPUTRACE_TORCH` names, as `2.9` or `2.9.1`, or else the newest.
    pub fn current() -> Result<Self> {
        let name = env::var_os("GPUTRACE_TORCH").unwrap_or_default();
        if name.is_empty() {
            return Ok(Self::NEWEST);
        }
        let prefix = format!("{}.", name.display());
        let mut named = Self::ALL.into_iter().filter(|release| format!("{release}.").starts_with(&prefix));
        let known = Self::ALL.map(Self::version).join(", ");
        named.next_back().with_context(|| format!("GPUTRACE_TORCH is {}: set it to one of {known}", name.display()))
    }

    /// Its number, such as `2.9.1`.
    pub fn version(self) -> &'static str {
        match self {
            Self::V2_4 => "2.4.1",
            Self::V2_9 => "2.9.1",
            Self::V2_16 => "2.16.0",
        }
    }

    /// The runtime that it links.
    pub fn cuda(self) -> Cuda {
        match self {
            Self::V2_4 | Self::V2_9 => Cuda::V12,
            Self::V2_16 => Cuda::V13,
        }
    }

    /// The stand-ins that it runs on.
    pub fn standins(self) -> Result<Standins> {
        standins::padded(self.cuda())
    }

    /// The folder in which it is installed. Its libraries are in `torch/lib` there.
    pub fn packages(self) -> Result<PathBuf> {
        let (name, pins, newest_python) = match self {
            Self::V2_4 => ("pytorch-2.4", include_str!("../pins/pytorch-2.4.txt"), 12),
            Self::V2_9 => ("pytorch-2.9", include_str!("../pins/pytorch-2.9.txt"), 14),
            Self::V2_16 => ("pytorch", include_str!("../pins/pytorch.txt"), 14),
        };
        let python = Interpreter::find()?;
        ensure!(
            python.minor <= newest_python,
            "PyTorch {self} has no wheel for CPython 3.{}: put CPython 3.11 to 3.{newest_python} first on PATH",
            python.minor
        );
        python.packages(name, pins)
    }

    /// A Python with no arguments, which can import this release and run it on the stand-ins.
    pub fn python(self) -> Result<Program> {
        let (packages, standins) = (self.packages()?, self.standins()?);
        let real_cublas = packages.join(if self.cuda() == Cuda::V13 { "nvidia/cu13" } else { "nvidia/cublas" });
        let cublas = standins::cublas(&real_cublas, self.cuda())?;
        Ok(Interpreter::find()?
            .program(packages)
            .library_dir(&standins.dir)
            // PyTorch finds NVIDIA's libraries through its RPATH, which comes before LD_LIBRARY_PATH.
            .env("LD_PRELOAD", env::join_paths([standins.runtime, cublas])?)
            // Without a bytecode cache, each start compiles for 15 s.
            .env("PYTHONPYCACHEPREFIX", store::cache_dir()?.join("bytecode"))
            .env("PYTHONDONTWRITEBYTECODE", ""))
    }

    /// Runs a file in `tests/workloads/`, or one at an absolute path.
    pub fn script(self, file: &str) -> Result<Program> {
        Ok(self.python()?.arg(source(file)))
    }

    /// Trains transformers' GPT-2.
    pub fn gpt2(self) -> Result<Program> {
        with_transformers(self.script("torch_gpt2.py")?)
    }

    /// Makes a program of this release import a copy of it whose `libc10.so` and `libc10_cuda.so` are stripped.
    pub fn stripped(self, program: Program) -> Result<Program> {
        let packages = self.packages()?;
        let mut build = Build::new(format!("pytorch-{self}-stripped"));
        build.step("cp").args(["--recursive", "--symbolic-link"]).arg(packages.join(".")).arg(".");
        for library in ["torch/lib/libc10.so", "torch/lib/libc10_cuda.so"] {
            build.step("rm").arg(library);
            build.step("strip").args(["-o", library]).arg(packages.join(library));
        }
        importing_first(program, &build.finish()?)
    }
}

impl Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.version())
    }
}

/// Runs a file in `tests/workloads/`, or one at an absolute path.
pub fn script(file: &str) -> Result<Program> {
    Release::current()?.script(file)
}

/// Trains transformers' GPT-2.
pub fn gpt2() -> Result<Program> {
    Release::current()?.gpt2()
}

/// Generates text with transformers' GPT-2.
pub fn generate() -> Result<Program> {
    with_transformers(script("torch_generate.py")?)
}

/// Holds tensors and numpy arrays in many ways.
pub fn holders() -> Result<Program> {
    with_transformers(script("torch_holders.py")?)
}

/// Keeps tensors on each visible device, with whichever allocator the environment chooses.
pub fn allocators() -> Result<Program> {
    script("torch_allocators.py")
}

/// The kinds of leak that [`leak`] knows.
pub const LEAKS: [&str; 11] = [
    "outputs",
    "loss",
    "hook",
    "gradients",
    "cache",
    "concatenation",
    "exceptions",
    "cycles",
    "view",
    "thread",
    "scratch",
];

/// Leaks in one of the ways in [`LEAKS`]. With the argument `--healthy`, it is the twin that does not.
pub fn leak(kind: &str) -> Result<Program> {
    Ok(script("torch_leaks.py")?.arg(kind))
}

/// Fills a device of 1 GiB. The kind is `leak`, `peak`, `fragmentation`, `repeats` or `recovers`.
pub fn out_of_memory(kind: &str) -> Result<Program> {
    Ok(script("torch_out_of_memory.py")?.arg(kind).env("STANDIN_CAPACITY", (1u64 << 30).to_string()))
}

/// Trains without a leak, on batches of varying length from a data loader with workers.
pub fn healthy() -> Result<Program> {
    script("torch_healthy.py")
}

/// Makes one of these programs import a PyTorch whose `libc10.so` and `libc10_cuda.so` are stripped.
pub fn stripped(program: Program) -> Result<Program> {
    Release::current()?.stripped(program)
}

/// Grows the caching allocator by keeping tensors.
pub fn growth() -> Result<Program> {
    script("torch_growth.py")
}

/// Keeps tensors in a pool that another line grows.
pub fn pool() -> Result<Program> {
    script("torch_pool.py")
}

/// Launches one small kernel over and over.
pub fn launches() -> Result<Program> {
    // The benchmark swaps the runtime for a copy, and recognizes its path only as the whole of a variable.
    Ok(script("torch_launches.py")?.env("LD_PRELOAD", Release::current()?.standins()?.runtime))
}

/// Feeds the GPU from a `DataLoader` whose workers restart each epoch.
pub fn loader() -> Result<Program> {
    script("torch_loader.py")
}

/// The real torchrun, with two ranks that each keep some tensors.
pub fn torchrun() -> Result<Program> {
    let launcher =
        ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29641"];
    Ok(Release::current()?.python()?.args(launcher).arg(source("torch_ranks.py")))
}

/// The real torchrun, with three ranks on gloo, of which one goes its own way. See `torch_hangs.py` for the cases.
pub fn hanging(case: &str) -> Result<Program> {
    Ok(three_ranks("torch_hangs.py")?.arg(case))
}

/// The real torchrun, with three ranks of a file in `tests/workloads/`.
pub fn three_ranks(file: &str) -> Result<Program> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let launcher = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"];
    let python = Release::current()?.python()?.env("GLOO_SOCKET_IFNAME", "lo");
    Ok(python.args(launcher).arg(format!("--master-port={port}")).arg(source(file)))
}

fn with_transformers(program: Program) -> Result<Program> {
    let packages = Interpreter::find()?.packages("transformers", include_str!("../pins/transformers.txt"))?;
    importing_first(program, &packages)
}

/// Puts a folder at the front of `PYTHONPATH`.
fn importing_first(program: Program, dir: &Path) -> Result<Program> {
    let rest = program.env.get("PYTHONPATH").into_iter().flat_map(env::split_paths);
    let search = env::join_paths([dir.to_owned()].into_iter().chain(rest))?;
    Ok(program.env("PYTHONPATH", search))
}
