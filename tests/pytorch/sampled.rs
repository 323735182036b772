//! `--sampled` on GPT-2's training.

use anyhow::Result;
use gputrace_testkit::torch;
use serde_json::Value;

use crate::harness::{self, Trace, number, text};
use crate::support::{assert_silent, is_at, only_finding};

/// A larger budget than the default has as many windows in less time.
const FLAGS: &[&str] = &["--sampled", "--max-overhead=3"];

/// The stated error holds 95 times in 100, and twice that as good as always.
#[track_caller]
fn assert_estimate(row: &Value, figure: &str, truth: &Value) {
    let (estimate, truth) = (number(&row[figure]) as f64, number(truth) as f64);
    let error = row["error_percent"].as_f64().unwrap_or(0.0);
    assert!(error > 0.0 && (estimate - truth).abs() <= estimate * error / 50.0, "{estimate} ±{error}%, not {truth}");
}

#[test]
fn the_leaking_line_is_named_with_its_holder() -> Result<()> {
    // A trend takes five windows or so, and on a busy machine they come half as often.
    let program = torch::gpt2()?.args(["--seconds", "45", "--leak", "--batch", "1"]);
    let Trace { report, totals, .. } = harness::attach(&program, FLAGS)?;
    let finding = only_finding(&report);
    assert!(
        finding["kind"] == "growing_tensors" && is_at(&finding["place"], "torch_gpt2.py", &totals["line"]),
        "{finding}"
    );
    assert!(text(&finding["held_by"]).ends_with("trainer.kept[*]"), "{finding}");
    assert_estimate(&report["tensors"]["sites"][0], "bytes", &totals["leaked_bytes"]);
    assert_estimate(&report["tensors"]["allocators"][0], "allocs", &totals["allocations"]);
    assert_eq!(report["memory"]["device"]["allocs"], totals["segments"]);
    Ok(())
}

#[test]
fn healthy_training_is_silent() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&torch::gpt2()?.args(["--seconds", "16"]), FLAGS)?;
    assert_silent(&report);
    assert_estimate(&report["tensors"]["allocators"][0], "allocs", &totals["allocations"]);
    Ok(())
}
