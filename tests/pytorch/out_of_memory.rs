//! PyTorch's own failures: their figures, their cause, and whose line that is.

use anyhow::Result;
use gputrace_testkit::{Program, torch};
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, number, rows, text};
use crate::support::{self, assert_silent, is_at, memory_findings, messages};

const SCRIPT: &str = "torch_out_of_memory.py";

/// Checks each failure against what the workload caught, and returns the advice of the first finding.
fn assert_diagnosed(program: &Program, kind: &str, cause: &str) -> Result<String> {
    let Trace { report, totals, .. } = harness::attach(program, &[])?;
    report.assert_complete();
    let (failures, caught) = (rows(&report["out_of_memory"]), rows(&totals["failures"]));
    assert_eq!(failures.len() as u64, number(&totals["num_ooms"]), "{failures:?}");
    assert!(!caught.is_empty());
    for (row, caught) in failures.iter().rev().zip(caught) {
        let expected = json!({"space": "tensor", "count": 1, "cause": cause, "requested_bytes": caught["requested"],
            "allocated_bytes": caught["allocated"], "reserved_bytes": caught["reserved"]});
        assert_fields(row, &expected);
        assert!(is_at(&row["place"], SCRIPT, &caught["line"]) && is_at(&row["culprit"], SCRIPT, &totals["line"]));
        let held: u64 = rows(&row["holders"]).iter().map(|holder| number(&holder["bytes"])).sum();
        assert_eq!(held + number(&row["allocated_before_bytes"]), number(&caught["allocated"]));
    }
    let findings = memory_findings(&report);
    assert!(findings[0]["kind"] == kind, "{:#?}", messages(&report));
    assert!(findings.iter().all(|it| is_at(&it["place"], SCRIPT, &totals["line"])), "{:#?}", messages(&report));
    assert!(messages(&report).iter().all(|message| !message.contains("no leak") && !message.contains(" 0 ns")));
    Ok(text(&findings[0]["advice"]).to_owned())
}

#[track_caller]
fn assert_no_cure_of_the_cache(advice: &str) {
    assert!(!advice.contains("expandable_segments") && !advice.contains("empty_cache"), "{advice}");
}

#[test]
fn a_leak_is_blamed_and_not_the_line_that_fails() -> Result<()> {
    for settings in ["", "expandable_segments:True"] {
        let program = torch::out_of_memory("leak")?.env("PYTORCH_CUDA_ALLOC_CONF", settings);
        assert_no_cure_of_the_cache(&assert_diagnosed(&program, "out_of_memory", "leak")?);
    }
    Ok(())
}

#[test]
fn a_peak_is_no_leak() -> Result<()> {
    assert_no_cure_of_the_cache(&assert_diagnosed(&torch::out_of_memory("peak")?, "out_of_memory", "peak")?);
    Ok(())
}

#[test]
fn a_pile_that_is_too_young_for_a_trend_is_named_and_not_called_a_peak() -> Result<()> {
    assert_diagnosed(&torch::out_of_memory("piles")?, "out_of_memory", "unknown").map(drop)
}

#[test]
fn each_failure_is_one_row() -> Result<()> {
    assert_diagnosed(&torch::out_of_memory("repeats")?, "out_of_memory", "peak").map(drop)
}

#[test]
fn fragmentation_names_the_line_that_strands_the_segments_and_its_advice_helps() -> Result<()> {
    let program = torch::out_of_memory("fragmentation")?;
    let advice = assert_diagnosed(&program, "fragmentation", "fragmentation")?;
    assert!(advice.contains("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True") && !advice.contains("empty_cache"));
    assert_eq!(program.env("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True").run::<Value>()?["num_ooms"], 0);
    Ok(())
}

#[test]
fn a_failed_cuda_malloc_that_pytorch_recovers_from_is_a_note() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&torch::out_of_memory("recovers")?, &[])?;
    assert_eq!((number(&totals["num_ooms"]), &report.call("cudaMalloc")["errors"]), (0, &totals["num_alloc_retries"]));
    assert!(rows(&report["out_of_memory"]).is_empty() && report.notes("It recovered"));
    assert_silent(&report);
    Ok(())
}

#[test]
fn emptying_the_cache_is_advised_when_another_library_starves_beside_it() -> Result<()> {
    let program = torch::script("torch_beside.py")?.arg("--starve").env("STANDIN_CAPACITY", (1u64 << 30).to_string());
    let report = harness::attach(&program, &[])?.report;
    assert!(text(&support::only_finding(&report)["advice"]).contains("torch.cuda.empty_cache()"));
    Ok(())
}

#[test]
fn where_host_and_gpu_share_memory_a_leak_is_blamed_and_nothing_is_called_unexplained() -> Result<()> {
    let trace = support::attach_with_nvml(torch::out_of_memory("leak")?.env("STANDIN_INTEGRATED", "1"))?;
    let (failure, picture) = (&trace.report["out_of_memory"][0], &trace.report["tensors"]["gpu_memory"][0]);
    assert!(failure["cause"] == "leak" && is_at(&failure["culprit"], SCRIPT, &trace.totals["line"]), "{failure}");
    assert!(number(&picture["nvml_bytes"]) >= number(&picture["tensor_bytes"]), "{picture}");
    assert_fields(picture, &json!({"unexplained_bytes": null, "overcounted_bytes": null}));
    let page = support::report(&trace, &[])?.stdout;
    assert!(page.contains("shares the host's memory") && !page.contains("by NVML ="), "{page}");
    Ok(())
}
