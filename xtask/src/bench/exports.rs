//! `report` and each export, on captures that keep every call.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use gputrace_testkit::{Cuda, standins, workloads};

use super::results::{Results, number};
use super::usage::peak_bytes;
use super::{Bench, watchers};

const CALLS: u64 = 10_000_000;
const REPORTS: &[&str] = &["text", "json", "csv", "html"];
const EXPORTS: &[&str] = &["hdr", "hgrm", "perfetto", "pprof", "folded", "flamegraph", "calls", "dot", "callgrind"];

struct Cost {
    seconds: f64,
    megabytes: f64,
    written_megabytes: f64,
}

pub fn kept_calls(bench: &Bench, results: &mut Results) -> Result<()> {
    let formats =
        || REPORTS.iter().map(|format| ("report", *format)).chain(EXPORTS.iter().map(|format| ("export", *format)));
    let costs = |calls| {
        record(bench, calls)?;
        formats().map(|(verb, format)| cost(bench, verb, format)).collect::<Result<Vec<_>>>()
    };
    let (tenths, wholes) = (costs(CALLS / 10)?, costs(CALLS)?);
    results.figure(
        "A capture that keeps 10 million calls",
        format_args!("{:.0} MB", fs::metadata(bench.rig.capture())?.len() as f64 / 1e6),
    );
    for ((verb, format), (tenth, whole)) in formats().zip(tenths.iter().zip(&wholes)) {
        let (Cost { seconds, megabytes, written_megabytes }, limit) =
            (whole, if verb == "report" { 2.0 } else { 10.0 });
        let ratio = (seconds / tenth.seconds).max(megabytes / tenth.megabytes);
        results.target(
            &format!("`{verb} --format {format}` of it"),
            &format!("under {limit} s and 500 MB; at most 12 times the cost of 1 million"),
            format_args!("{seconds:.2} s, {megabytes:.0} MB, {ratio:.1} times"),
            *seconds < limit && *megabytes < 500.0 && ratio <= 12.0,
        );
        if format == "html" {
            results.target(
                "Its HTML",
                "under 10 MB",
                format_args!("{written_megabytes:.2} MB"),
                *written_megabytes < 10.0,
            );
        }
    }
    Ok(())
}

fn record(bench: &Bench, calls: u64) -> Result<()> {
    let program =
        workloads::bench_calls()?.arg("alloc").arg(standins(Cuda::V13)?.driver).args(["--calls", &calls.to_string()]);
    watchers::run(&program, |pid| bench.rig.gputrace(pid, &["--keep-calls", "all", "--buffer", "256MiB"]))?;
    let report = bench.rig.report()?;
    ensure!(
        number(&report["events"]["kept"])? >= calls as f64,
        "of {calls} calls: {}, {}",
        report["events"],
        report["quality"]
    );
    Ok(())
}

/// The fastest of the rounds.
fn cost(bench: &Bench, verb: &str, format: &str) -> Result<Cost> {
    let output = bench.rig.scratch.path().join("exported");
    let mut best = Cost { seconds: f64::INFINITY, megabytes: 0.0, written_megabytes: 0.0 };
    for _ in 0..bench.rounds.min(2) {
        let mut command = Command::new(&bench.rig.gputrace);
        command.args([verb, "--format", format, "-o"]).args([&output, &bench.rig.capture()]);
        let started = Instant::now();
        best.megabytes = best.megabytes.max(peak_bytes(&mut command)? as f64 / 1e6);
        best.seconds = best.seconds.min(started.elapsed().as_secs_f64());
        best.written_megabytes = fs::metadata(&output)?.len() as f64 / 1e6;
        fs::remove_file(&output)?;
    }
    Ok(best)
}
