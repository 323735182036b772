//! What NCCL, XLA, PyTorch and the CUDA runtime do all the time.

use anyhow::{Context, Result};
use gputrace_testkit::{Cuda, Linkage, cupti, frameworks, regions};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, assert_fields, assert_same_entries, entries, number, rows, text};

const SHARED: Linkage = Linkage::Shared(Cuda::V13);
const MIB: u64 = 1 << 20;

#[test]
fn an_alias_before_every_launch_makes_no_new_kernel() -> Result<()> {
    for (linkage, name) in [(SHARED, "all_reduce"), (Linkage::StaticStripped, "[unnamed kernel")] {
        let trace = harness::attach(&frameworks::aliased_launches(linkage)?, &[])?;
        trace.report.assert_complete();
        let [kernel] = rows(&trace.report["kernels"]) else { panic!("{:#}", trace.report["kernels"]) };
        assert!(text(&kernel["name"]).starts_with(name) && kernel["count"] == trace.totals["launches"], "{kernel}");
        // The report merges kernels of one name, so only the capture shows how many there are.
        assert_eq!(gputrace::capture::read(&trace.capture)?.tables.kernels.len(), 1);
    }
    Ok(())
}

/// A field of each kernel, by the kernel's name and the width of its grid.
fn by_shape(report: &Report, field: &str) -> Value {
    let kernels = rows(&report["kernels"]).iter().inspect(|row| {
        assert_fields(row, &json!({"block": [4, 5, 6], "dynamic_shared_bytes": 7}));
        assert_eq!(rows(&row["grid"])[1..], [2, 3]);
    });
    kernels.map(|row| (format!("{} {}", text(&row["name"]), row["grid"][0]), row[field].clone())).collect()
}

#[track_caller]
fn assert_graph(Trace { report, totals, .. }: &Trace, unknown_because: Value) {
    let [graph] = rows(&report["graphs"]) else { panic!("{:#}", report["graphs"]) };
    let kernels: u64 = entries(&totals["kernels"]).values().map(number).sum();
    let work = json!({"replays": totals["steps"], "kernels": kernels, "copy_bytes": totals["copy_bytes"],
                      "memset_bytes": totals["memset_bytes"]});
    assert_fields(graph, &work);
    assert_eq!(graph["unknown_because"], unknown_because);
    assert_eq!(report.copies().values().map(|(_, bytes)| bytes).sum::<u64>(), totals["copy_bytes"]);
}

#[test]
fn a_graph_that_is_patched_before_every_launch_runs_what_the_driver_says() -> Result<()> {
    let folder = cupti::standin(Cuda::V13)?;
    let program = frameworks::patched_graphs()?.library_dir(folder.parent().context("CUPTI has no folder")?);
    let trace = harness::run(&program.env("STANDIN_BLOCK_NS", "10"), &["--gpu-timing"])?;
    assert_graph(&trace, json!({}));
    assert_same_entries(&by_shape(&trace.report, "count"), &trace.totals["kernels"]);
    assert_same_entries(&by_shape(&trace.report, "gpu_timed"), &trace.totals["kernels"]);
    assert_eq!(trace.report.copies().into_keys().collect::<Vec<_>>(), ["DtoD"]);
    // Of the three graphs, one was moved into another, which now owns it.
    let graphs = rows(&trace.report["handles"]).iter().filter(|row| row["kind"] == "graph");
    assert_eq!(graphs.map(|row| number(&row["count"])).sum::<u64>(), 2, "{:#}", trace.report["handles"]);
    Ok(())
}

#[test]
fn a_conditional_node_is_flagged_and_hides_no_other() -> Result<()> {
    let trace = harness::run(&frameworks::patched_graphs()?.arg("--conditional"), &[])?;
    assert_graph(&trace, json!({"unread_nodes": trace.totals["steps"]}));
    assert_same_entries(&by_shape(&trace.report, "count"), &trace.totals["kernels"]);
    Ok(())
}

#[test]
fn the_patches_of_a_graph_from_before_the_attach_tell_its_nodes() -> Result<()> {
    let mut trace = harness::attach(&frameworks::patched_graphs()?.arg("--early"), &[])?;
    // This kernel is patched in a child graph, and nothing that is seen says that the node is that graph's.
    let kernels = entries(&trace.totals["kernels"]).clone().into_iter();
    trace.totals["kernels"] = kernels.filter(|(name, _)| !name.starts_with("gemm")).collect();
    assert_graph(&trace, json!({"not_seen": trace.totals["steps"]}));
    Ok(())
}

#[test]
fn the_runtimes_copy_and_memset_nodes_are_read_too() -> Result<()> {
    let trace = harness::run(&frameworks::patched_graphs()?.arg("--runtime"), &[])?;
    assert_graph(&trace, json!({}));
    let steps = number(&trace.totals["steps"]);
    assert_eq!(trace.report.copies()["DtoH"], (2 * steps, 324 * steps));
    Ok(())
}

#[test]
fn the_regions_inside_numbered_ranges_are_counted_in_full() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&regions::numbered_ranges()?, &["--buffer", "128MiB"])?;
    report.assert_complete();
    let passes = |prefix: &str| {
        let named = rows(&report["regions"]).iter().filter(|region| text(&region["name"]).starts_with(prefix));
        named.inspect(|region| assert_eq!(region["partial"], false)).map(|it| number(&it["count"])).sum::<u64>()
    };
    assert_eq!(["forward", "backward", "step "].map(passes), [number(&totals["steps"]); 3]);
    assert!(passes("step #") > 0 && report.notes("with # for its numbers"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn a_context_that_the_runtime_got_privately_has_its_device() -> Result<()> {
    for (linkage, retain, device) in [
        (SHARED, "never", json!(1)),
        (SHARED, "late", json!(1)),
        (Linkage::StaticStripped, "late", json!(1)),
        // No traced call has named the device by the time of the allocations.
        (Linkage::StaticStripped, "never", Value::Null),
    ] {
        let report = harness::run(&frameworks::borrowed_context(linkage)?.env("STANDIN_RETAIN", retain), &[])?.report;
        let blocks: Vec<_> =
            report.leaks().iter().map(|it| json!([it["bytes"], it["device"], it["released_by"]])).collect();
        assert_eq!(blocks, [2 * MIB, MIB].map(|bytes| json!([bytes, device, null])), "{linkage:?}, {retain}");
    }
    Ok(())
}

#[test]
fn a_copy_that_waits_for_a_kernel_is_not_told_to_pin_its_memory() -> Result<()> {
    let is_advised = |report: &Report| rows(&report["findings"]).iter().any(|it| it["kind"] == "pageable_copies");
    // Each step takes 50 ms: first in the kernel, and then in the copy itself.
    let Trace { report, totals, .. } =
        harness::run(&frameworks::read_results()?.env("STANDIN_BLOCK_NS", "50000000"), &[])?;
    assert_fields(&report["transfers"][0], &json!({"host_memory": "pageable", "behind_work": totals["steps"]}));
    assert!(
        number(&report["transfers"][0]["total_ns"]) > 50_000_000 && !is_advised(&report),
        "{:#}",
        report["findings"]
    );

    let report =
        harness::run(&frameworks::read_results()?.arg("--wait").env("STANDIN_COPY_BYTES_PER_US", "5"), &[])?.report;
    assert!(report["transfers"][0]["behind_work"] == 0 && is_advised(&report), "{:#}", report["findings"]);
    Ok(())
}
