//! A GPU that has no memory but the host's, as on GB10, and one whose query for its memory merely fails.

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, devices, standins};
use serde_json::json;

use crate::harness::{self, Report, Selftest, Trace, Tracer, assert_fields, gputrace, number, output, rows, text};

const INTEGRATED: (&str, &str) = ("STANDIN_INTEGRATED", "1");
const NOTE: &str = "GPU 0 shares the host's memory";
/// Every rule has had time to fire once NVML has listed a workload for this long.
const LONG_ENOUGH_NS: u64 = 3_000_000_000;

/// Traces some habits until NVML has listed them for long enough, and `is_ready` holds. Returns the metrics too.
fn trace(habits: &str, (name, value): (&str, &str), is_ready: fn(&Report) -> bool) -> Result<(Trace, String)> {
    let (dir, nvml) = (harness::scratch()?, standins(Cuda::V13)?.nvml);
    let program = devices::habits(Linkage::Shared(Cuda::V13))?.args(habits.split(' ')).env(name, value);
    let flags = ["--sample-interval=50ms", "--listen=127.0.0.1:0", "--nvml-lib", &nvml.to_string_lossy()];
    let mut tracer = Tracer::run(&program.env("STANDIN_STATE", dir.path().join("state")), &flags)?;
    tracer.wait_saved("a long enough run", |report| {
        let points = report["reconciliation"][0]["over_time"].as_array().map_or(&[][..], Vec::as_slice);
        let span =
            points.first().zip(points.last()).map(|(first, last)| number(&last["at_ns"]) - number(&first["at_ns"]));
        span >= Some(LONG_ENOUGH_NS) && is_ready(report)
    })?;
    let metrics = harness::curl(&[&harness::metrics_url(&mut tracer.process)?])?;
    Ok((tracer.finish()?, metrics))
}

fn kinds(report: &Report) -> Vec<&str> {
    rows(&report["findings"]).iter().map(|finding| text(&finding["kind"])).collect()
}

#[test]
fn a_leak_is_found_and_no_view_has_what_is_unknown() -> Result<()> {
    let (Trace { report, output: printed, capture, dir: _dir, .. }, metrics) =
        trace("leak hide_much rest", INTEGRATED, |report| kinds(report).contains(&"growing_leak"))?;
    report.assert_complete();
    let leak = report.findings("growing_leak")[0];
    assert!(!text(&leak["message"]).contains("full") && text(&leak["evidence"]).contains("is unknown"), "{leak}");
    assert!(!kinds(&report).contains(&"unexplained_memory"), "{}", report["findings"]);

    let readings = &report["gpus"][0]["metrics"];
    assert_fields(readings, &json!({"memory_used_bytes": null, "memory_free_bytes": null, "memory_total_bytes": null}));
    let host_bytes = rustix::system::sysinfo().totalram as f64;
    assert!(
        readings["host_available_bytes"]["max"].as_f64().is_some_and(|it| (1e6..host_bytes).contains(&it)),
        "{readings}"
    );
    let balance = &report["reconciliation"][0];
    assert!(number(&balance["peak_nvml_bytes"]) >= 2 << 30, "{balance}");
    assert_fields(balance, &json!({"unexplained_bytes": null, "overcounted_bytes": null, "before_attach_bytes": null}));

    assert!(report.notes(NOTE) && printed.stderr.contains("shares the host's memory, of which"), "{printed:?}");
    for (format, words) in
        [("text", "host memory available"), ("csv", "host_available_bytes"), ("html", "NVML gives no total")]
    {
        let page =
            output(gputrace().arg("report").arg(&capture).args(["--format", format, "-o", "-"]))?.success()?.stdout;
        assert!(page.contains(words) && !page.contains("will be full in"), "{format}");
    }
    harness::lint(&metrics)?;
    let has = |name: &str| metrics.lines().any(|line| line.starts_with(&format!("gputrace_gpu_{name}_bytes{{")));
    let names = ["host_available", "process_memory", "memory_used", "memory_free", "memory_total"];
    assert_eq!(names.map(has), [true, true, false, false, false], "{metrics}");
    Ok(())
}

#[test]
fn a_healthy_job_raises_no_alarm() -> Result<()> {
    let report = trace("fill_cache allocate_seldom hide_a_context rest", INTEGRATED, |_| true)?.0.report;
    assert!(report.notes(NOTE) && kinds(&report).is_empty(), "{}", report["findings"]);
    Ok(())
}

#[test]
fn a_query_that_fails_is_not_taken_for_shared_memory() -> Result<()> {
    let report =
        trace("fill_cache allocate_seldom hide_a_context rest", ("STANDIN_NVML_FAIL", "memory"), |_| true)?.0.report;
    let readings = &report["gpus"][0]["metrics"];
    assert!(readings["memory_total_bytes"].is_null() && readings.get("host_available_bytes").is_none(), "{readings}");
    assert!(!report.notes(NOTE) && report["reconciliation"][0]["unexplained_bytes"].is_number());
    Ok(())
}

#[test]
fn doctor_says_so_only_of_such_a_gpu() -> Result<()> {
    for (integrated, says) in [("1", true), ("0", false)] {
        let mut doctor = gputrace();
        doctor.env(INTEGRATED.0, integrated).args(["doctor", "--nvml-lib"]).arg(standins(Cuda::V13)?.nvml);
        let page = output(&mut doctor)?.success()?.stdout;
        assert_eq!(page.contains("shares the host's memory"), says, "{page}");
    }
    Ok(())
}

#[test]
fn the_selftest_passes_and_leaves_out_what_needs_the_total() -> Result<()> {
    let selftest = Selftest::run(Selftest::of("nvml,devices,memory,pools")?.env(INTEGRATED.0, INTEGRATED.1))?;
    let unchecked = [
        "nvml: its memory",
        "devices: a second device",
        "devices: traced bytes in that figure",
        "devices: memory_total_bytes of device 0",
    ];
    selftest.assert_passed("nvml,devices,memory,pools", &unchecked);
    Ok(())
}
