//! The NVML sampler, on the stand-in, whose readings are in `tests/README.md`.

use std::path::Path;

use anyhow::Result;
use gputrace_testkit::{Cuda, devices, standins, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Report, Tracer, assert_fields, rows, text};

const GIB: f64 = (1u64 << 30) as f64;

/// Traces a leak of 1 GiB with the stand-in set up by `variables`, until the saved report satisfies `sampled`.
fn trace_leak(variables: &[(&str, &str)], sampled: impl Fn(&Report) -> bool) -> Result<Report> {
    trace_leak_on(&harness::scratch()?.path().join("state"), variables, sampled)
}

/// Processes that are given the same `state` share their devices.
fn trace_leak_on(state: &Path, variables: &[(&str, &str)], sampled: impl Fn(&Report) -> bool) -> Result<Report> {
    let nvml = standins(Cuda::V13)?.nvml;
    let mut workload = workloads::many_stacks()?.args(["--paths", "0"]).env("STANDIN_STATE", state).spawn()?;
    let tracer = Tracer::start("attach", |command| {
        command.arg(format!("--pid={}", workload.pid())).args(["--sample-interval", "20ms", "--nvml-lib"]).arg(nvml);
        command.env("STANDIN_STATE", state).envs(variables.iter().copied());
    })?;
    harness::work(&mut workload)?;
    tracer.wait_saved("NVML's answer", sampled)?;
    let report = tracer.stop()?.report;
    report.assert_complete();
    assert_eq!(report.leak_through("large_leak")["bytes"], 1 << 30);
    Ok(report)
}

fn metric<'a>(report: &'a Report, gpu: usize, name: &str) -> &'a Value {
    &report["gpus"][gpu]["metrics"][name]
}

#[test]
fn every_device_has_its_readings_and_the_process_its_memory() -> Result<()> {
    let report = trace_leak(&[("STANDIN_DEVICES", "2"), ("STANDIN_NVML_THROTTLE", "hw_thermal,idle")], |report| {
        metric(report, 0, "process_memory_bytes")["max"] == GIB
            && metric(report, 0, "memory_used_bytes")["max"] == GIB
            && [0, 1].into_iter().all(|gpu| {
                metric(report, gpu, "nvlink_tx_bytes_per_second").is_object()
                    && metric(report, gpu, "pcie_rx_bytes_per_second").is_object()
            })
    })?;
    assert_eq!(rows(&report["gpus"]).len(), 2);
    assert_ne!(report["gpus"][0]["uuid"], report["gpus"][1]["uuid"]);
    for (gpu, index) in [(0, 0.0), (1, 1.0)] {
        assert_eq!(report["gpus"][gpu]["name"], "Stand-in GPU");
        for (name, value) in [
            ("utilization_percent", 73.0 + index),
            ("memory_utilization_percent", 41.0 + index),
            ("sm_clock_mhz", 1410.0 + index),
            ("memory_clock_mhz", 1215.0 + index),
            ("temperature_celsius", 61.0 + index),
            ("memory_total_bytes", 16.0 * GIB),
            ("sm_clock_max_mhz", 1980.0 + index),
            ("pcie_tx_bytes_per_second", (3000.0 + index) * 1024.0),
            ("pcie_rx_bytes_per_second", (5000.0 + index) * 1024.0),
            ("pcie_generation", 4.0),
            ("pcie_lanes", 16.0),
            ("nvlink_tx_bytes_per_second", 12.0 * 1024e6),
            ("nvlink_rx_bytes_per_second", 24.0 * 1024e6),
            ("nvlink_links", 12.0),
            ("nvlink_speed_bytes_per_second", 25e9),
            ("ecc_corrected_errors", 7.0 + index),
            ("ecc_uncorrected_errors", 1.0 + index),
            ("throttled_percent", 100.0),
            ("throttle_hw_thermal_percent", 100.0),
            ("throttle_idle_percent", 100.0),
            ("throttle_power_cap_percent", 0.0),
        ] {
            let reading = metric(&report, gpu, name);
            let is_near = |part: &str| reading[part].as_f64().is_some_and(|it| (it - value).abs() <= value * 1e-9);
            assert!(is_near("mean") && is_near("max"), "{name} of GPU {gpu}: {reading}, not {value}");
        }
    }
    assert_eq!(metric(&report, 0, "power_watts")["max"], 215.0);
    assert_eq!(metric(&report, 0, "power_limit_watts")["max"], 400.0);
    assert_eq!(metric(&report, 0, "memory_free_bytes")["last"], 15.0 * GIB);
    assert_eq!(report["gpus"][0]["compute_capability"], json!([8, 0]));
    // Samples can go on for a moment after the run has ended.
    let most_joules = 215.0 * (harness::number(&report["run"]["elapsed_ns"]) as f64 / 1e9 + 10.0);
    let joules = metric(&report, 0, "energy_joules")["last"].as_f64();
    assert!(joules.is_some_and(|joules| joules > 0.0 && joules < most_joules), "{joules:?}");
    assert!(metric(&report, 1, "process_memory_bytes").is_null() && report["nvml_absent"].is_null());
    Ok(())
}

