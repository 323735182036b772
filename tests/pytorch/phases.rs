//! Jobs with phases, in which memory rises and falls for good reasons.

use anyhow::Result;
use gputrace_testkit::torch;

use crate::harness::{self, Trace, number};
use crate::support::{self, assert_silent, gate, is_at, only_finding, without_workspaces};

const SCRIPT: &str = "torch_phases.py";

#[test]
fn a_late_optimizer_and_a_final_evaluation_are_no_leak() -> Result<()> {
    let trace = harness::run(&without_workspaces(torch::script(SCRIPT)?).arg("evaluates"), &[])?;
    assert_silent(&trace.report);
    assert_eq!(gate(&trace, &["--fail-on-growth", "16MiB", "--fail-on-leak", "16MiB"])?, Some(0));
    assert!(support::report(&trace, &[])?.stdout.contains("collected after training, then freed"));
    Ok(())
}

#[test]
fn a_cache_that_is_emptied_for_each_prompt_is_no_leak() -> Result<()> {
    let trace = harness::run(&torch::script(SCRIPT)?.arg("generates"), &[])?;
    assert_silent(&trace.report);
    assert_eq!(gate(&trace, &["--fail-on-growth", "16MiB"])?, Some(0));
    Ok(())
}

#[test]
fn one_large_release_hides_no_leak() -> Result<()> {
    let program = torch::script(SCRIPT)?.arg("releases");
    for trace in [harness::attach(&program, &[])?, harness::run(&program, &[])?] {
        let Trace { report, totals, .. } = &trace;
        assert!(is_at(&only_finding(report)["place"], SCRIPT, &totals["line"]));
        let half = (number(&totals["leaked_bytes"]) / 2).to_string();
        assert_eq!(gate(&trace, &["--fail-on-growth", &half])?, Some(3));
    }
    Ok(())
}
