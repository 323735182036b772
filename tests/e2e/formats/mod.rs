//! Each report and export, read by the tool that it is for. The scripts are in `tests/consumers/`.

mod csv;
mod gaps;
mod html;
mod names;
mod output;
mod overwriting;
mod perfetto;
mod samples;
mod stacks;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Cuda, Program, Reading, standins, workloads};
use serde_json::Value;

use crate::harness::{self, Trace, Tracer, gputrace};

const LABEL: &str = "on stand-in libraries";
/// The note that every capture of [`trace_leaks`] has.
const NOTE: &str = "3 frees named a block in no ledger";

/// Attaches to a build of the `leaks` workload, with every call's stack and with NVML.
fn trace_with(program: &Program, label: &str) -> Result<Trace> {
    let (mut workload, nvml) = (program.clone().args(["--milliseconds", "1200"]).spawn()?, standins(Cuda::V13)?.nvml);
    let tracer = Tracer::start("attach", |command| {
        command
            .arg(format!("--pid={}", workload.pid()))
            .args(["--stacks=all", "--label", label, "--nvml-lib"])
            .arg(nvml);
    })?;
    harness::work(&mut workload)?;
    tracer.wait_saved("a sample", |report| report["gpus"][0]["metrics"]["power_watts"].is_object())?;
    let trace = Trace { totals: workload.totals()?, ..tracer.stop()? };
    ensure!(workload.finish()?.success(), "the workload failed");
    Ok(trace)
}

fn trace_leaks() -> Result<Trace> {
    trace_with(&workloads::leaks()?, LABEL)
}

/// Each site of the `leaks` workload, with what the workload says of it.
fn sites(trace: &Trace) -> impl Iterator<Item = (&str, &Value)> {
    harness::entries(&trace.totals["sites"]).iter().map(|(name, site)| (name.as_str(), site))
}

fn outstanding(site: &Value) -> u64 {
    if site["released_by_reset"] == true { 0 } else { harness::number(&site["bytes"]) }
}

/// `words` is the command, the format and any options, such as `export folded --measure peak`.
fn command(capture: &Path, words: &str) -> Command {
    let (mut command, mut words) = (gputrace(), words.split(' '));
    command.args(words.next()).arg(capture).arg("--format").args(words);
    command
}

fn save(trace: &Trace, words: &str) -> Result<PathBuf> {
    let extension = words.split(' ').nth(1).map(|format| format.replace("flamegraph", "svg")).context("no format")?;
    let path = trace.dir.path().join(words.replace(' ', "_")).with_extension(extension);
    let printed = harness::output(command(&trace.capture, words).arg("-o").arg(&path))?.success()?;
    ensure!(printed.stdout.is_empty() && printed.stderr.is_empty(), "{words} printed {printed:#?}");
    Ok(path)
}

/// The words of [`command`] for each format that gputrace itself lists, so that no new one is missed. PyTorch's snapshot
/// needs tensors, so `tests/pytorch/exports.rs` tries it.
fn every_format() -> Result<Vec<String>> {
    let mut all = Vec::new();
    for verb in ["report", "export"] {
        let refusal = harness::output(gputrace().args([verb, "--format", "?"]))?.stderr;
        let listed = refusal.split_once("[possible values: ").and_then(|(_, rest)| rest.split_once(']'));
        all.extend(
            listed.with_context(|| refusal.clone())?.0.split(',').map(|format| format!("{verb} {}", format.trim())),
        );
    }
    all.retain(|words| words != "export torch-snapshot");
    Ok(all)
}

fn consume(script: &str, file: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Value> {
    let arguments = arguments.iter().map(OsString::from).collect();
    let reading = Reading { script: script.into(), file: file.into(), arguments };
    let here = || anyhow::Ok(harness::output(&mut reading.program()?.command())?.success()?.stdout);
    Ok(serde_json::from_str(&reading.on_host()?.map_or_else(here, Ok)?)?)
}

fn read(script: &str, file: &Path) -> Result<Value> {
    consume(script, file, &[""; 0])
}

#[track_caller]
fn assert_has_caveats(text: &str) {
    assert!(text.contains(LABEL) && text.contains(NOTE), "the caveats are missing from {text}");
}