#[test]
fn the_second_process_on_a_device_is_found_on_the_first_drivers_of_535() -> Result<()> {
    let dir = harness::scratch()?;
    let state = dir.path().join("state");
    let mut first = devices::device_memory()?.arg("1").env("STANDIN_STATE", &state).spawn()?;
    harness::work(&mut first)?;
    let is_found = |report: &Report| metric(report, 0, "process_memory_bytes")["max"] == GIB;
    trace_leak_on(&state, &[("STANDIN_NVML_EARLY_535", "1")], is_found).map(drop)
}

#[test]
fn refused_fields_are_null() -> Result<()> {
    let refused =
        [("STANDIN_NVML_UNSUPPORTED", "utilization,power,process_memory,name,throttle,ecc,nvlink_throughput")];
    let report = trace_leak(&refused, |report| metric(report, 0, "memory_used_bytes")["max"] == GIB)?;
    let metrics = json!({"utilization_percent": null, "power_watts": null, "process_memory_bytes": null,
                         "throttled_percent": null, "ecc_corrected_errors": null, "nvlink_tx_bytes_per_second": null,
                         "nvlink_links": {"max": 12.0}, "temperature_celsius": {"max": 61.0}});
    assert_fields(&report["gpus"][0], &json!({"name": null, "metrics": metrics}));
    Ok(())
}

#[test]
fn without_a_driver_one_line_says_why() -> Result<()> {
    let report = trace_leak(&[("STANDIN_NVML_INIT_ERROR", "9")], |report| report["nvml_absent"].is_string())?;
    assert!(rows(&report["gpus"]).is_empty() && report.notes("driver is not loaded"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn without_the_library_one_line_says_why() -> Result<()> {
    let mut workload = workloads::deep_stack()?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--nvml-lib", "/nonexistent/libnvidia-ml.so.1"])?;
    harness::work(&mut workload)?;
    tracer.wait_saved("the reason", |report| report["nvml_absent"].is_string())?;
    let trace = tracer.stop()?;
    assert!(text(&trace.report["nvml_absent"]).contains("--nvml-lib"));
    assert_eq!(trace.output.stdout.lines().filter(|line| line.contains("NVML cannot be loaded")).count(), 1);
    assert_eq!(trace.report.leaks().len(), 1);
    Ok(())
}

#[test]
fn a_hang_holds_up_neither_events_nor_the_exit() -> Result<()> {
    let report = trace_leak(&[("STANDIN_NVML_HANG", "init")], |report| !report.leaks().is_empty())?;
    assert!(report.notes("NVML"), "{}", report["quality"]);
    trace_leak(&[("STANDIN_NVML_HANG", "shutdown")], |report| metric(report, 0, "power_watts").is_object()).map(drop)
}

#[test]
fn a_query_that_hangs_or_is_slow_holds_up_no_other() -> Result<()> {
    let report = trace_leak(&[("STANDIN_NVML_HANG", "utilization"), ("STANDIN_NVML_SLOW", "energy")], |report| {
        report.notes("utilization of GPU 0")
            && metric(report, 0, "process_memory_bytes")["max"] == GIB
            && metric(report, 0, "energy_joules").is_object()
    })?;
    assert!(metric(&report, 0, "utilization_percent").is_null() && report["nvml_absent"].is_null());
    Ok(())
}

#[test]
fn a_gpu_that_is_slow_to_initialise_is_named_and_sampled_once_it_is() -> Result<()> {
    for (field, is_waiting) in [("handle", "/gpus/0/index"), ("init", "/nvml_absent")] {
        let dir = harness::scratch()?;
        let warm = dir.path().join("warm");
        let report =
            trace_leak(&[("STANDIN_NVML_COLD", field), ("STANDIN_NVML_WARM", &warm.to_string_lossy())], |report| {
                if report.pointer(is_waiting).is_some_and(|value| !value.is_null()) {
                    std::fs::write(&warm, "").expect("the folder is the test's own");
                }
                report["gpus"][0]["uuid"].is_string() && metric(report, 0, "power_watts").is_object()
            })?;
        assert_fields(&report["gpus"][0], &json!({"name": "Stand-in GPU", "compute_capability": [8, 0]}));
        assert!(report["nvml_absent"].is_null(), "{}", report["quality"]);
        assert!(field != "init" || report.notes("first GPU samples are missing"), "{}", report["quality"]);
    }
    Ok(())
}
