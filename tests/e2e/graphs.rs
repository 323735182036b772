//! Captured work did not run, and replays did.

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, kernels, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, assert_fields, assert_same_entries, entries, frames, rows, text};

const MIB: u64 = 1 << 20;
const SHARED: Linkage = Linkage::Shared(Cuda::V13);

fn launches(report: &Report) -> Value {
    rows(&report["kernels"]).iter().map(|row| (text(&row["name"]), row["count"].clone())).collect()
}

/// The kernels that the workload says have run, less one.
fn ran(totals: &Value, but: &str) -> Value {
    entries(totals).clone().into_iter().filter(|(name, count)| *count != 0 && name != but).collect()
}

#[track_caller]
fn replayed(report: &Report, times: u64) -> &Value {
    let row = rows(&report["graphs"]).iter().find(|graph| graph["replays"] == times);
    row.unwrap_or_else(|| panic!("no graph was replayed {times} times: {:#}", report["graphs"]))
}

#[track_caller]
fn assert_replays(report: &Report) {
    report.assert_complete();
    let five = json!({"unknown_replays": 0, "kernels": 500, "copies": 100, "copy_bytes": 100_000, "memsets": 100,
                      "memset_bytes": 50_000, "allocs": 0});
    assert_fields(replayed(report, 100), &five);
    // The 32 bytes are the workload's own counters.
    assert_eq!(report.copies(), [("HtoD", (100, 100_000)), ("DtoH", (1, 32))].into());
    assert_fields(replayed(report, 10), &json!({"unknown_replays": 0, "kernels": 0, "allocs": 20, "frees": 10}));
    assert_fields(replayed(report, 4), &json!({"unknown_replays": 0, "kernels": 4, "memsets": 4, "memset_bytes": 400}));
    assert_fields(replayed(report, 13), &json!({"unknown_replays": 0, "kernels": 8}));
    assert_eq!(report.leaks().len(), 1, "{:#}", report["leaks"]);
    assert_fields(&report.leaks()[0], &json!({"bytes": 2 * MIB, "blocks": 1}));
}

#[test]
fn captured_work_counts_once_for_each_replay() -> Result<()> {
    for (linkage, launch) in [(SHARED, "cudaLaunchKernel"), (Linkage::StaticStripped, "cuLaunchKernel")] {
        let Trace { report, totals, .. } = harness::run(&kernels::graphs(linkage)?, &[])?;
        assert_replays(&report);
        assert_same_entries(&launches(&report), &ran(&totals, ""));
        for row in rows(&report["kernels"]) {
            assert_eq!(row["replayed"], if row["name"] == "beside" { json!(0) } else { row["count"].clone() });
        }
        // The calls were made, whether or not they ran anything.
        assert_eq!(report.call(launch)["count"], 9);
        assert_fields(&report["stream_captures"], &json!({"count": 4, "unseen": 0, "recorded": {"kernels": 10}}));
        assert_eq!(report["quality"]["unknown_frees"], 0);
    }
    Ok(())
}

#[test]
fn a_graph_from_before_the_attach_is_counted_and_flagged() -> Result<()> {
    let Trace { report, totals, capture, dir: _dir, .. } = harness::attach(&kernels::graphs(SHARED)?, &[])?;
    assert_replays(&report);
    assert_same_entries(&launches(&report), &ran(&totals, "early"));
    assert_fields(replayed(&report, 7), &json!({"unknown_because": {"not_seen": 7}, "kernels": null, "copies": null}));
    let device =
        json!({"allocs": 21, "frees": 20, "bytes_allocated": 34 * MIB, "peak_bytes": 6 * MIB, "live_bytes": 2 * MIB});
    assert_fields(&report["memory"]["device"], &device);
    let line = workloads::source_line("graphs.cu", "cudaMallocAsync(&kept")?;
    assert!(frames(&report.leaks()[0]).iter().any(|frame| frame["line"] == line), "{:#}", report["leaks"]);

    for (format, expected) in [("text", "7 replays ran a graph with unknown contents"), ("csv", "\ngraphs,")] {
        let printed = harness::output(harness::gputrace().args(["report", "--format", format]).arg(&capture))?;
        assert!(printed.success()?.stdout.contains(expected), "{format}");
    }
    Ok(())
}

#[test]
fn a_capture_that_was_open_at_the_attach_is_flagged() -> Result<()> {
    let report = harness::attach(&kernels::graphs(SHARED)?.arg("--mid-capture"), &[])?.report;
    assert_fields(replayed(&report, 3), &json!({"unknown_replays": 3, "kernels": null}));
    assert!(report["stream_captures"]["unseen"] == 1 && report.notes("began unseen"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn without_return_probes_captured_work_still_did_not_run() -> Result<()> {
    let report = harness::run(&kernels::graphs(SHARED)?, &["--entry-only"])?.report;
    // No new handle can be read, so the only replays with a known kernel are those after the update.
    assert_eq!(rows(&report["kernels"]).iter().map(|row| row["count"].clone()).collect::<Vec<_>>(), [6, 2]);
    assert!(!report.copies().contains_key("HtoD"));
    assert!(rows(&report["graphs"]).iter().all(|graph| graph["replays"] == graph["unknown_replays"]));
    assert!(report.notes("130 replays"), "{}", report["quality"]);
    Ok(())
}
