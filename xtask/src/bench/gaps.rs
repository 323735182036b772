//! What gaps and `--profile` cost the target, other processes, and gputrace itself.

use std::io::{Read, Write};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Result, ensure};
use gputrace_testkit::{CPython, py_spy, torch, workloads};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde_json::Value;

use super::results::{Results, Samples, number};
use super::watchers::{self, Entrant, Watcher};
use super::{Bench, check_exact};

const ROUND_SECONDS: f64 = 8.0;
/// A difference that is smaller than this is not told from the machine's drift.
const UNMEASURABLE: f64 = 1.03;
const FLAT: f64 = 1.05;

pub fn training_step(bench: &Bench, results: &mut Results) -> Result<()> {
    let (rig, program) = (&bench.rig, torch::gpt2()?.args(["--seconds", &ROUND_SECONDS.to_string()]));
    let mut ratios = Samples::default();
    let (with, without) = (|pid| rig.gputrace(pid, &[]), |pid| rig.second_gputrace(pid, &["--no-gaps"]));
    let ratio = |own: usize| {
        let mut entrants: [Entrant; 2] = [(&program, &without); 2];
        entrants[own] = (&program, &with);
        let (runs, report) = (watchers::run_together(entrants)?, rig.report()?);
        ensure!(report["quality"]["complete"] == true && report["steps"][0].is_object(), "{}", report["quality"]);
        Ok(number(&runs[own].totals["ns_per_call"])? / number(&runs[1 - own].totals["ns_per_call"])?)
    };
    for _ in 0..bench.rounds {
        // Which of the two starts first may matter as much as the difference, so each round has both orders.
        ratios.push((ratio(0)? * ratio(1)?).sqrt());
    }
    let work = "A GPT-2 step's CPU time, with gaps and steps";
    results.target(
        work,
        "at most 1.01 times that with `--no-gaps`",
        format_args!("{ratios:.3}"),
        ratios.median() <= 1.01,
    );
    Ok(())
}

/// py-spy stops its target, so this goes by the steps that are made in a fixed time.
pub fn profile(bench: &Bench, results: &mut Results) -> Result<()> {
    let (rig, program) = (&bench.rig, torch::gpt2()?.args(["--seconds", &ROUND_SECONDS.to_string()]));
    let peer = |pid: u32| {
        let peer =
            py_spy()?.args(["record", "--native", "--rate=100", "--format=raw", "--pid", &pid.to_string(), "-o"]);
        Watcher::start(
            peer.command().arg(rig.scratch.path().join("stacks")),
            rig.scratch.path().join("said"),
            "py-spy>",
        )
    };
    let [mut own, mut theirs]: [Samples; 2] = Default::default();
    for _ in 0..bench.rounds {
        let untraced = number(&watchers::work(&mut program.spawn()?)?["steps"])?;
        let added = |run: watchers::Run| anyhow::Ok(100.0 * (untraced / number(&run.totals["steps"])? - 1.0));
        own.push(added(watchers::run(&program, |pid| {
            rig.gputrace(pid, &["--profile", "--no-launches", "--no-tensors"])
        })?)?);
        let sampled: f64 = rows(&rig.report()?["profile"]).filter_map(|row| row["count"].as_f64()).sum();
        ensure!(sampled >= 100.0 * ROUND_SECONDS, "gputrace took only {sampled} samples");
        theirs.push(added(watchers::run(&program, peer)?)?);
    }
    results.target(
        "A GPT-2 step under `--profile --no-launches --no-tensors`",
        "less time added than by `py-spy record --native`",
        format_args!("{own:.1}%, against {theirs:.1}%"),
        own.median() < theirs.median(),
    );
    Ok(())
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the nanoseconds of a system call, and of a wake-up with its context switch, each as the least of many tries.
fn kernel_costs() -> Result<[f64; 2]> {
    const CALLS: u32 = 2000;
    let least = |work: &mut dyn FnMut() -> io::Result<()>| {
        let mut time = || {
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| work()).map(|()| start.elapsed().as_nanos() as f64 / f64::from(CALLS))
        };
        (0..50).try_fold(f64::INFINITY, |least, _| time().map(|ns| ns.min(least)))
    };
    let measure = move || {
        let mut here = CpuSet::new();
        here.set(sched_getcpu());
        sched_setaffinity(None, &here)?;
        let ((mut asked, mut ask), (mut answered, mut answer)) = (io::pipe()?, io::pipe()?);
        thread::spawn(move || while asked.read_exact(&mut [0]).and_then(|()| answer.write_all(&[0])).is_ok() {});
        let myself = rustix::process::getpid();
        let call = least(&mut || Ok(rustix::process::test_kill_process(myself)?))?;
        Ok([call, least(&mut || ask.write_all(&[0]).and_then(|()| answered.read_exact(&mut [0])))? / 2.0])
    };
    thread::spawn(measure).join().map_err(|_| anyhow::anyhow!("the measuring thread panicked"))?
}

/// The hook on wake-ups is attached only while the target waits for another of its threads.
pub fn bystander(bench: &Bench, results: &mut Results) -> Result<()> {
    for (case, state) in [("sleep", "sleeps"), ("lock", "waits for a lock")] {
        let program = CPython::get(12)?.stalls()?.arg(case).env("PERIOD", "5");
        let [mut added, mut ratios]: [[Samples; 2]; 2] = Default::default();
        for _ in 0..bench.rounds {
            let (mut workload, before) = (program.spawn()?, kernel_costs()?);
            let watcher = bench.rig.gputrace(workload.pid(), &[])?;
            workload.go()?;
            thread::sleep(Duration::from_millis(500));
            let during = kernel_costs()?;
            watcher.stop()?;
            for (at, after) in kernel_costs()?.into_iter().enumerate() {
                let plain = after.midpoint(before[at]);
                added[at].push(during[at] - plain);
                ratios[at].push(during[at] / plain);
            }
        }
        for (at, what) in ["A system call", "A wake-up and context switch"].into_iter().enumerate() {
            let (work, ratios) = (format!("{what} of another process, while the target {state}"), &ratios[at]);
            let measured = format!("{ratios:.3} times; {} ns more", added[at]);
            results.target(&work, "no measurable slowdown", measured, ratios.median() <= UNMEASURABLE);
        }
    }
    Ok(())
}

pub fn many(bench: &Bench, results: &mut Results) -> Result<()> {
    let most = 1_000_000 * u64::from(bench.seconds.min(30)) / 30;
    let [few, many] = [most / 10, most].map(|gaps| {
        let program = workloads::bench_gaps()?.arg(gaps.to_string());
        let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, &["--keep-calls=0", "--layers=runtime"]))?;
        let report = bench.rig.report()?;
        check_exact(&report, &run.totals)?;
        let explained: f64 = rows(&report["gaps"]).filter_map(|row| row["count"].as_f64()).sum();
        anyhow::Ok([run.memory_bytes as f64 / 1e6, fs::metadata(bench.rig.capture())?.len() as f64, explained])
    });
    let ([few_megabytes, few_bytes, _], [megabytes, bytes, explained]) = (few?, many?);
    let (work, per_gap) = (format!("{most} gaps on 100 threads"), (bytes - few_bytes) / (most - most / 10) as f64);
    let measured = format!("{megabytes:.0} MB, against {few_megabytes:.0} MB for a tenth");
    results.target(&work, "tracer's memory flat", measured, megabytes <= FLAT * few_megabytes);
    let measured = format!("{per_gap:.2} bytes more a gap; {explained} were given a cause");
    results.target(&work, "under a byte of capture a gap", measured, per_gap < 1.0);
    Ok(())
}
