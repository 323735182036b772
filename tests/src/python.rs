//! The machine's Python, with pinned packages beside it.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Program, store, tool, wheels};

const PINNED_FOR: [&str; 4] = ["cpython-311", "cpython-312", "cpython-313", "cpython-314"];

/// A Python that can import `cuda.bindings` and `hdrh`.
pub fn python() -> Result<Program> {
    with_packages("python", include_str!("../pins/python.txt"))
}

/// A Python that can import `torch`. The first call downloads 3 GB.
pub fn pytorch() -> Result<Program> {
    with_packages("pytorch", include_str!("../pins/pytorch.txt"))
}

/// A Python that can run the scripts in `tests/consumers/`.
pub fn consumers() -> Result<Program> {
    with_packages("consumers", include_str!("../pins/consumers.txt"))
}

/// A Python that can import `memray`, a peer in the benchmark.
pub fn memray() -> Result<Program> {
    with_packages("memray", include_str!("../pins/memray.txt"))
}

/// A Python that can run `-m mypy`.
pub fn mypy() -> Result<Program> {
    with_packages("mypy", include_str!("../pins/mypy.txt"))
}

fn with_packages(name: &str, requirements: &str) -> Result<Program> {
    // `python3` may be a version manager's script, and a tracer should be given the interpreter itself.
    let query = "import sys; print(sys.implementation.cache_tag, sys.executable)";
    let answer = tool::run(Command::new("python3").args(["-c", query]))?;
    let (tag, interpreter) = answer.trim_end().split_once(' ').context("python3 did not name its executable")?;
    ensure!(PINNED_FOR.contains(&tag), "python3 is {tag}: put CPython 3.11 to 3.14 first on PATH");
    let dir = store::entry(&store::cache_dir()?, &format!("{name}-{tag}"), requirements.as_bytes(), |dir| {
        eprintln!("downloading the packages for {name}");
        wheels::install(requirements, dir)
    })?;
    Ok(Program::new(interpreter).env("PYTHONPATH", dir).env("PYTHONNOUSERSITE", "1"))
}
