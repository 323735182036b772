//! `--profile`, against py-spy and the workload's own clock, and in each export.

use std::fs;

use anyhow::Result;
use gputrace_testkit::{CPython, py_spy};
use rustix::process::Signal;

use crate::harness::{self, Running, Tracer, assert_near, rows, sum};

/// Adds up the lines of folded stacks that have `frame`.
fn folded(stacks: &str, frame: &str) -> u64 {
    let lines = stacks.lines().filter(|line| line.contains(frame));
    lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<u64>().ok()).sum()
}

#[test]
fn the_time_of_each_line_is_that_of_py_spy_and_of_the_workload() -> Result<()> {
    let mut workload = CPython::get(12)?.stalls()?.args(["cpu", "sleep", "sleep"]).env("PERIOD", "0.4").spawn()?;
    let (tracer, dir) = (Tracer::attach(&[workload.pid()], &["--profile"])?, harness::scratch()?);
    let (pid, file) = (workload.pid().to_string(), dir.path().join("py-spy"));
    let peer = py_spy()?.args(["record", "--idle", "--nonblocking", "--format=raw", "--pid", &pid, "-o"]).arg(&file);
    let mut peer = Running::spawn(&mut peer.command())?;
    peer.wait_stdout("py-spy> Sampling process")?;
    harness::work(&mut workload)?;
    harness::send(peer.pid(), Signal::INT)?;
    peer.wait()?;
    let (trace, totals, theirs) = (tracer.stop()?, workload.totals::<serde_json::Value>()?, fs::read_to_string(file)?);

    let at = |case: &str| {
        let line = totals["lines"][case].clone();
        rows(&trace.report["profile"]).iter().filter(move |row| row["place"]["line"] == line)
    };
    let [computed, slept] = ["cpu", "sleep"].map(|case| sum(at(case), "total_ns"));
    assert_near("sleep", slept, &totals["ns"]["sleep"]);
    // A sample can meet the thread just as it wakes.
    assert!(sum(at("sleep").filter(|row| row["on_cpu"] == true), "total_ns") < slept / 20);
    // No line stands for the time in which other tests had the processor.
    let preempted = sum(rows(&trace.report["profile"]).iter().filter(|row| row["cause"] == "preempted"), "total_ns");
    let elsewhere = preempted - sum(at("cpu").filter(|row| row["cause"] == "preempted"), "total_ns");
    assert_near("cpu", computed + elsewhere, &totals["ns"]["cpu"]);
    let [of_cpu, of_sleep] = ["cpu", "sleep"].map(|it| folded(&theirs, &format!("stalls.py:{})", totals["lines"][it])));
    assert_near(
        "the permille asleep",
        1000 * slept / (computed + slept),
        &(1000 * of_sleep / (of_cpu + of_sleep)).into(),
    );

    let export = |format: &str, measure: &str| {
        let file = dir.path().join(format!("{format}-{measure}"));
        let mut command = harness::gputrace();
        command.arg("export").arg(&trace.capture).args(["--format", format, "--measure", measure, "-o"]).arg(&file);
        harness::output(&mut command)?.success()?;
        anyhow::Ok(fs::read_to_string(file)?)
    };
    let on_cpu = sum(rows(&trace.report["profile"]).iter().filter(|row| row["on_cpu"] == true), "total_ns");
    let asleep = sum(rows(&trace.report["profile"]).iter().filter(|row| row["cause"] == "sleep"), "total_ns");
    assert_eq!(folded(&export("folded", "cpu")?, ""), on_cpu);
    assert_eq!(folded(&export("folded", "off-cpu")?, "[sleep]"), asleep);
    assert_near("in gaps", folded(&export("folded", "gaps")?, "[sleep]"), &totals["ns"]["sleep"]);
    assert!(export("flamegraph", "cpu")?.contains("[on CPU]"));
    Ok(())
}
