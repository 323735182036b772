//! The machine's Python, with pinned packages beside it.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::pins;
use crate::recipe::{Source, download};
use crate::{Program, tool};

/// The minor versions of CPython 3 whose wheels are in the pins.
const PINNED_FOR: RangeInclusive<u32> = 11..=14;

/// A Python that can import `cuda.bindings`, `hdrh` and `setproctitle`.
pub fn python() -> Result<Program> {
    with_packages("python", pins!("python"))
}

/// A Python that can run the scripts in `tests/consumers/`.
pub fn consumers() -> Result<Program> {
    with_packages("consumers", pins!("consumers"))
}

/// A Python that can import `memray`, a peer in the benchmark.
pub fn memray() -> Result<Program> {
    with_packages("memray", include_str!("../pins/memray.txt"))
}

/// The profiler py-spy.
pub fn py_spy() -> Result<Program> {
    let packages = Interpreter::find()?.packages("py-spy", pins!("py-spy"))?;
    Ok(Program::new(packages.join("bin/py-spy")))
}

/// A Python that can run `-m mypy`.
pub fn mypy() -> Result<Program> {
    with_packages("mypy", include_str!("../pins/mypy.txt"))
}

/// A Python that can run `-m kubernetes_validate`, which has Kubernetes' schemas.
pub fn kubernetes_validate() -> Result<Program> {
    with_packages("kubernetes-validate", include_str!("../pins/kubernetes-validate.txt"))
}

/// A Python that can import `numba`.
pub(crate) fn numba() -> Result<Program> {
    with_packages("numba", pins!("numba"))
}

fn with_packages(name: &str, requirements: &str) -> Result<Program> {
    let python = Interpreter::find()?;
    Ok(python.program(python.packages(name, requirements)?))
}

/// The CPython that `python3` runs.
pub(crate) struct Interpreter {
    /// The 11 of 3.11.
    pub(crate) minor: u32,
    path: PathBuf,
}

impl Interpreter {
    /// Fails unless the pins have wheels for it.
    pub(crate) fn find() -> Result<Self> {
        // `python3` may be a version manager's script, and a tracer should be given the interpreter itself.
        let query = "import sys; print(sys.implementation.cache_tag, sys.executable)";
        let answer = tool::run(Command::new("python3").args(["-c", query]))?;
        let (tag, path) = answer.trim_end().split_once(' ').context("python3 did not name its executable")?;
        let minor = tag.strip_prefix("cpython-3").and_then(|minor| minor.parse().ok());
        let minor = minor.filter(|minor| PINNED_FOR.contains(minor));
        let minor = minor.with_context(|| format!("python3 is {tag}: put CPython 3.11 to 3.14 first on PATH"))?;
        Ok(Self { minor, path: path.into() })
    }

    /// The folder in which `requirements` are installed.
    pub(crate) fn packages(&self, name: &str, requirements: &str) -> Result<PathBuf> {
        download(&format!("{name}-cpython-3{}", self.minor), Source::WheelsFor(self.minor), requirements)
    }

    /// The interpreter, importing from the folders in `search_path`.
    pub(crate) fn program(&self, search_path: impl AsRef<OsStr>) -> Program {
        Program::new(&self.path).env("PYTHONPATH", search_path).env("PYTHONNOUSERSITE", "1")
    }
}
