//! A buffer that overflows.

use anyhow::Result;
use gputrace_testkit::{Cuda, standins, workloads};
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, number, rows};

/// Every call is either in the ledger or counted as lost, and nothing is taken for a leak.
#[track_caller]
fn assert_accounted_for(Trace { report, totals, .. }: &Trace) {
    assert_eq!(report.call("cudaMalloc")["bytes"], totals["allocated_bytes"]);
    assert_eq!(report.call("cudaMalloc")["count"], totals["allocations"]);
    assert_eq!(report.call("cudaFree")["count"], totals["frees"]);
    let recorded = number(&report["memory"]["device"]["allocs"]);
    assert_eq!(recorded + number(&report.call("cudaMalloc")["lost"]), totals["allocations"]);
    let lost: u64 = rows(&report["calls"]).iter().map(|call| number(&call["lost"])).sum();
    assert!(number(&report["quality"]["lost_events"]) >= lost);
    assert!(lost == 0 || report["quality"]["complete"] == false);
    for leak in report.leaks() {
        assert_eq!(leak["class"], "uncertain", "{leak}");
    }
}

#[test]
fn a_stopped_reader_loses_frees_and_claims_no_leak() -> Result<()> {
    for buffer in ["4KiB", "64KiB"] {
        let trace = harness::attach_frozen(&workloads::burst()?, &["--buffer", buffer])?;
        assert_accounted_for(&trace);
        assert!(number(&trace.report.call("cudaFree")["lost"]) > 0 && trace.report.notes("--buffer"));
        assert!(!trace.report.leaks().is_empty(), "the first blocks fit in {buffer}, and their frees did not");
        assert!(trace.output.stdout.contains("uncertain"), "{}", trace.output.stdout);
    }
    Ok(())
}

#[test]
fn a_tiny_buffer_keeps_the_counts_exact() -> Result<()> {
    for buffer in ["4KiB", "64KiB"] {
        assert_accounted_for(&harness::attach(&workloads::burst()?, &["--buffer", buffer])?);
    }
    Ok(())
}

#[test]
fn the_default_buffer_holds_a_burst_that_nobody_reads() -> Result<()> {
    let trace = harness::attach_frozen(&workloads::burst()?.args(["--pairs", "5000"]), &[])?;
    trace.report.assert_complete();
    assert_accounted_for(&trace);
    Ok(())
}

#[test]
fn two_threads_flat_out_are_all_counted() -> Result<()> {
    let program = workloads::bench_calls()?.arg("alloc").arg(standins(Cuda::V13)?.driver);
    let Trace { report, totals, .. } =
        harness::attach(&program.args(["--threads", "2", "--calls", "100000"]), &["--buffer", "64KiB"])?;
    for name in ["cuMemAlloc", "cuMemFree"] {
        assert_fields(report.call(name), &json!({"count": number(&totals["calls"]) / 2, "errors": 0}));
    }
    assert!(report.leaks().iter().all(|leak| leak["class"] == "uncertain"), "{}", report["leaks"]);
    Ok(())
}
