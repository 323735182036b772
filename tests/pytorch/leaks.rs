//! Leaks of many kinds, each with a healthy twin that does the same work.

use anyhow::Result;
use gputrace_testkit::torch;
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, number, rows};
use crate::support::{assert_silent, gate, is_at, only_finding, tensors_at};

/// More than any twin holds, and less than any leak comes to.
const ALLOWED: &str = "32MiB";

fn assert_named_and_its_twin_not(kind: &str, holder: &str) -> Result<()> {
    let leaking = harness::attach(&torch::leak(kind)?, &[])?;
    let Trace { report, totals, .. } = &leaking;
    report.assert_complete();
    let finding = only_finding(report);
    assert_eq!(finding["kind"], "growing_tensors");
    match totals["node"].as_str() {
        Some(node) => assert_eq!(finding["place"], json!({"function": node, "file": null, "line": null})),
        None => assert!(is_at(&finding["place"], "torch_leaks.py", &totals["line"]), "{}", finding["message"]),
    }
    // A block that is replaced at every step is too young for a census, unless that comes after the last step.
    let is_too_young = kind == "concatenation" && finding["held_by"].is_null();
    assert!(finding["held_by"] == holder || is_too_young, "{}", finding["evidence"]);
    let row = &report["tensors"]["sites"][0];
    assert_fields(row, &json!({"place": finding["place"], "trend": "growing", "bytes": totals["leaked_bytes"]}));
    let expected_rate = number(&totals["leaked_bytes"]) as f64 / totals["seconds"].as_f64().unwrap_or(0.0);
    let ratio = row["bytes_per_second"].as_f64().unwrap_or(0.0) / expected_rate;
    assert!((0.6..1.6).contains(&ratio), "the rate is {ratio} times the workload's");
    assert_eq!(gate(&leaking, &["--fail-on-growth", ALLOWED])?, Some(3));

    let twin = harness::attach(&torch::leak(kind)?.arg("--healthy"), &[])?;
    twin.report.assert_complete();
    assert_silent(&twin.report);
    assert_eq!(gate(&twin, &["--fail-on-growth", ALLOWED])?, Some(0));
    Ok(())
}

macro_rules! kinds {
    ($($kind:ident: $holder:expr),+ $(,)?) => {
        $(#[test]
        fn $kind() -> Result<()> {
            assert_named_and_its_twin_not(stringify!($kind), $holder)
        })+

        #[test]
        fn every_kind_has_a_test() {
            assert_eq!([$(stringify!($kind)),+], torch::LEAKS);
        }
    };
}

kinds! {
    outputs: "main.<locals>.case.predictions[*]",
    loss: "main.<locals>.case.total.grad_fn",
    hook: "main.<locals>.case.activations[*][*]",
    gradients: "main.<locals>.case.history[*]",
    cache: "main.<locals>.case.mask.<field>[*]",
    concatenation: "main.<locals>.case.keys",
    exceptions: "main.<locals>.case.errors[*].__traceback__.tb_next.tb_frame.<locals>.residual",
    cycles: "<unreachable dict>[*]",
    view: "main.<locals>.case.samples[*]",
    thread: "main.<locals>.case.batches.queue[*]",
    scratch: "main.<locals>.case.results[*]",
}

#[test]
fn a_kept_graph_in_a_large_cache_is_one_finding_at_the_call_of_the_model() -> Result<()> {
    const SCRIPT: &str = "torch_kept_graph.py";
    let trace = harness::attach(&torch::script(SCRIPT)?, &[])?;
    let Trace { report, totals, .. } = &trace;
    assert_eq!(totals["segments"], 0, "the cache did not have to grow");
    assert!(is_at(&only_finding(report)["place"], SCRIPT, &totals["line"]), "{}", only_finding(report)["message"]);
    let growing = rows(&report["tensors"]["sites"]).iter().filter(|row| row["trend"] == "growing");
    assert!(growing.count() >= 4, "each of the model's lines has its own row");
    assert_eq!(gate(&trace, &["--fail-on-leak", ALLOWED])?, Some(3));
    Ok(())
}

#[test]
fn a_queue_that_was_full_before_the_attach_is_no_leak_and_hides_none() -> Result<()> {
    const SCRIPT: &str = "torch_full_queue.py";
    let healthy = harness::attach(&torch::script(SCRIPT)?, &[])?;
    assert_silent(&healthy.report);
    assert_eq!(tensors_at(&healthy.report, SCRIPT, &healthy.totals["queue_line"], 0)["trend"], "steady");
    assert_eq!(gate(&healthy, &["--fail-on-growth", "4MiB"])?, Some(0));

    let leaking = harness::attach(&torch::script(SCRIPT)?.arg("--leak"), &[])?;
    assert!(is_at(&only_finding(&leaking.report)["place"], SCRIPT, &leaking.totals["leak_line"]));
    assert_eq!(gate(&leaking, &["--fail-on-growth", "16MiB"])?, Some(3));
    Ok(())
}

#[test]
fn a_job_with_a_data_loader_is_complete_and_silent_and_its_workers_are_listed() -> Result<()> {
    for trace in [harness::attach(&torch::healthy()?, &[])?, harness::run(&torch::healthy()?, &[])?] {
        let Trace { report, totals, .. } = &trace;
        report.assert_complete();
        assert_silent(report);
        assert!(!report.notes("Pool growth"), "{}", report["quality"]);
        assert_eq!(gate(&trace, &["--fail-on-growth", "8MiB"])?, Some(0));
        assert_eq!(rows(&totals["workers"]).len(), 6);
        for pid in rows(&totals["workers"]) {
            assert!(rows(&report["processes"]).iter().any(|row| row["pid"] == *pid && row["worker"] == true), "{pid}");
            assert!(rows(&report["process_counters"]).iter().any(|row| row["pid"] == *pid), "{pid}");
        }
    }
    Ok(())
}
