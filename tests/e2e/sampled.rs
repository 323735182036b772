//! `--sampled`, on a job that counts its own calls.

use anyhow::Result;
use gputrace_testkit::hazards;
use gputrace_testkit::remains::breakpoints;
use serde_json::Value;

use crate::harness::{self, Trace, Tracer, number, rows};

#[test]
fn frequent_calls_are_estimated_and_marked_and_allocations_stay_exact() -> Result<()> {
    let mut workload = hazards::job()?.args(["--ms", "8000", "--then", "run-out"]).spawn()?;
    let exact = Tracer::attach(&[workload.pid()], &[])?;
    let every = breakpoints(workload.pid(), "libcuda")?;
    exact.stop()?;

    let tracer = Tracer::attach(&[workload.pid()], &["--sampled"])?;
    workload.go()?;
    let count = || breakpoints(workload.pid(), "libcuda");
    let between = harness::wait_for("a rest", || Ok(Some(count()?).filter(|count| *count < every)))?;
    harness::wait_until("a window", || Ok(count()? == every))?;
    assert!(between > 0);
    workload.wait_done()?;
    let (totals, Trace { report, capture, dir: _dir, output, .. }) = (workload.totals::<Value>()?, tracer.stop()?);

    for (function, truth) in [("cudaMemsetAsync", "fills"), ("cudaMemcpyAsync", "copies")] {
        let (row, truth) = (report.call(function), number(&totals[truth]) as f64);
        let (count, error) = (number(&row["count"]) as f64, row["error_percent"].as_f64().unwrap_or(0.0));
        // The stated error holds 95 times in 100, and twice that as good as always.
        assert!(error > 0.0 && (count - truth).abs() <= count * error / 50.0, "{truth}: {row}");
        assert!((0.5..2.0).contains(&(count / truth)), "{truth}: {row}");
    }
    assert_eq!(report.call("cudaMalloc")["error_percent"], Value::Null);
    assert_eq!(report.leak_through("keep_block")["blocks"], totals["blocks"]);
    assert_eq!(rows(&report["out_of_memory"]).len(), 1);
    assert!(report["quality"]["complete"] == false && report["run"]["sampled"] == true);
    assert!(
        report["sampling"]["traced_percent"].as_f64().is_some_and(|percent| percent < 50.0),
        "{}",
        report["sampling"]
    );
    assert!(output.stdout.contains("Quality: sampled") && output.stdout.contains('±'), "{}", output.stdout);

    for (command, format) in [("report", "csv"), ("report", "html"), ("export", "perfetto"), ("export", "callgrind")] {
        let mut gputrace = harness::gputrace();
        let printed =
            harness::output(gputrace.arg(command).arg(&capture).args(["--format", format, "-o", "-"]))?.success()?;
        assert!(printed.stdout.contains("Sampled: "), "{format}");
    }
    let gate = harness::output(harness::gputrace().arg("report").arg(&capture).arg("--fail-on-leak=1GiB"))?;
    assert!(gate.status.code() == Some(1) && gate.stderr.contains("the run was sampled"), "{gate:?}");
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn perf_links_cannot_be_sampled() -> Result<()> {
    let dir = harness::scratch()?;
    let output =
        harness::output(harness::gputrace().args(["run", "--sampled", "--links=perf", "true"]).current_dir(&dir))?;
    assert!(output.status.code() == Some(125) && output.stderr.contains("Leave out --sampled"), "{output:?}");
    Ok(())
}
