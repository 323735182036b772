//! How long `--scan` holds the target.

use std::process::Command;

use anyhow::{Result, ensure};
use gputrace_testkit::{tool, workloads};

use super::Bench;
use super::results::{Results, number};

pub fn pause(bench: &Bench, results: &mut Results) -> Result<()> {
    let (million, ten_million) = (seconds(bench, 1_000_000)?, seconds(bench, 10_000_000)?);
    results.target(
        "`--scan` of 1 GiB in one million blocks",
        "pause under 2 s",
        format_args!("{million:.2} s"),
        million < 2.0,
    );
    let ratio = ten_million / million;
    let measured = format_args!("{ten_million:.2} s, {ratio:.1} times");
    results.target("The same in ten million blocks", "at most 12 times as long", measured, ratio <= 12.0);
    Ok(())
}

fn seconds(bench: &Bench, blocks: u32) -> Result<f64> {
    let mut run = Command::new(&bench.rig.gputrace);
    run.args(["run", "--host", "--scan", "--scan-timeout", "120", "--force", "-o"]).arg(bench.rig.capture());
    tool::run(run.arg(workloads::linked_blocks()?.path).args(["--blocks", &blocks.to_string()]))?;
    let report = bench.rig.report()?;
    let reachable = report["leaks"].as_array().into_iter().flatten().filter(|leak| leak["class"] == "reachable");
    let found: u64 = reachable.filter_map(|leak| leak["blocks"].as_u64()).sum();
    ensure!(found >= blocks.into(), "the scan found {found} of {blocks} blocks reachable: {}", report["scans"]);
    Ok(number(&report["scans"][0]["pause_ns"])? / 1e9)
}
