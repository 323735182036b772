//! Every traced function, against the totals that the workload adds up beside its calls.

use std::collections::BTreeSet;

use anyhow::Result;
use gputrace::probes::api::{self, Layer};
use gputrace_testkit::{Cuda, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, assert_same_entries, entries, functions, number, rows, text};

const RELEASES: [Cuda; 2] = [Cuda::V12, Cuda::V13];

/// The calls that a programmer makes; those that nvcc generates are not reported.
fn expected_calls(totals: &Value) -> Value {
    entries(&totals["calls"]).clone().into_iter().filter(|(name, _)| !name.starts_with('_')).collect()
}

fn shapes(kernels: &Value) -> Value {
    rows(kernels).iter().map(|row| (text(&row["name"]), json!([row["count"], row["grid"], row["block"]]))).collect()
}

#[track_caller]
fn assert_totals(Trace { report, totals, .. }: &Trace) {
    report.assert_complete();
    assert_same_entries(&report.tally(), &expected_calls(totals));
    assert!(rows(&report["calls"]).iter().all(|call| call["errors"] == 0));
    let copies = report.copies().into_iter();
    let copies = copies.map(|(direction, (count, bytes))| (direction, json!({"count": count, "bytes": bytes})));
    assert_same_entries(&copies.collect(), &totals["copies"]);
    assert_same_entries(&shapes(&report["kernels"]), &shapes(&totals["kernels"]));
    for (space, total) in entries(&totals["memory"]) {
        let usage = json!({"allocs": total["allocations"], "bytes_allocated": total["allocated_bytes"],
                           "frees": total["frees"], "bytes_freed": total["freed_bytes"], "live_bytes": 0});
        assert_fields(&report["memory"][space], &usage);
    }
    assert_fields(report, &json!({"leaks": [], "quality": {"unknown_frees": 0}}));
    // The workload leaves some of its graphs, and destroys every other handle.
    let handles = rows(&report["handles"]).iter();
    assert_eq!(handles.map(|row| text(&row["kind"])).collect::<BTreeSet<_>>(), ["graph", "graph_exec"].into());
}

#[test]
fn the_workload_calls_every_cuda_row_of_the_table() -> Result<()> {
    let mut called = BTreeSet::new();
    for cuda in RELEASES {
        let totals: Value = workloads::every_call(cuda)?.run()?;
        called.extend(rows(&totals["symbols"]).iter().map(|symbol| text(symbol).to_owned()));
    }
    let cuda_rows = api::rows().iter().filter(|row| matches!(row.layer, Layer::Runtime | Layer::Driver));
    let missing: Vec<_> = cuda_rows.map(|row| row.symbol).filter(|symbol| !called.contains(*symbol)).collect();
    assert!(missing.is_empty(), "add calls of {missing:?} to tests/workloads/every_call.c");
    Ok(())
}

#[test]
fn the_legacy_programs_are_as_exact() -> Result<()> {
    assert_totals(&harness::run(&crate::legacy::forced(workloads::every_call(Cuda::V13)?), &[])?);
    Ok(())
}

#[test]
fn counts_bytes_copies_memory_and_kernels_are_exact() -> Result<()> {
    for cuda in RELEASES {
        assert_totals(&harness::run(&workloads::every_call(cuda)?, &[])?);
        assert_totals(&harness::attach(&workloads::every_call(cuda)?, &[])?);
    }
    Ok(())
}

#[test]
fn probing_the_symbols_themselves_gives_the_same() -> Result<()> {
    let trace = harness::attach(&workloads::every_call(Cuda::V13)?, &["--sites", "symbol"])?;
    assert_totals(&trace);
    let libraries = rows(&trace.report["processes"][0]["libraries"]);
    assert!(libraries.iter().any(|library| number(&library["stepped"]) > 100), "{libraries:?}");
    Ok(())
}

#[test]
fn entry_only_counts_each_call_once_and_leaves_the_rest_unknown() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::every_call(Cuda::V13)?, &["--entry-only"])?;
    let counts = |tally: &Value| entries(tally).iter().map(|(name, row)| (name, row["count"].clone())).collect();
    assert_same_entries(&counts(&report.tally()), &counts(&expected_calls(&totals)));
    assert_eq!(report.call("cudaMalloc")["bytes"], totals["calls"]["cudaMalloc"]["bytes"]);
    for call in rows(&report["calls"]) {
        let unknown = ["errors", "total_ns", "mean_ns", "min_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns"];
        assert_fields(call, &unknown.into_iter().map(|field| (field, Value::Null)).collect());
    }
    assert_fields(&report, &json!({"memory": {"device": null, "managed": null, "pinned": null}, "leaks": []}));
    assert!(report.notes("No return probes"));
    Ok(())
}

#[test]
fn stacks_all_gives_every_call_a_stack() -> Result<()> {
    let trace = harness::attach(&workloads::every_call(Cuda::V13)?, &["--stacks", "all"])?;
    assert_totals(&trace);
    let stacks = rows(&trace.report["call_stacks"]);
    // The stacks of allocations are in the table of leaks.
    let calls: u64 = trace.report.counts().values().sum();
    let allocations: u64 = entries(&trace.totals["memory"]).values().map(|space| number(&space["allocations"])).sum();
    // A graph's memory node is one call, and allocates at each replay.
    let counts = trace.report.counts();
    let both = |name: &str| counts[&*format!("cuda{name}")] + counts[&*format!("cu{name}")];
    let allocating = allocations - both("GraphLaunch") + both("GraphAddMemAllocNode");
    assert_eq!(stacks.iter().map(|row| number(&row["count"])).sum::<u64>(), calls - allocating);
    for row in stacks {
        assert!(functions(row).contains(&"main") || row["stack_end"] == "copy_budget", "{row}");
    }
    Ok(())
}

#[test]
fn stacks_none_keeps_the_totals_and_the_leaks() -> Result<()> {
    assert_totals(&harness::attach(&workloads::every_call(Cuda::V13)?, &["--stacks", "none"])?);

    let Trace { report, totals, .. } = harness::attach(&workloads::deep_stack()?, &["--stacks", "none"])?;
    assert_eq!(report.leaks().len(), 1);
    assert_fields(&report.leaks()[0], &json!({"bytes": totals["bytes"], "stack": null}));
    Ok(())
}
