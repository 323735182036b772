//! What tracing adds to a training step of GPT-2, beside PyTorch's own recorder of allocations.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::torch;
use serde_json::Value;

use super::results::{Results, Samples, number};
use super::watchers::{self, Entrant, Run, Watcher};
use super::{Bench, usage};

/// Each contestant trains for this long in a round.
const ROUND_SECONDS: &str = "12";
/// `c10::reportMemoryUsageToProfiler`.
const REPORT_SYMBOL: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const MAX_MEGABYTES: f64 = 300.0;
/// The most by which the tracer's memory may rise in the later half of a run that counts as flat.
const FLAT: f64 = 1.03;

pub fn step(bench: &Bench, results: &mut Results) -> Result<()> {
    let rig = &bench.rig;
    let modes: [(&str, &[&str], Option<f64>); 3] = [
        ("launches and tensors", &[], Some(0.5)),
        ("tensors alone (`--no-launches`)", &["--no-launches"], None),
        ("launches alone (`--no-tensors`)", &["--no-tensors"], None),
    ];
    for (mode, flags, limit) in modes {
        let estimate = |totals: &Value| {
            let report = rig.report()?;
            check(&report, totals, !flags.contains(&"--no-tensors"))?;
            estimated_ns(&report, totals).map(Some)
        };
        beside_recorder(bench, results, mode, limit, &|pid| rig.gputrace(pid, flags), &estimate)?;
    }
    Ok(())
}

/// The launches of the step, against what the release given as `--baseline` adds to them. That has no tensors.
pub fn against_baseline(bench: &Bench, results: &mut Results) -> Result<()> {
    let (rig, program) = (&bench.rig, torch::gpt2()?.args(["--seconds", ROUND_SECONDS]));
    let (baseline, mut ratios) =
        (bench.baseline.as_deref().context("give --baseline a build of ca32e84")?, Samples::default());
    // One tracer's return probes would act in the other's process, so each has its own copy of the libraries.
    let libraries = torch::Release::current()?.standins()?;
    let private = vec![(libraries.runtime, &[][..]), (libraries.driver, &[][..])];
    for _ in 0..bench.rounds {
        let copy = rig.isolate(&program, &private)?;
        let [untraced, old, new] = watchers::run_together([
            (&program, &|pid| rig.floor(pid, &Vec::new())),
            (&copy.program, &|pid| rig.another(baseline, pid, &[])),
            (&program, &|pid| rig.gputrace(pid, &["--no-tensors"])),
        ])?;
        check(&rig.report()?, &new.totals, false)?;
        let added = |run: &Run| Ok::<_, anyhow::Error>(step_ns(run)? - step_ns(&untraced)?);
        ratios.push(added(&new)? / added(&old)?);
    }
    results.ratio("A GPT-2 step, `--no-tensors`", "the baseline", &ratios, Some(0.5));
    Ok(())
}

pub(super) fn step_ns(run: &Run) -> Result<f64> {
    number(&run.totals["ns_per_call"])
}

/// What the report says that the probes have added to a step.
pub(super) fn estimated_ns(report: &Value, totals: &Value) -> Result<f64> {
    Ok(number(&report["overhead"]["total_ns"])? / number(&totals["steps"])?)
}

pub(super) fn judge_estimate(results: &mut Results, work: &str, ratios: &Samples) {
    let is_true = (1.0 / 1.5..=1.5).contains(&ratios.median());
    results.target(
        work,
        "the estimate is within 1.5 times of what is measured",
        format_args!("{ratios:.2} times"),
        is_true,
    );
}

/// What the traps alone add to the step, which no tuning of the programs can take away.
pub fn floor(bench: &Bench, results: &mut Results) -> Result<()> {
    let release = torch::Release::current()?;
    let (libraries, reports) = (release.standins()?, release.packages()?.join("torch/lib/libc10.so"));
    let all = [(reports, &[REPORT_SYMBOL][..]), (libraries.runtime, &[][..]), (libraries.driver, &[][..])];
    for (mode, probes) in [("the floor of launches and tensors", &all[..]), ("the floor of tensors", &all[..1])] {
        beside_recorder(bench, results, mode, None, &|pid| bench.rig.floor(pid, &probes.to_vec()), &|_| Ok(None))?;
    }
    Ok(())
}

