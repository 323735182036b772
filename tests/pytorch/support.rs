//! What the tests of tensors share.

use std::fs;

use anyhow::Result;
use gputrace_testkit::{Program, torch};
use serde_json::Value;

use crate::harness::{self, Output, Report, Trace, Tracer, rows, text};

/// The kinds of finding that are about memory, or that its allocator could raise.
const MEMORY_FINDINGS: [&str; 11] = [
    "growing_handles",
    "failing_calls",
    "growing_tensors",
    "growing_leak",
    "growing_pool",
    "levelled_pool",
    "lost_memory",
    "out_of_memory",
    "fragmentation",
    "unexplained_memory",
    "hot_allocation",
];

/// As [`harness::attach`], with the stand-in NVML, whose last sample is of the workload as it ended.
pub fn attach_with_nvml(program: Program) -> Result<Trace> {
    let (dir, nvml) = (harness::scratch()?, torch::Release::current()?.standins()?.nvml);
    let program = program.env("STANDIN_STATE", dir.path().join("state"));
    let mut workload = program.spawn()?;
    let tracer = Tracer::start("attach", |command| {
        command.arg(format!("--pid={}", workload.pid())).args(["--sample-interval", "50ms", "--nvml-lib"]).arg(nvml);
        command.envs(program.env.iter().filter(|(name, _)| name.starts_with("STANDIN_")));
    })?;
    harness::work(&mut workload)?;
    let elapsed_ns = |report: &Report| harness::number(&report["run"]["elapsed_ns"]);
    tracer.wait_saved("a first interval", |_| true)?;
    let done_ns = elapsed_ns(&Report::of(&tracer.capture)?);
    tracer.wait_saved("a later sample", |report| elapsed_ns(report) > done_ns + 700_000_000)?;
    Ok(Trace { totals: workload.totals()?, ..tracer.stop()? })
}

pub fn memory_findings(report: &Report) -> Vec<&Value> {
    rows(&report["findings"]).iter().filter(|finding| MEMORY_FINDINGS.contains(&text(&finding["kind"]))).collect()
}

#[track_caller]
pub fn only_finding(report: &Report) -> &Value {
    let [finding] = memory_findings(report)[..] else { panic!("{:#?}", messages(report)) };
    finding
}

#[track_caller]
pub fn assert_silent(report: &Report) {
    assert!(memory_findings(report).is_empty(), "{:#?}", messages(report));
}

pub fn messages(report: &Report) -> Vec<&str> {
    rows(&report["findings"]).iter().map(|finding| text(&finding["message"])).collect()
}

/// Whether a place is this line of a workload.
pub fn is_at(place: &Value, script: &str, line: &Value) -> bool {
    place["file"].as_str().is_some_and(|file| file.ends_with(&format!("/{script}"))) && place["line"] == *line
}

/// The row of `tensors.sites` for a line of a workload and a device.
#[track_caller]
pub fn tensors_at<'a>(report: &'a Report, script: &str, line: &Value, device: u64) -> &'a Value {
    let sites = rows(&report["tensors"]["sites"]);
    let found: Vec<_> =
        sites.iter().filter(|row| is_at(&row["place"], script, line) && row["device"] == device).collect();
    let [row] = found[..] else {
        panic!("line {line} among {:?}", sites.iter().map(|it| &it["place"]).collect::<Vec<_>>())
    };
    row
}

/// Runs `gputrace report` on a trace.
pub fn report(trace: &Trace, flags: &[&str]) -> Result<Output> {
    harness::output(harness::gputrace().arg("report").arg(&trace.capture).args(flags))
}

/// The exit status of that.
pub fn gate(trace: &Trace, flags: &[&str]) -> Result<Option<i32>> {
    Ok(report(trace, flags)?.status.code())
}

/// The option that suppresses everything under a line of a workload.
pub fn suppressing(trace: &Trace, script: &str, line: &Value) -> Result<String> {
    let file = trace.dir.path().join("rules.supp");
    fs::write(&file, format!("{{\n known\n Memcheck:Leak\n ...\n src:{script}:{line}\n}}\n"))?;
    Ok(format!("--suppressions={}", file.display()))
}

/// Some releases never free cuBLAS's workspaces, not even at exit. With this a program has none.
pub fn without_workspaces(program: gputrace_testkit::Program) -> gputrace_testkit::Program {
    program.env("CUBLAS_WORKSPACE_CONFIG", ":0:0").env("CUBLASLT_WORKSPACE_SIZE", "0")
}
