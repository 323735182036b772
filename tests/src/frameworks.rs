//! Workloads that use CUDA the way NCCL, XLA and PyTorch do.

use anyhow::Result;

use crate::workloads::{c_program, nvcc_program};
use crate::{Cuda, Linkage, Program, standins};

const SHARED: Linkage = Linkage::Shared(Cuda::V13);

/// Asks for a kernel's function handle before every launch.
pub fn aliased_launches(linkage: Linkage) -> Result<Program> {
    nvcc_program("aliased_launches", linkage)
}

/// Builds a graph by hand, and patches its nodes before every launch.
pub fn patched_graphs() -> Result<Program> {
    with_driver("patched_graphs", SHARED)
}

/// Uses the runtime's context of the second device through the driver.
pub fn borrowed_context(linkage: Linkage) -> Result<Program> {
    Ok(with_driver("borrowed_context", linkage)?.env("STANDIN_DEVICES", "2"))
}

/// Copies each kernel's result to pageable memory.
pub fn read_results() -> Result<Program> {
    with_driver("read_results", SHARED)
}

fn with_driver(name: &str, linkage: Linkage) -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program(name, linkage, |gcc| gcc.arg(driver))
}

pub(crate) fn prepare() -> Result<()> {
    for linkage in [SHARED, Linkage::StaticStripped] {
        aliased_launches(linkage)?;
        borrowed_context(linkage)?;
    }
    patched_graphs()?;
    read_results().map(drop)
}
