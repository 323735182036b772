//! Compares reports with the known totals of the workloads.

use anyhow::{Context, Result};
use gputrace_testkit::workloads;

use super::Checks;
use crate::report::Report;

const VECTOR_BYTES: u64 = 200_000;

pub fn vector(checks: &mut Checks, report: &Report, leak: bool) -> Result<()> {
    complete(checks, report);
    blocks(checks, report, 6, 6 - u64::from(leak));
    checks.equal("peak bytes", 3 * VECTOR_BYTES, report.memory.device.peak_bytes);
    copies(checks, report, 4 * VECTOR_BYTES, 2 * VECTOR_BYTES);
    for kernel in ["VecAdd(", "VecSub("] {
        let what = format!("launches of {kernel}...), 196 blocks of 256");
        checks.equal(&what, 2, launches(report, kernel, [196, 1, 1], [256, 1, 1]));
    }
    checks.equal("bytes leaked", u64::from(leak) * VECTOR_BYTES, report.leaks.iter().map(|leak| leak.bytes).sum());
    if leak {
        let mut frames = report.leaks.iter().flat_map(|leak| leak.frames());
        let frame = frames.find(|frame| frame.file.as_deref().is_some_and(|file| file.ends_with("vector.cu")));
        let line = frame.and_then(|frame| frame.line).context("no leak has a line of vector.cu")?;
        checks.equal("line of the leak", workloads::source_line("vector.cu", "cudaMalloc(&device_c")?, line);
    }
    Ok(())
}

fn complete(checks: &mut Checks, report: &Report) {
    let quality = &report.quality;
    let passed = quality.complete && quality.lost_events == 0;
    let found =
        if passed { "none".into() } else { format!("{} lost. {}", quality.lost_events, quality.notes.join(" ")) };
    checks.holds("calls missed", "none", found, passed);
}

fn blocks(checks: &mut Checks, report: &Report, allocations: u64, frees: u64) {
    let device = &report.memory.device;
    checks.equal(
        "allocations, frees",
        format!("{allocations}, {frees}"),
        format!("{}, {}", device.allocs, device.frees),
    );
}

fn copies(checks: &mut Checks, report: &Report, bytes_in: u64, bytes_out: u64) {
    let found = format!("{}, {}", report.bytes_copied("HtoD"), report.bytes_copied("DtoH"));
    checks.equal("bytes in, out", format!("{bytes_in}, {bytes_out}"), found);
}

fn launches(report: &Report, name: &str, grid: [u32; 3], block: [u32; 3]) -> u64 {
    let named = report.kernels.iter().filter(|row| row.name.as_deref().is_some_and(|found| found.starts_with(name)));
    named.filter(|row| (row.grid, row.block) == (Some(grid), Some(block))).map(|row| row.count).sum()
}
