//! Launches that each follow an alias call, as NCCL's do.

use std::fs;

use anyhow::{Result, ensure};
use gputrace_testkit::{Cuda, Linkage, frameworks};

use super::results::Results;
use super::{Bench, watchers};

const FEW: u64 = 100_000;
const MANY: u64 = 1_000_000;

pub fn launches(bench: &Bench, results: &mut Results) -> Result<()> {
    let (few, many) = (trace(bench, FEW)?, trace(bench, MANY)?);
    let memory = many.memory_bytes / few.memory_bytes;
    let each = (many.capture_bytes - few.capture_bytes) / (MANY - FEW) as f64;
    results.target(
        "A million launches that each follow an alias call, after an attach",
        "one kernel row; at most 1.1 times the memory of 100,000, and under 1 byte of capture for each further one",
        format_args!("rows: {}; {memory:.2} times; {each:.2} bytes", many.rows),
        many.rows == 1 && memory <= 1.1 && each < 1.0,
    );
    Ok(())
}

struct Footprint {
    rows: usize,
    memory_bytes: f64,
    capture_bytes: f64,
}

/// Single calls are not kept, since they have a bound of their own that the shorter run might not reach.
fn trace(bench: &Bench, launches: u64) -> Result<Footprint> {
    let program = frameworks::aliased_launches(Linkage::Shared(Cuda::V13))?.args(["--launches", &launches.to_string()]);
    let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, &["--keep-calls", "0"]))?;
    let report = bench.rig.report()?;
    let kernels = report["kernels"].as_array().map_or(&[][..], Vec::as_slice);
    let counted: u64 = kernels.iter().filter_map(|kernel| kernel["count"].as_u64()).sum();
    ensure!(counted == launches, "gputrace counted {counted} of {launches} launches: {}", report["quality"]);
    let capture_bytes = fs::metadata(bench.rig.capture())?.len() as f64;
    Ok(Footprint { rows: kernels.len(), memory_bytes: run.memory_bytes as f64, capture_bytes })
}
