//! Exports, as other tools read them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Linkage, python, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, entries, number, rows, text};

fn save(trace: &Trace, command: &str, format: &str) -> Result<PathBuf> {
    let path = trace.capture.with_extension(format);
    harness::output(harness::gputrace().args([command, "--format", format, "-o"]).args([&path, &trace.capture]))?
        .success()?;
    Ok(path)
}

fn read_in_python(trace: &Trace) -> Result<Value> {
    let files = [save(trace, "export", "hdr")?, save(trace, "report", "csv")?];
    python()?.args(["-c", include_str!("read_exports.py")]).args(files).run()
}

#[test]
fn pythons_hdrhistogram_finds_the_reports_counts_and_percentiles() -> Result<()> {
    let mut workload = workloads::burst()?.args(["--pairs", "2000"]).env("STANDIN_FREE_US", "1000").spawn()?;
    let tracer = harness::Tracer::attach(&[workload.pid()], &[])?;
    harness::work(&mut workload)?;
    let trace = tracer.stop()?;
    let histograms = &read_in_python(&trace)?["hdr"];

    assert_eq!(entries(histograms).len(), 2);
    assert_eq!(histograms["cudaFree"]["count"], workload.totals::<Value>()?["frees"]);
    assert!(number(&histograms["cudaFree"]["min_ns"][1]) >= 1_000_000, "values are nanoseconds");
    for call in rows(&trace.report["calls"]) {
        let histogram = &histograms[text(&call["name"])];
        assert_eq!(histogram["count"], call["count"]);
        for field in ["min_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns"] {
            let bucket = number(&histogram[field][0])..=number(&histogram[field][1]);
            assert!(bucket.contains(&number(&call[field])), "{field}: {histogram} against {call}");
        }
    }
    Ok(())
}

#[test]
fn csv_has_the_calls_kernels_and_leaks() -> Result<()> {
    let trace = harness::run(&workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak"), &[])?;
    let read = read_in_python(&trace)?;
    let table = rows(&read["csv"]);
    assert!(table.iter().all(|row| entries(row).values().all(Value::is_string)), "every row has every column");
    for expected in [
        json!({"table": "calls", "name": "cudaMalloc", "count": "6", "bytes": "1200000"}),
        json!({"table": "kernels", "name": "VecAdd(int const*, int const*, int*, int)", "count": "2"}),
        json!({"table": "leaks", "bytes": "200000", "released_by": "cudaDeviceReset"}),
    ] {
        let is_it = |row: &&Value| {
            row["table"] == expected["table"] && expected.get("name").is_none_or(|name| row["name"] == *name)
        };
        assert_fields(table.iter().find(is_it).with_context(|| format!("no row like {expected}"))?, &expected);
    }
    Ok(())
}

#[test]
fn hgrm_is_a_rising_distribution_of_every_call() -> Result<()> {
    let trace = harness::attach(&workloads::burst()?.args(["--pairs", "500"]), &[])?;
    let arguments = ["export", "--format", "hgrm", "--function", "cudaMalloc", "-o", "-"];
    let listing = harness::output(harness::gputrace().args(arguments).arg(&trace.capture))?.success()?.stdout;
    let numbers =
        |line: &str| line.split_whitespace().take(3).map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
    let steps: Vec<_> = listing.lines().filter_map(numbers).filter(|step| !step.is_empty()).collect();
    assert!((0..3).all(|column| steps.is_sorted_by_key(|step| step[column])), "{listing}");

    let last = steps.last().context("no rows")?;
    assert_eq!(last[1..], [1.0, number(&trace.totals["allocations"]) as f64]);
    let max = number(&trace.report.call("cudaMalloc")["max_ns"]) as f64;
    assert!((last[0] / max - 1.0).abs() < 0.001, "{last:?} against {max}");
    Ok(())
}
