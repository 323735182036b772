//! What `--host --preload` costs, beside the other tools that trace the heap from inside the process.

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, host, tool, torch, workloads};
use serde_json::Value;

use super::results::{Cost, Results, Samples, number};
use super::{Bench, busiest_site, training, watchers};

pub fn pair(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = host::bench_heap()?.args(["--pairs", "3000000", "--warmup", "100000"]);
    let peers = [("heaptrack", under_heaptrack(bench, &program)?, 0.8)];
    compare(bench, results, "A `malloc`/`free` pair under 17 frames", &program, &peers, &|report, totals| {
        check_site(report, |frame| frame["inlined"] != true, 17, number(&totals["calls"])?)
    })
}

pub fn python_pair(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = workloads::bench_python_heap()?;
    let peers = [("memray", program.clone().arg("--memray").arg(bench.rig.scratch.path().join("memray")), 0.8)];
    compare(bench, results, "A `malloc`/`free` pair under 30 Python frames", &program, &peers, &|report, totals| {
        check_site(report, |frame| frame["module"] == "[python]", 30, number(&totals["timed_calls"])?)
    })
}

pub fn step(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = torch::gpt2()?.args(["--seconds", "6"]);
    let packages = [&program.env["PYTHONPATH"], &gputrace_testkit::memray()?.env["PYTHONPATH"]];
    let memray = Program { args: Vec::new(), ..program.clone() }
        .env("PYTHONPATH", std::env::join_paths(packages.into_iter().flat_map(std::env::split_paths))?)
        .args(["-m", "memray", "run", "--quiet", "--native", "--force", "-o"])
        .arg(bench.rig.scratch.path().join("memray"))
        .args(&program.args);
    let peers = [("heaptrack", under_heaptrack(bench, &program)?, 1.0), ("memray", memray, 1.0)];
    compare(bench, results, "A GPT-2 step", &program, &peers, &|report, totals| {
        ensure!(
            number(&report["memory"]["heap"]["allocs"])? > number(&totals["allocations"])?,
            "the heap was not traced"
        );
        ensure!(
            report["findings"].as_array().is_some_and(|all| all.iter().all(|it| it["kind"] != "growing_leak")),
            "a healthy job raised {}",
            report["findings"]
        );
        Ok(())
    })
}

fn under_heaptrack(bench: &Bench, program: &Program) -> Result<Program> {
    let path = tool::find("heaptrack").context("heaptrack is not installed")?;
    let heaptrack = Program { path, args: Vec::new(), env: program.env.clone() };
    Ok(heaptrack.arg("-o").arg(bench.rig.scratch.path().join("heaptrack")).arg(&program.path).args(&program.args))
}

/// Each peer comes with the most that gputrace may cost over it. All take turns, since each needs both processors.
fn compare(
    bench: &Bench,
    results: &mut Results,
    work: &str,
    program: &Program,
    peers: &[(&str, Program, f64)],
    check: &dyn Fn(&Value, &Value) -> Result<()>,
) -> Result<()> {
    let (mut own, mut estimates) = (Cost::default(), Samples::default());
    let mut theirs: Vec<_> = peers.iter().map(|_| (Cost::default(), Samples::default())).collect();
    for _ in 0..bench.rounds {
        let untraced = watchers::run_alone(program)?;
        let measure = |program: &Program, cost: &mut Cost| -> Result<(f64, Value)> {
            let run = watchers::run_alone(program)?;
            let added_ns = training::step_ns(&run)? - training::step_ns(&untraced)?;
            cost.added_ns.push(added_ns);
            cost.tracer_ns.push(run.cpu_ns as f64 / number(&run.totals["calls"])?);
            cost.tracer_megabytes.push(run.memory_bytes.saturating_sub(untraced.memory_bytes) as f64 / 1e6);
            Ok((added_ns, run.totals))
        };
        let ((own_ns, totals), report) = (measure(&bench.rig.preloaded(program), &mut own)?, bench.rig.report()?);
        ensure!(report["quality"]["lost_events"] == 0, "gputrace lost events: {}", report["quality"]);
        check(&report, &totals)?;
        // Python's start is in the estimate too, and outweighs its timed calls.
        if totals.get("timed_calls").is_none() {
            estimates.push(number(&report["overhead"]["total_ns"])? / number(&totals["calls"])? / own_ns);
        }
        for ((_, peer, _), (cost, ratios)) in peers.iter().zip(&mut theirs) {
            ratios.push(own_ns / measure(peer, cost)?.0);
        }
    }
    results.cost(work, "gputrace, `--preload`", &own);
    for ((name, _, limit), (cost, ratios)) in peers.iter().zip(&theirs) {
        results.cost(work, name, cost);
        results.ratio(&format!("{work}, `--preload`"), name, ratios, Some(*limit));
    }
    if !estimates.is_empty() {
        training::judge_estimate(results, &format!("{work}, `--preload`"), &estimates);
    }
    Ok(())
}

/// Every timed allocation must have had its whole stack, with so many frames that `counts`.
fn check_site(report: &Value, counts: fn(&Value) -> bool, frames: usize, allocations: f64) -> Result<()> {
    let site = busiest_site(report)?;
    let found = site["stack"].as_array().into_iter().flatten().filter(|frame| counts(frame)).count();
    ensure!(found == frames && site["stack_end"].is_null(), "the stack was not whole: {site}");
    ensure!(number(&site["allocs"])? >= 0.95 * allocations, "of {allocations} allocations: {site}");
    Ok(())
}