/// Runs the step untraced, under the recorder and under `watch`, all at once. `check` sees the last one's totals, and
/// returns the tracer's estimate of what it has added to a step.
fn beside_recorder(
    bench: &Bench,
    results: &mut Results,
    mode: &str,
    limit: Option<f64>,
    watch: &dyn Fn(u32) -> Result<Watcher>,
    check: &dyn Fn(&Value) -> Result<Option<f64>>,
) -> Result<()> {
    let program = torch::gpt2()?.args(["--seconds", ROUND_SECONDS]);
    let recorded = program.clone().arg("--under-recorder");
    let [mut step_ms, mut traced, mut recorder, mut ratios, mut estimates]: [Samples; 5] = Default::default();
    for _ in 0..bench.rounds {
        let nothing = |pid| bench.rig.floor(pid, &Vec::new());
        let entrants: [Entrant; 3] = [(&program, &nothing), (&recorded, &nothing), (&program, watch)];
        let [untraced, peer, run] = watchers::run_together(entrants)?;
        let estimate = check(&run.totals)?;
        let ns = |totals: &Value| number(&totals["ns_per_call"]);
        let base_ns = ns(&untraced.totals)?;
        let (own_ns, peer_ns) = (ns(&run.totals)? - base_ns, ns(&peer.totals)? - base_ns);
        ensure!(peer_ns > 0.0, "PyTorch's recorder cost nothing");
        step_ms.push(base_ns / 1e6);
        traced.push(100.0 * own_ns / base_ns);
        recorder.push(100.0 * peer_ns / base_ns);
        ratios.push(own_ns / peer_ns);
        estimate.into_iter().for_each(|ns| estimates.push(ns / own_ns));
    }
    let work = format!("A GPT-2 step, {mode}");
    results.ratio(&work, "PyTorch's Python-only recorder", &ratios, limit);
    results.figure(&work, format_args!("{traced:.1}% added to {step_ms:.1} ms; the recorder adds {recorder:.1}%"));
    if !estimates.is_empty() {
        judge_estimate(results, &work, &estimates);
    }
    Ok(())
}

pub fn sustained(bench: &Bench, results: &mut Results) -> Result<()> {
    let seconds = 2 * bench.seconds;
    let mut workload = torch::gpt2()?.args(["--seconds", &seconds.to_string()]).spawn()?;
    let watcher = bench.rig.gputrace(workload.pid(), &[])?;
    let megabytes = || Ok::<_, anyhow::Error>(usage::memory_bytes(watcher.pid())? as f64 / 1e6);
    workload.go()?;
    thread::sleep(Duration::from_secs(bench.seconds.into()));
    let halfway = megabytes()?;
    workload.set_timeout(Duration::from_secs(10 * u64::from(seconds)));
    workload.wait_done()?;
    let last = megabytes()?;
    watcher.stop()?;
    let totals: Value = workload.totals()?;
    check(&bench.rig.report()?, &totals, true)?;
    results.target(
        &format!("That step flat out for {seconds} s"),
        "no event lost; tracer's memory flat, and under 300 MB",
        format_args!("none lost in {} steps; {halfway:.0} MB halfway and {last:.0} MB at the end", totals["steps"]),
        last <= FLAT * halfway && last < MAX_MEGABYTES,
    );
    Ok(())
}

/// A run counts only if nothing was lost, and its tensors are those of `memory_stats()`.
fn check(report: &Value, totals: &Value, has_tensors: bool) -> Result<()> {
    ensure!(report["quality"]["complete"] == true, "gputrace was not complete: {}", report["quality"]);
    let allocator = &report["tensors"]["allocators"][0];
    let pairs = [("allocs", "allocations"), ("frees", "frees"), ("allocated_bytes", "allocated_after")];
    let is_exact = !has_tensors || pairs.iter().all(|(ours, theirs)| allocator[ours] == totals[theirs]);
    ensure!(is_exact, "gputrace saw {allocator} of {totals}");
    Ok(())
}
