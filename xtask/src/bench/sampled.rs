//! What `--sampled` costs a training step, how true its estimates are, and how soon it names a leak.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gputrace_testkit::{hazards, torch};

use super::results::{Results, Samples, number};
use super::training::{estimated_ns, judge_estimate, step_ns};
use super::{Bench, calls_of, watchers};

const SAMPLED: &[&str] = &["--sampled"];

pub fn step(bench: &Bench, results: &mut Results) -> Result<()> {
    let work = "A GPT-2 step, `--sampled`";
    let Rounds { added, estimated, errors, misses, held } = train(bench, bench.rounds, SAMPLED)?;
    results.target(work, "at most 1% added", format_args!("{added:.2}%"), added.median() <= 1.0);
    results.target(
        work,
        "95% of its counts of tensors lie within their stated error",
        format_args!("{held} of {}; they are off by {misses:.1}%, and state {errors:.0}%", bench.rounds),
        100 * held >= 95 * bench.rounds,
    );
    results.figure(work, format_args!("the estimate is {estimated:.2}%"));

    // Two untraced copies differ by more than 1%, so only a larger budget has a cost that can be set against its estimate.
    let Rounds { added, estimated, .. } = train(bench, bench.rounds.min(5), &["--sampled", "--max-overhead=10"])?;
    let mut ratio = Samples::default();
    ratio.push(estimated.median() / added.median());
    judge_estimate(results, &format!("{work} within 10%, which adds {added:.1}%"), &ratio);
    Ok(())
}

/// The figures of some rounds, in percent.
#[derive(Default)]
struct Rounds {
    added: Samples,
    estimated: Samples,
    /// The stated errors of the number of tensors, the real ones, and how often the first covered the second.
    errors: Samples,
    misses: Samples,
    held: u32,
}

fn train(bench: &Bench, rounds: u32, flags: &[&str]) -> Result<Rounds> {
    let (rig, program) = (&bench.rig, torch::gpt2()?.args(["--seconds", &bench.seconds.to_string()]));
    let mut all = Rounds::default();
    for _ in 0..rounds {
        let [untraced, run] = watchers::run_together([
            (&program, &|pid| rig.floor(pid, &Vec::new())),
            (&program, &|pid| rig.gputrace(pid, flags)),
        ])?;
        let (report, base_ns) = (rig.report()?, step_ns(&untraced)?);
        all.added.push(100.0 * (step_ns(&run)? / base_ns - 1.0));
        all.estimated.push(100.0 * estimated_ns(&report, &run.totals)? / base_ns);
        let allocator = &report["tensors"]["allocators"][0];
        let error = number(&allocator["error_percent"])?;
        let miss = 100.0 * (number(&run.totals["allocations"])? / number(&allocator["allocs"])? - 1.0).abs();
        all.errors.push(error);
        all.misses.push(miss);
        all.held += u32::from(miss <= error);
    }
    Ok(all)
}

pub fn leak(bench: &Bench, results: &mut Results) -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(60);
    let mut seconds = Samples::default();
    for _ in 0..bench.rounds {
        // The logits of two rows take 1,024,000 bytes.
        let mut workload = torch::gpt2()?.args(["--forever", "--leak", "--batch", "2"]).spawn()?;
        let (watcher, started) = (bench.rig.gputrace(workload.pid(), SAMPLED)?, Instant::now());
        workload.go()?;
        let is_named = || {
            let findings = bench.rig.report().ok()?["findings"].as_array()?.clone();
            findings.into_iter().find(|it| it["kind"] == "growing_tensors" && it["place"]["function"] == "Trainer.step")
        };
        while is_named().is_none() && started.elapsed() < LIMIT {
            thread::sleep(Duration::from_secs(1));
        }
        seconds.push(started.elapsed().as_secs_f64());
        watcher.stop()?;
    }
    let measured = format_args!("after {seconds} s");
    results.target(
        "A leak of 1 MiB a step, `--sampled`",
        "named within 60 s",
        measured,
        seconds.highest() < LIMIT.as_secs_f64(),
    );
    Ok(())
}

/// Runs as many seeds as `--rounds` times 8, each for a third of `--seconds`.
pub fn coverage(bench: &Bench, results: &mut Results) -> Result<()> {
    let (mut errors, mut held, mut figures) = (Samples::default(), 0, 0);
    for seed in 1..=8 * bench.rounds {
        let program = hazards::job()?.args(["--seed", &seed.to_string(), "--ms", &(bench.seconds * 333).to_string()]);
        let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, SAMPLED))?;
        let report = bench.rig.report()?;
        for (function, truth) in [("cudaMemsetAsync", "fills"), ("cudaMemcpyAsync", "copies")] {
            let (row, truth) = (calls_of(&report, function)?, number(&run.totals[truth])?);
            let (count, error) = (number(&row["count"])?, number(&row["error_percent"]).context("it was not sampled")?);
            errors.push(error);
            (held, figures) = (held + u32::from((count - truth).abs() <= count * error / 100.0), figures + 1);
        }
    }
    results.target(
        "Counts of seeded jobs, `--sampled`",
        "95% lie within their stated error",
        format_args!("{held} of {figures}, with errors of {errors}%"),
        100 * held >= 95 * figures,
    );
    Ok(())
}
