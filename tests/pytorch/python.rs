//! Which line of Python the report names for PyTorch's memory.

use anyhow::Result;
use gputrace::symbols::PYTHON_MODULE;
use gputrace_testkit::workloads::{self, source, source_line};
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, frames, number, rows, text};
use crate::support::only_finding;

const SCRIPT: &str = "torch_pool.py";

#[track_caller]
fn assert_made_by(leak: &Value, function: &str, comment: &str) -> Result<()> {
    let innermost = frames(leak).iter().find(|frame| frame["module"] == PYTHON_MODULE).expect("a Python frame");
    assert_fields(
        innermost,
        &json!({"function": function, "file": source(SCRIPT), "line": source_line(SCRIPT, comment)?}),
    );
    Ok(())
}

#[test]
fn the_top_site_is_the_line_that_made_the_kept_tensors() -> Result<()> {
    let uncached = workloads::torch_pool()?.env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    let Trace { report, totals, .. } = harness::attach(&uncached, &[])?;
    let top = &report.leaks()[0];
    assert_made_by(top, "main", "keeps the memory")?;
    assert_fields(top, &json!({"bytes": totals["kept_bytes"], "pool": null}));
    let finding = rows(&report["findings"]).iter().find(|finding| finding["kind"] == "growing_leak");
    let line = format!("{SCRIPT}:{}", source_line(SCRIPT, "keeps the memory")?);
    assert!(finding.is_some_and(|finding| text(&finding["message"]).contains(&line)), "{}", report["findings"]);
    Ok(())
}

#[test]
fn a_line_that_only_grows_the_pool_is_not_blamed() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::torch_pool()?, &[])?;
    let top = &report.leaks()[0];
    assert_made_by(top, "scratch", "grows the pool")?;
    assert_fields(top, &json!({"pool": "PyTorch", "trend": "growing"}));
    assert_eq!(number(&top["bytes"]), number(&totals["reserved_growth"]));
    let finding = only_finding(&report);
    assert_eq!(finding["kind"], "growing_tensors");
    assert_eq!(finding["place"]["line"], source_line(SCRIPT, "keeps the memory")?);
    Ok(())
}
