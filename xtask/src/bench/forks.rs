//! How setting and removing probes holds up the forks of other processes: for a data loader's workers, and for windows.

use std::fs;

use anyhow::{Result, ensure};
use gputrace_testkit::{Program, Workload, hazards, torch, workloads};

use super::results::{Results, Samples, number};
use super::watchers::{self, Watcher};
use super::{Bench, usage};

const WORKERS: u32 = 8;

/// With PyTorch's own `DataLoader`.
pub fn pytorch_loader(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = torch::loader()?.args([WORKERS, epochs(bench)].map(|number| number.to_string()));
    measure(bench, results, "PyTorch's DataLoader", &program)
}

/// With workers that do next to nothing, so that little but gputrace can hold a fork up.
pub fn plain_loader(bench: &Bench, results: &mut Results) -> Result<()> {
    let counts = ["--workers", &WORKERS.to_string(), "--epochs", &epochs(bench).to_string(), "--epoch-ms", "500"];
    measure(bench, results, "a loader in C", &workloads::loaders()?.args(counts))
}

/// The ranks mostly sleep, so that they leave the processors free. Their budget is too small for all their calls.
pub fn windows(bench: &Bench, results: &mut Results) -> Result<()> {
    for count in [8, 64] {
        let (ms, pause_us) = ((bench.seconds * 1000).to_string(), (300 * count).to_string());
        let (program, budget) = (hazards::job()?.args(["--ms", &ms, "--pause-us", &pause_us]), 4.0 / f64::from(count));
        let budget = format!("--max-overhead={budget}");
        let start = || (0..count).map(|_| program.spawn()).collect::<Result<Vec<_>>>();
        let p99_ms = |ranks: &mut [Workload]| {
            fork_p99_ms(bench, || {
                ranks.iter_mut().try_for_each(Workload::go)?;
                ranks.iter_mut().try_for_each(Workload::wait_done)
            })
        };
        let [mut alone, mut sampled, mut windows]: [Samples; 3] = Default::default();
        for _ in 0..bench.rounds {
            alone.push(p99_ms(&mut start()?)?);
            let mut ranks = start()?;
            let others: Vec<_> = ranks[1..].iter().map(|rank| format!("--pid={}", rank.pid())).collect();
            let flags = others.iter().map(String::as_str).chain(["--sampled", &budget]);
            let watcher = bench.rig.gputrace(ranks[0].pid(), &flags.collect::<Vec<_>>())?;
            sampled.push(p99_ms(&mut ranks)?);
            watcher.stop()?;
            windows.push(number(&bench.rig.report()?["sampling"]["windows"])?);
        }
        results.figure(
            &format!("An unrelated process's `fork` while {count} ranks are sampled"),
            format_args!("p99 of {sampled:.2} ms against {alone:.2} ms, with {windows} windows"),
        );
    }
    Ok(())
}

fn epochs(bench: &Bench) -> u32 {
    bench.seconds.min(10)
}

fn measure(bench: &Bench, results: &mut Results, loader: &str, program: &Program) -> Result<()> {
    let [mut alone, mut traced, mut ratios, mut cpu]: [Samples; 4] = Default::default();
    let workers = WORKERS * epochs(bench);
    for _ in 0..bench.rounds {
        let mut workload = program.spawn()?;
        let alone_ms = fork_p99_ms(bench, || watchers::work(&mut workload).map(drop))?;
        workload.finish()?;

        let mut workload = program.spawn()?;
        let watcher = bench.rig.gputrace(workload.pid(), &[])?;
        let before_ns = cpu_ns(&watcher)?;
        let traced_ms = fork_p99_ms(bench, || watchers::work(&mut workload).map(drop))?;
        cpu.push(cpu_ns(&watcher)?.saturating_sub(before_ns) as f64 / 1e6 / f64::from(workers));
        watcher.stop()?;
        workload.finish()?;
        let report = bench.rig.report()?;
        let is_right = report["quality"]["complete"] == true && report["children"]["workers"] == workers;
        ensure!(is_right, "of {workers} workers, gputrace says {}: {}", report["children"], report["quality"]);

        alone.push(alone_ms);
        traced.push(traced_ms);
        ratios.push(traced_ms / alone_ms);
    }
    results.target(
        &format!("An unrelated process's `fork` while {WORKERS} workers of {loader} restart each epoch"),
        "p99 within twice its own without gputrace",
        format_args!("{ratios:.2} times: {traced:.2} ms against {alone:.2} ms"),
        ratios.median() <= 2.0,
    );
    results.figure(
        &format!("gputrace's CPU time in that run of {loader}, less looking up names"),
        format_args!("{cpu:.2} ms a worker"),
    );
    Ok(())
}

/// Names are looked up once, for the parent's first stacks, however many workers there are.
fn cpu_ns(watcher: &Watcher) -> Result<u64> {
    usage::threads_cpu_ns(watcher.pid(), |name| name != "names")
}

/// The 99th percentile of an unrelated process's forks while `work` goes on.
fn fork_p99_ms(bench: &Bench, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let folder = tempfile::tempdir_in(&bench.rig.scratch)?;
    let over = folder.path().join("over");
    let mut unrelated = workloads::bench_forks()?.arg("--until").arg(&over).spawn()?;
    unrelated.go()?;
    work()?;
    fs::write(over, "")?;
    unrelated.wait_done()?;
    Ok(number(&unrelated.totals::<serde_json::Value>()?["p99_ns"])? / 1e6)
}
