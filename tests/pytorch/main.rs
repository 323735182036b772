//! The real PyTorch on the stand-ins, attached while it runs. It needs root, and downloads 3 GB the first time.

mod allocators;
mod census;
mod exports;
mod gpt2;
mod handles;
mod hangs;
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod leaks;
mod nccl;
mod out_of_memory;
mod phases;
mod python;
mod sampled;
mod selftest;
mod stalls;
mod support;

use anyhow::Result;
use gputrace_testkit::workloads;
use serde_json::json;

use crate::harness::{Trace, assert_fields, functions, number, rows, text};

#[track_caller]
fn assert_work(Trace { report, totals, .. }: &Trace) {
    report.assert_complete();
    let copies = |bytes| (number(&totals["tensors"]), number(&totals[bytes]));
    assert_eq!(report.copies(), [("HtoD", copies("bytes_in")), ("DtoH", copies("bytes_out"))].into());

    let kernels = rows(&report["kernels"]);
    let launches: u64 = kernels.iter().map(|kernel| number(&kernel["count"])).sum();
    assert_eq!(launches, 3 * number(&totals["tensors"]), "each step multiplies, adds and clamps");
    for kernel in kernels {
        assert!(text(&kernel["name"]).contains("at::native::vectorized_elementwise_kernel"), "{kernel}");
    }

    assert!(!report.leaks().is_empty());
    for leak in report.leaks() {
        let names = functions(leak);
        assert!(leak["stack_end"].is_null() && names.contains(&"Py_BytesMain"), "{}: {names:#?}", leak["stack_end"]);
    }
}

#[test]
fn device_bytes_equal_the_growth_of_the_pool() -> Result<()> {
    let trace = harness::attach(&workloads::torch_growth()?, &["--no-tensors"])?;
    let Trace { report, totals, .. } = &trace;
    let growth = &totals["reserved_growth"];
    let device = json!({"allocs": totals["segments"], "bytes_allocated": growth, "live_bytes": growth});
    assert_fields(&report["memory"]["device"], &device);
    assert!(report.leaks().iter().all(|leak| leak["pool"] == "PyTorch"));
    assert!(report.notes("PYTORCH_NO_CUDA_MEMORY_CACHING=1") && trace.output.stdout.contains("pool growth"));
    assert_work(&trace);
    Ok(())
}

#[test]
fn without_caching_the_kept_tensors_are_plain_leaks() -> Result<()> {
    let trace = harness::attach(&workloads::torch_growth()?.env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"), &[])?;
    let Trace { report, totals, .. } = &trace;
    assert_fields(
        &report["memory"]["device"],
        &json!({"live_blocks": totals["tensors"], "live_bytes": totals["bytes_out"]}),
    );
    for leak in report.leaks() {
        assert!(leak["pool"].is_null(), "{:#?}", functions(leak));
    }
    assert!(!report.notes("Pool growth"));
    assert_work(&trace);
    Ok(())
}

#[test]
fn each_rank_of_torchrun_has_its_own_ledger() -> Result<()> {
    let trace = harness::run(&workloads::torchrun()?, &[])?;
    let ranks = harness::rows(&trace.report["ranks"]["rows"]).iter();
    let held: Vec<_> =
        ranks.map(|rank| serde_json::json!({"rank": rank["rank"], "bytes": rank["outstanding_bytes"]})).collect();
    let printed = trace.output.stdout.replace("}{", "}\n{");
    let mut kept: Vec<serde_json::Value> = printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    kept.sort_by_key(|totals| totals["rank"].as_u64());
    assert_eq!((held.len(), held), (2, kept));
    assert_eq!(trace.report["ranks"]["standouts"][0]["rank"], 1);
    Ok(())
}

#[test]
fn a_run_from_the_start_is_complete() -> Result<()> {
    harness::run(&workloads::torch_growth()?, &[])?.report.assert_complete();
    Ok(())
}
