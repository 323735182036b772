//! Each finding, with a workload that raises it and a near miss that does not. `gputrace explain`.

use std::collections::BTreeSet;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, devices, standins};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{self, Report, Tracer, functions, gputrace, number, output, rows, text};

/// Every rule has had time to fire once a workload has been at work for this long.
const LONG_ENOUGH_NS: u64 = 3_000_000_000;

struct Habits(Tracer, #[allow(dead_code, reason = "it holds the stand-ins' state")] TempDir);

impl Habits {
    fn start(habits: &str, variables: &[(&str, &str)]) -> Result<Self> {
        let (dir, nvml) = (harness::scratch()?, standins(Cuda::V13)?.nvml);
        let program = devices::habits(Linkage::Shared(Cuda::V13))?.args(habits.split(' '));
        let program = variables.iter().fold(program, |program, (name, value)| program.env(name, value));
        let flags = ["--stacks", "all", "--sample-interval", "50ms", "--nvml-lib", &nvml.to_string_lossy()];
        Ok(Self(Tracer::run(&program.env("STANDIN_STATE", dir.path().join("state")), &flags)?, dir))
    }

    /// The first report of which `is_ready` holds.
    fn until(self, what: &str, is_ready: impl Fn(&Report) -> bool) -> Result<Report> {
        let mut last = Value::Null;
        let report = harness::wait_for(what, || {
            std::thread::sleep(std::time::Duration::from_millis(250));
            let report = Report::of(&self.0.capture).ok().inspect(|report| last = report["findings"].clone());
            Ok(report.filter(|report| is_ready(report) && has_its_names(report)))
        });
        self.0.finish()?;
        report.map_err(|error| error.context(format!("the last findings were {last:#}")))
    }

    fn raises(self, expected: &[&str]) -> Result<Report> {
        self.until(&expected.join(", "), |report| kinds(report) == expected.iter().copied().collect())
    }

    /// Asserts that after long enough it has only the findings that are `expected`.
    fn misses(self, expected: &[&str]) -> Result<Report> {
        let report = self.until("a long enough run", |report| {
            let points = report["reconciliation"][0]["over_time"].as_array().map_or(&[][..], Vec::as_slice);
            let times =
                points.first().zip(points.last()).map(|(first, last)| [first, last].map(|it| number(&it["at_ns"])));
            times.is_some_and(|[first, last]| last - first >= LONG_ENOUGH_NS)
                && kinds(report).is_superset(&expected.iter().copied().collect())
        })?;
        assert_eq!(kinds(&report), expected.iter().copied().collect(), "{:#}", report["findings"]);
        Ok(report)
    }
}

/// Names are looked up on a thread of their own, so a capture that is still being written can lack them.
fn has_its_names(report: &Report) -> bool {
    let mut frames = rows(&report["findings"]).iter().flat_map(harness::frames);
    frames.all(|frame| frame["module"] != "habits" || frame["function"].is_string())
}

fn kinds(report: &Report) -> BTreeSet<&str> {
    rows(&report["findings"]).iter().map(|finding| text(&finding["kind"])).collect()
}

/// Asserts that the finding says `words`, and that its stack passes through `function`.
#[track_caller]
fn check<'a>(report: &'a Report, kind: &str, words: &str, function: Option<&str>) -> &'a Value {
    let finding = rows(&report["findings"]).iter().find(|finding| finding["kind"] == kind).unwrap_or(&Value::Null);
    assert!(text(&finding["message"]).contains(words), "{finding:#}");
    assert!(!text(&finding["evidence"]).is_empty() && !text(&finding["advice"]).is_empty());
    assert!(function.is_none_or(|function| functions(finding).contains(&function)), "{finding:#}");
    finding
}

#[test]
fn findings_about_memory_and_throttling() -> Result<()> {
    let slow_free = ("STANDIN_FREE_US", "1000");
    let raising = Habits::start(
        "leak fill_pool allocate_often hide_much rest",
        &[slow_free, ("STANDIN_NVML_THROTTLE", "power_cap")],
    )?;
    let missing = Habits::start(
        "fill_cache grow_pool allocate_seldom hide_a_context rest",
        &[slow_free, ("STANDIN_NVML_THROTTLE", "idle,clock_setting")],
    )?;
    let report =
        raising.raises(&["growing_leak", "levelled_pool", "hot_allocation", "unexplained_memory", "throttling"])?;
    check(&report, "growing_leak", "GPU 0 will be full in about", Some("leak"));
    check(&report, "levelled_pool", "levelled off at 512.0 KiB; what is held inside it is not seen", Some("fill_pool"));
    check(&report, "hot_allocation", "allocate_often (habits.c:", Some("allocate_often"));
    check(&report, "unexplained_memory", "2.0 GiB", None);
    check(&report, "throttling", "100% of the time, mostly by its power cap", None);
    assert_eq!([0, 4].map(|rank| text(&report["findings"][rank]["kind"])), ["growing_leak", "levelled_pool"]);
    check(&missing.misses(&["growing_pool"])?, "growing_pool", "CUB's pool", Some("grow_pool"));
    Ok(())
}

