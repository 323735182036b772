//! Statuses other than 0: failures, and the answers that are none.

use anyhow::Result;
use gputrace_testkit::handles::{late_destructor, statuses};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, assert_fields, entries, number, rows, text};

fn failing(report: &Report) -> Vec<&Value> {
    rows(&report["findings"]).iter().filter(|finding| finding["kind"] == "failing_calls").collect()
}

#[track_caller]
fn assert_no_errors(report: &Report) {
    report.assert_complete();
    rows(&report["calls"]).iter().for_each(|call| assert_fields(call, &json!({"errors": 0, "error_codes": []})));
    assert!(failing(report).is_empty());
}

#[test]
fn a_function_that_keeps_failing_is_a_finding() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&statuses()?.arg("register"), &[])?;
    let [finding] = failing(&report)[..] else { panic!("{:#}", report["findings"]) };
    let (failed, calls) = (&totals["failed"], &totals["calls"]);
    let message =
        format!("{failed} of {calls} calls of cudaHostRegister failed with cudaErrorHostMemoryAlreadyRegistered.");
    assert_fields(finding, &json!({"message": message, "place": {"function": "pin_again"}}));
    Ok(())
}

#[test]
fn polls_are_waits_and_not_ready_is_no_error() -> Result<()> {
    let Trace { report, totals, .. } =
        harness::attach(&statuses()?.arg("poll").env("STANDIN_BLOCK_NS", "30000000"), &[])?;
    assert_no_errors(&report);
    assert_eq!(entries(&totals).len(), 4);
    for (name, own) in entries(&totals) {
        assert_eq!(report.call(name)["count"], own["calls"]);
        assert_fields(&report.call(name)["answers"][0], &json!({"code": 600, "count": own["not_ready"]}));
        let wait = rows(&report["waits"]).iter().find(|wait| wait["name"] == **name).expect("it has waited");
        assert_eq!(wait["polling"], true);
        assert!((1..=number(&own["ns"])).contains(&number(&wait["total_ns"])), "{wait} against {own}");
    }
    Ok(())
}

#[test]
fn the_teardown_at_exit_is_no_error() -> Result<()> {
    let program = statuses()?.arg("exit");
    let report = harness::run(&program, &[])?.report;
    assert_no_errors(&report);
    assert_eq!(report["handles"], json!([]));
    assert_eq!(text(&report.call("cuStreamDestroy")["answers"][0]["name"]), "CUDA_ERROR_DEINITIALIZED");
    assert!(!report.counts().contains_key("cuLibraryUnload"), "the runtime's own calls are not the program's");

    // Without probes in the runtime, its calls cannot be told from the program's.
    let report = harness::run(&program, &["--layers", "driver"])?.report;
    assert_no_errors(&report);
    assert_eq!(report["handles"], json!([]));
    for name in ["cuLibraryUnload", "cuDevicePrimaryCtxRelease"] {
        assert_fields(&report.call(name)["answers"][0], &json!({"code": 4, "count": 1}));
    }

    let report = harness::run(&late_destructor()?, &[])?.report;
    assert_no_errors(&report);
    assert_eq!(report.call("cuModuleUnload")["answers"][0]["code"], 4);
    Ok(())
}
