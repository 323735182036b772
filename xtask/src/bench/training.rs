//! What tracing adds to a training step of GPT-2, beside PyTorch's own recorder of allocations.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use gputrace_testkit::torch;
use serde_json::Value;

use super::results::{Results, Samples, number};
use super::watchers::{self, Entrant, Watcher};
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
        ("launches and tensors", &[], Some(1.0)),
        ("tensors alone (`--no-launches`)", &["--no-launches"], Some(0.6)),
        ("launches alone (`--no-tensors`)", &["--no-tensors"], None),
    ];
    for (mode, flags, limit) in modes {
        let is_exact = |totals: &Value| check(&rig.report()?, totals, !flags.contains(&"--no-tensors"));
        beside_recorder(bench, results, mode, limit, &|pid| rig.gputrace(pid, flags), &is_exact)?;
    }
    Ok(())
}

/// What the traps alone add to the step, which no tuning of the programs can take away.
pub fn floor(bench: &Bench, results: &mut Results) -> Result<()> {
    let release = torch::Release::current()?;
    let (libraries, reports) = (release.standins()?, release.packages()?.join("torch/lib/libc10.so"));
    let all = [(reports, &[REPORT_SYMBOL][..]), (libraries.runtime, &[][..]), (libraries.driver, &[][..])];
    for (mode, probes) in [("the floor of launches and tensors", &all[..]), ("the floor of tensors", &all[..1])] {
        beside_recorder(bench, results, mode, None, &|pid| bench.rig.floor(pid, &probes.to_vec()), &|_| Ok(()))?;
    }
    Ok(())
}

/// Runs the step untraced, under the recorder and under `watch`, all at once. `check` sees the last one's totals.
fn beside_recorder(
    bench: &Bench,
    results: &mut Results,
    mode: &str,
    limit: Option<f64>,
    watch: &dyn Fn(u32) -> Result<Watcher>,
    check: &dyn Fn(&Value) -> Result<()>,
) -> Result<()> {
    let program = torch::gpt2()?.args(["--seconds", ROUND_SECONDS]);
    let recorded = program.clone().arg("--under-recorder");
    let [mut step_ms, mut traced, mut recorder, mut ratios]: [Samples; 4] = Default::default();
    for _ in 0..bench.rounds {
        let nothing = |pid| bench.rig.floor(pid, &Vec::new());
        let entrants: [Entrant; 3] = [(&program, &nothing), (&recorded, &nothing), (&program, watch)];
        let [untraced, peer, run] = watchers::run_together(entrants)?;
        check(&run.totals)?;
        let ns = |totals: &Value| number(&totals["ns_per_call"]);
        let base_ns = ns(&untraced.totals)?;
        let (own_ns, peer_ns) = (ns(&run.totals)? - base_ns, ns(&peer.totals)? - base_ns);
        ensure!(peer_ns > 0.0, "PyTorch's recorder cost nothing");
        step_ms.push(base_ns / 1e6);
        traced.push(100.0 * own_ns / base_ns);
        recorder.push(100.0 * peer_ns / base_ns);
        ratios.push(own_ns / peer_ns);
    }
    let work = format!("A GPT-2 step, {mode}");
    results.ratio(&work, "PyTorch's Python-only recorder", &ratios, limit);
    results.figure(&work, format_args!("{traced:.1}% added to {step_ms:.1} ms; the recorder adds {recorder:.1}%"));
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
