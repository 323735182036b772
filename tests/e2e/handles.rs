//! The handle ledger: its counts, its finding, the gates and the views.

use std::fs;

use anyhow::Result;
use gputrace_testkit::handles::handles;
use serde_json::{Value, json};

use crate::harness::{self, Output, Report, Trace, assert_fields, number, rows, text};

fn report(trace: &Trace, flags: &[&str]) -> Result<Output> {
    harness::output(harness::gputrace().arg("report").arg(&trace.capture).args(flags))
}

/// The exit statuses of `--fail-on-leak` and of `--fail-on-growth`, with more bytes allowed than any workload takes.
fn gates(trace: &Trace, flags: &[&str]) -> Result<[Option<i32>; 2]> {
    let status = |gate| Ok::<_, anyhow::Error>(report(trace, &[&[gate, "1GiB"], flags].concat())?.status.code());
    Ok([status("--fail-on-leak")?, status("--fail-on-growth")?])
}

/// A member of each row of `handles`, by the function that is its place.
fn by_place(report: &Value, member: &str) -> Value {
    rows(&report["handles"]).iter().map(|row| (text(&row["place"]["function"]), row[member].clone())).collect()
}

fn found_at(report: &Report) -> Vec<&str> {
    let findings = rows(&report["findings"]).iter().filter(|finding| finding["kind"] == "growing_handles");
    let mut places: Vec<_> = findings.map(|finding| text(&finding["place"]["function"])).collect();
    places.sort_unstable();
    places
}

#[test]
fn a_loop_that_leaks_a_stream_and_a_module_is_found_and_fails_both_gates() -> Result<()> {
    let program = handles()?.arg("loop");
    for trace in [harness::attach(&program, &[])?, harness::run(&program, &[])?] {
        trace.report.assert_complete();
        assert_eq!(by_place(&trace.report, "count"), trace.totals);
        assert_eq!(by_place(&trace.report, "kind"), json!({"leak_stream": "stream", "leak_module": "module"}));
        assert_eq!(found_at(&trace.report), ["leak_module", "leak_stream"]);
        assert_eq!(gates(&trace, &["--allow-incomplete"])?, [Some(3); 2]);
        let summary = format!("{}{}", trace.output.stdout, trace.output.stderr);
        assert!(summary.contains("300 streams from leak_stream"), "{summary}");
        assert_eq!(trace.report["call_stacks"], json!([]));
    }
    Ok(())
}

#[test]
fn every_view_has_them_and_a_rule_suppresses_them() -> Result<()> {
    let trace = harness::attach(&handles()?.arg("loop"), &[])?;
    for (format, expected) in [
        ("text", "300 modules from leak_module"),
        ("csv", "\nhandles,leak_module"),
        ("html", "300 created by cuModuleLoadData"),
    ] {
        assert!(report(&trace, &["--format", format])?.success()?.stdout.contains(expected), "{format}");
    }

    let before = harness::attach(&handles()?.arg("burst"), &[])?;
    let diff =
        harness::output(harness::gputrace().arg("diff").args([&before.capture, &trace.capture]).arg("--format=json"))?;
    let diff: Value = serde_json::from_str(&diff.success()?.stdout)?;
    assert_eq!(
        [by_place(&diff, "before"), by_place(&diff, "after")],
        [json!({"leak_stream": 0, "leak_module": 0}), trace.totals.clone()]
    );

    let file = trace.dir.path().join("rules.supp");
    let option = format!("--suppressions={}", file.display());
    let streams = "{\n streams\n Memcheck:Leak\n fun:cudaStreamCreate\n fun:leak_stream\n}\n";
    fs::write(&file, streams)?;
    let quieter = Report(serde_json::from_str(&report(&trace, &[&option, "--format=json"])?.success()?.stdout)?);
    assert_eq!(found_at(&quieter), ["leak_module"]);
    assert_fields(
        &quieter["suppressed_handles"][0],
        &json!({"rule": "streams", "kind": "stream", "count": trace.totals["leak_stream"]}),
    );
    assert!(!quieter.notes("streams"), "the rule has matched: {}", quieter["quality"]);
    fs::write(&file, format!("{streams}{{\n modules\n Memcheck:Leak\n ...\n fun:leak_module\n}}\n"))?;
    assert_eq!(gates(&trace, &[&option, "--allow-incomplete"])?, [Some(0); 2]);
    Ok(())
}

#[test]
fn a_reset_or_an_exec_releases_them_and_does_not_excuse_them() -> Result<()> {
    for (case, cause) in [("reset", "cudaDeviceReset"), ("exec", "exec")] {
        let trace = harness::run(&handles()?.arg(case), &[])?;
        assert_eq!(by_place(&trace.report, "count"), trace.totals);
        assert_eq!(by_place(&trace.report, "released_by"), json!({"leak_stream": cause, "leak_module": cause}));
        assert_eq!(gates(&trace, &["--allow-incomplete"])?, [Some(3); 2]);
    }
    Ok(())
}

#[test]
fn a_few_handles_from_each_step_are_growing() -> Result<()> {
    let trace = harness::attach(&handles()?.arg("steps"), &[])?;
    assert_eq!(by_place(&trace.report, "count"), trace.totals);
    let kinds = json!({"leak_event": "event", "load_again": "module", "leak_library": "library", "capture": "graph", "instantiate": "graph_exec"});
    assert_eq!(by_place(&trace.report, "kind"), kinds);
    rows(&trace.report["handles"])
        .iter()
        .for_each(|row| assert_fields(row, &json!({"trend": "growing", "leaking": true})));
    assert_eq!(found_at(&trace.report).len(), 3);
    assert_eq!(gates(&trace, &[])?, [Some(3); 2]);
    Ok(())
}

#[test]
fn a_healthy_job_is_silent_and_passes() -> Result<()> {
    let program = handles()?.arg("healthy");
    for trace in [harness::attach(&program, &[])?, harness::run(&program, &[])?] {
        assert_eq!(by_place(&trace.report, "count"), trace.totals);
        assert_eq!(by_place(&trace.report, "released_by")["in_own_context"], "cuCtxDestroy");
        assert_fields(&trace.report, &json!({"findings": [], "quality": {"complete": true, "unknown_frees": 0}}));
        assert_eq!(gates(&trace, &[])?, [Some(0); 2]);
    }
    Ok(())
}

#[test]
fn lost_destructions_leave_handles_uncertain() -> Result<()> {
    let trace = harness::attach_frozen(&handles()?.arg("burst"), &["--buffer", "64KiB", "--stacks", "none"])?;
    let [row] = rows(&trace.report["handles"]) else { panic!("{}", trace.report["handles"]) };
    assert!(number(&row["count"]) > 256, "the first creations fit in the buffer: {row}");
    assert_fields(row, &json!({"uncertain": row["count"], "leaking": false}));
    assert!(found_at(&trace.report).is_empty());
    assert_eq!(gates(&trace, &[])?, [Some(1); 2]);
    Ok(())
}

#[test]
fn a_green_context_has_its_device() -> Result<()> {
    let trace = harness::attach(&handles()?.arg("green"), &[])?;
    assert_eq!(trace.report.leak_through("green")["device"], 1);
    Ok(())
}
