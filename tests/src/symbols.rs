//! Workloads whose names are not in their own file: generated code, and debug data that is kept elsewhere.

use anyhow::Result;

use crate::workloads::{c_program, source};
use crate::{Cuda, Linkage, Program, python, standins};

/// Functions that the real numba compiles, which call `cudaMalloc`.
pub fn numba() -> Result<Program> {
    let standins = standins(Cuda::V13)?;
    Ok(python::numba()?.arg("-B").arg(source("numba_calls.py")).arg(&standins.runtime).library_dir(&standins.dir))
}

/// Machine code that the program writes itself, and names in a perf map.
pub fn perf_map() -> Result<Program> {
    c_program("perf_map", Linkage::Shared(Cuda::V13), |gcc| gcc)
}

pub(crate) fn prepare() -> Result<()> {
    numba().and(perf_map()).map(drop)
}
