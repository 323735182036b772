//! The workloads of correlation, the process's counters and findings.

use anyhow::Result;

use crate::workloads::{c_program, program_without_runtime};
use crate::{Cuda, Linkage, Program, standins};

/// Holds known amounts on several stand-in devices.
pub fn device_memory() -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program("device_memory", Linkage::Shared(Cuda::V13), |gcc| gcc.arg(driver))
}

/// Threads that fault, compute and sleep, with what `getrusage` made of it.
pub fn busy_process() -> Result<Program> {
    program_without_runtime("busy_process", |gcc| gcc)
}

/// Touches new pages, and has a forked worker write to shared ones.
pub fn page_faults() -> Result<Program> {
    c_program("page_faults", Linkage::Shared(Cuda::V13), |gcc| gcc)
}

/// Habits that raise findings, and near misses. It links the stand-in driver, and runs on whichever the loader finds.
pub fn habits(linkage: Linkage) -> Result<Program> {
    let driver = standins(Cuda::V13)?.driver;
    c_program("habits", linkage, |gcc| gcc.arg(driver))
}

pub(crate) fn prepare() -> Result<()> {
    device_memory()?;
    busy_process()?;
    page_faults()?;
    habits(Linkage::Shared(Cuda::V13)).map(drop)
}
