//! NVML's readings beside the ledger and the calls, and the process's counters.

use std::time::Duration;

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, Workload, devices, guest, standins};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{self, Report, Tracer, assert_fields, entries, number, rows};

const MIB: u64 = 1 << 20;

/// Attaches to a workload on three stand-in devices.
fn attach(program: Program) -> Result<(Workload, Tracer, TempDir)> {
    let (dir, nvml) = (harness::scratch()?, standins(Cuda::V13)?.nvml);
    let state = dir.path().join("state");
    let workload = program.env("STANDIN_STATE", &state).env("STANDIN_DEVICES", "3").spawn()?;
    // A GPU that misses a sample cannot be ruled out.
    let interval = format!("--sample-interval={}ms", guest::scaled(Duration::from_millis(20)).as_millis());
    let tracer = Tracer::start("attach", |command| {
        command.arg(format!("--pid={}", workload.pid())).args([&interval, "--nvml-lib"]).arg(nvml);
        command.env("STANDIN_STATE", &state).env("STANDIN_DEVICES", "3");
    })?;
    Ok((workload, tracer, dir))
}

fn uuid(index: u32) -> String {
    format!("GPU-00000000-0000-0000-0000-{index:012x}")
}

#[test]
fn nvmls_figure_is_split_and_a_slow_call_has_its_devices_state() -> Result<()> {
    let program = devices::device_memory()?.args(["--early", "100", "--hidden", "30", "7"]);
    let (mut workload, tracer, _dir) =
        attach(program.env("CUDA_VISIBLE_DEVICES", "1").env("STANDIN_SYNC_US", "300000"))?;
    tracer.wait_saved("a first figure", |report| report["reconciliation"][0]["traced_bytes"] == 0)?;
    harness::work(&mut workload)?;
    tracer.wait_saved("the last figure", |report| report["reconciliation"][0]["traced_bytes"] == 7 * MIB)?;
    let report = tracer.stop()?.report;

    let balance = |traced: u64, hidden: u64| {
        json!({"nvml_bytes": (100 + traced + hidden) * MIB, "traced_bytes": traced * MIB,
               "before_attach_bytes": 100 * MIB, "unexplained_bytes": hidden * MIB, "overcounted_bytes": 0})
    };
    let row = &report["reconciliation"][0];
    assert_fields(row, &balance(7, 30));
    assert_fields(&row["over_time"][0], &balance(0, 0));
    assert_fields(row, &json!({"pid": workload.pid(), "gpus": [1]}));

    let slow = rows(&report["slow_calls"]).iter().find(|call| call["name"] == "cudaDeviceSynchronize");
    let slow = slow.unwrap_or(&Value::Null);
    assert!(number(&slow["duration_ns"]) >= 300_000_000 && rows(&slow["gpus"]).len() == 1, "{slow}");
    assert_fields(
        &slow["gpus"][0],
        &json!({"index": 1, "metrics": {"utilization_percent": 74.0, "sm_clock_mhz": 1411.0}}),
    );
    Ok(())
}

/// The rows of `cuda_devices`, once the process has been sampled with all its blocks.
fn devices_of(program: Program, mib: &[u64]) -> Result<Vec<Value>> {
    let (mut workload, tracer, _dir) = attach(program.args(mib.iter().map(u64::to_string)))?;
    harness::work(&mut workload)?;
    let is_whole = |point: &&Value| point["traced_bytes"] == mib.iter().sum::<u64>() * MIB;
    tracer.wait_saved("two figures", |report| {
        report["reconciliation"][0]["over_time"].as_array().is_some_and(|all| all.iter().filter(is_whole).count() > 1)
    })?;
    Ok(rows(&tracer.stop()?.report["cuda_devices"]).to_vec())
}

#[test]
fn reordered_devices_are_identified_by_uuid() -> Result<()> {
    let started_with = |list: &str| anyhow::Ok(devices::device_memory()?.env("CUDA_VISIBLE_DEVICES", list));
    for program in [
        started_with("2,0,1")?,
        started_with(&[2, 0, 1].map(uuid).join(","))?,
        started_with("0,1,2")?.args(["--setenv", "2,0,1"]),
    ] {
        let found = devices_of(program, &[20, 30, 10])?;
        let found: Vec<_> = found.iter().map(|row| json!([row["device"], row["uuid"], row["ambiguous"]])).collect();
        assert_eq!(found, [(0, 2), (1, 0), (2, 1)].map(|(ordinal, gpu)| json!([ordinal, uuid(gpu), false])));
    }
    Ok(())
}

#[test]
fn devices_that_nothing_tells_apart_are_ambiguous() -> Result<()> {
    let program = devices::device_memory()?.env("CUDA_VISIBLE_DEVICES", "0,2").args(["--setenv", "2,0"]);
    let found = devices_of(program, &[10, 10])?;
    assert_eq!(found.len(), 2);
    for row in &found {
        assert_fields(row, &json!({"uuid": null, "ambiguous": true, "candidates": [0, 2], "visible_devices": "0,2"}));
    }
    Ok(())
}

#[test]
fn the_counters_are_the_kernels_over_all_threads_and_no_other_variable_is_kept() -> Result<()> {
    let mut workload = devices::busy_process()?.env("API_TOKEN", "not-for-captures").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--sample-interval", "20ms"])?;
    tracer.wait_saved("a first sample", |report| report["process_counters"][0]["user_ns"].is_number())?;
    harness::work(&mut workload)?;
    let trace = tracer.stop()?;
    let (report, expected): (&Report, Value) = (&trace.report, workload.totals()?);
    let row = &report["process_counters"][0];

    // Times come in ticks of 10 ms, and the workload goes on for a moment after it has counted.
    let slacks =
        [("user_ns", 30_000_000), ("system_ns", 30_000_000), ("minor_faults", 100), ("voluntary_switches", 20)];
    for (name, slack) in slacks {
        assert!(number(&row[name]).abs_diff(number(&expected[name])) <= slack, "{name}: {}, not {expected}", row[name]);
    }
    assert_fields(&row["threads"], &json!({"min": 1, "last": expected["threads"]}));
    assert_fields(&row["memory"]["VmLck"], &json!({"min": 0, "last": expected["locked_bytes"]}));
    let anonymous = &row["memory"]["RssAnon"];
    assert!(
        (number(&anonymous["last"]) - number(&anonymous["min"])).abs_diff(number(&expected["touched_bytes"])) < 2 * MIB
    );

    let status = std::fs::read_to_string(format!("/proc/{}/status", workload.pid()))?;
    let names = status.lines().filter_map(|line| Some(line.split_once(':')?.0));
    let mut names: Vec<_> = names.filter(|name| name.starts_with("Vm") || name.starts_with("Rss")).collect();
    names.sort_unstable();
    assert_eq!(entries(&row["memory"]).keys().collect::<Vec<_>>(), names);

    let faults = rows(&row["over_time"]).iter().filter_map(|point| point["minor_faults"].as_u64());
    assert_eq!(faults.sum::<u64>(), number(&row["minor_faults"]));
    assert_eq!(row["over_time"][0]["threads"], 1);
    assert!(report["load_average"]["last"].is_number());
    assert!(!report.to_string().contains("not-for-captures"));
    Ok(())
}