#[test]
fn findings_about_copies() -> Result<()> {
    let speed = [("STANDIN_COPY_BYTES_PER_US", "1000")];
    let raising = Habits::start("copy_pageable copy_tiny", &speed)?;
    let missing = Habits::start("copy_pinned copy_small rest", &speed)?;
    let report = raising.raises(&["pageable_copies", "tiny_copies"])?;
    check(&report, "pageable_copies", "pageable memory", Some("copy_pageable"));
    check(&report, "tiny_copies", "under 4.0 KiB", Some("copy_tiny"));
    missing.misses(&[]).map(drop)
}

#[test]
fn a_busy_host_and_a_spinning_wait_are_told_apart_from_each_other_and_from_sleep() -> Result<()> {
    let idle = [("STANDIN_NVML_UTILIZATION", "5")];
    let busy = Habits::start("launch compute", &idle)?;
    let spinning = Habits::start("launch spin_in_waits wait_for_device", &idle)?;
    let missing = Habits::start("launch rest sleep_in_waits wait_for_device", &idle)?;
    let report = spinning.misses(&["spinning_wait"])?;
    check(&report, "spinning_wait", "cudaDeviceSynchronize spins", Some("wait_for_device"));
    // Beside other tests it may be found preempted too, which has no stack.
    let has_stall = |report: &Report| report.findings("host_stall").iter().any(|it| it["stack"].is_array());
    let report = busy.until("a stall", |it| kinds(it) == ["idle_gpu", "host_stall"].into() && has_stall(it))?;
    check(&report, "idle_gpu", "GPU 0 is idle 95% of the time", Some("compute"));
    let mut stalls = report.findings("host_stall").into_iter().filter(|it| it["stack"].is_array());
    assert!(
        stalls.all(|it| it["place"]["file"].is_string() && functions(it).contains(&"compute")),
        "{:#}",
        report["findings"]
    );
    missing.misses(&[]).map(drop)
}

#[test]
fn host_memory_that_grows_throughout_is_told_from_a_cache_that_has_filled() -> Result<()> {
    let [raising, missing] = ["hoard", "fill_host_cache"].map(|it| Habits::start(&format!("launch rest {it}"), &[]));
    let report = raising?.raises(&["growing_host_memory"])?;
    let finding = check(&report, "growing_host_memory", "MiB/s", None);
    assert!(text(&finding["advice"]).contains("gputrace dump") && text(&finding["advice"]).contains("--host"));
    let elapsed_ns = |report: &Report| number(&report["run"]["elapsed_ns"]);
    let missed = missing?.until("as long a run", |missed| elapsed_ns(missed) >= elapsed_ns(&report))?;
    assert!(kinds(&missed).is_empty(), "{:#}", missed["findings"]);
    Ok(())
}

#[test]
fn gaps_at_start_up_are_no_stall() -> Result<()> {
    let report = Habits::start("load_first launch_many rest", &[])?
        .until("many launches", |report| report.counts().get("cuLaunchKernel").is_some_and(|count| *count > 20_000))?;
    let computing = rows(&report["gaps"]).iter().filter(|gap| gap["cause"] == "cpu" || gap["cause"] == "preempted");
    assert!(harness::sum(computing, "silent_ns") > 1_000_000_000, "{:#}", report["gaps"]);
    assert!(kinds(&report).is_empty(), "{:#}", report["findings"]);
    Ok(())
}

#[test]
fn no_verdict_is_drawn_from_a_refused_metric() -> Result<()> {
    let variables = [
        ("STANDIN_NVML_UTILIZATION", "5"),
        ("STANDIN_NVML_THROTTLE", "power_cap"),
        ("STANDIN_NVML_UNSUPPORTED", "utilization,throttle,process_memory,memory"),
    ];
    let report = Habits::start("launch compute hide_much leak", &variables)?.misses(&["growing_leak", "host_stall"])?;
    assert!(!text(&report.findings("growing_leak")[0]["message"]).contains("full"));
    assert!(report["reconciliation"][0]["unexplained_bytes"].is_null());
    Ok(())
}

#[test]
fn explain_says_what_a_term_means_and_what_it_does_not() -> Result<()> {
    let explain = |words: &[&str]| output(gputrace().arg("explain").args(words));
    let entry = explain(&["SM", "clock"])?.success()?.stdout;
    assert!(entry.contains("multiprocessors") && entry.contains("is not"), "{entry}");
    assert_eq!(explain(&["sm_clock_mhz"])?.stdout, entry);
    assert!(explain(&[])?.success()?.stdout.contains("unexplained"));
    let unknown = explain(&["utilisation"])?;
    assert!(unknown.status.code() == Some(1) && unknown.stderr.contains("Did you mean utilization"), "{unknown:?}");
    Ok(())
}
