//! Processes that overwrite their environment with a title.

use std::fs;

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, python, standins, workloads};
use serde_json::Value;

use crate::harness::{self, Tracer, rows};

fn worker(rank: u32) -> Result<Program> {
    let program = python()?.arg(workloads::source("python_titled.py")).library_dir(&standins(Cuda::V13)?.dir);
    Ok(program.env("RANK", rank.to_string()).env("WORLD_SIZE", "3"))
}

#[test]
fn ranks_and_the_loaders_path_outlive_setproctitle() -> Result<()> {
    let mut workers = (0..3).map(|rank| worker(rank)?.spawn()).collect::<Result<Vec<_>>>()?;
    let pids: Vec<_> = workers.iter().map(|worker| worker.pid()).collect();
    assert!(!String::from_utf8(fs::read(format!("/proc/{}/environ", pids[0]))?)?.contains("RANK"));
    let tracer = Tracer::attach(&pids, &[])?;
    workers.iter_mut().try_for_each(harness::work)?;
    let report = tracer.stop()?.report;
    for (rank, pid) in pids.iter().enumerate() {
        assert!(rows(&report["processes"]).iter().any(|row| row["pid"] == *pid && row["rank"] == rank), "{rank}");
    }
    // The driver was probed ahead, which takes LD_LIBRARY_PATH.
    report.assert_complete();
    assert_eq!(report.call("cuMemAlloc")["count"], 3 * harness::number(&workers[0].totals::<Value>()?["allocations"]));
    assert!(!report.notes("overwritten its environment"));
    Ok(())
}

#[test]
fn without_a_copy_they_are_said_to_be_unknown() -> Result<()> {
    let report = harness::attach(&worker(1)?.arg("--clear"), &[])?.report;
    assert!(
        report["processes"][0]["rank"].is_null() && report.notes("overwritten its environment"),
        "{}",
        report["quality"]
    );
    Ok(())
}
