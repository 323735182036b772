//! Whether gputrace keeps up, and accounts for what it cannot.

use anyhow::Result;
use gputrace_testkit::{Driver, Program, host, real_driver, workloads};
use serde_json::Value;

use super::results::{Results, Samples, number};
use super::{Bench, calls_of, check_exact, watchers};

pub fn cheap_calls() -> Result<Program> {
    Ok(workloads::bench_calls()?.arg("cheap").arg(real_driver(Driver::V595)?))
}

fn traced(bench: &Bench, program: &Program, flags: &[&str]) -> Result<(Value, Value)> {
    let run = watchers::run(program, |pid| bench.rig.gputrace(pid, flags))?;
    Ok((run.totals, bench.rig.report()?))
}

/// The workload goes as fast as the probes let it, up to the rate that is asked for.
pub fn sustained_calls(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = cheap_calls()?.args(["--rate", "1000000", "--seconds", &bench.seconds.to_string()]);
    sustain(bench, results, ("One thread at up to 1,000,000 calls a second", "cuMemFree"), &program, &[])
}

pub fn sustained_heap(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = host::bench_heap()?.args(["--rate", "500000", "--seconds", &bench.seconds.to_string()]);
    sustain(bench, results, ("One thread at up to 500,000 heap pairs a second", "free"), &program, &["--host"])
}

pub fn sustained_threads(bench: &Bench, results: &mut Results) -> Result<()> {
    let seconds = bench.seconds.to_string();
    let program = cheap_calls()?.args(["--threads", "2", "--seconds", &seconds]);
    sustain(bench, results, ("Two threads calling flat out", "cuMemFree"), &program, &[])
}

fn sustain(
    bench: &Bench,
    results: &mut Results,
    (work, function): (&str, &str),
    program: &Program,
    flags: &[&str],
) -> Result<()> {
    let (totals, report) = traced(bench, program, flags)?;
    let (made, seconds) = (number(&totals["calls"])?, number(&totals["seconds"])?);
    let (counted, lost) = (number(&calls_of(&report, function)?["count"])?, number(&report["quality"]["lost_events"])?);
    let measured = format_args!("{counted} of {made} in {seconds:.0} s ({:.0} a second), {lost} lost", made / seconds);
    results.target(work, "totals exact, no event lost", measured, counted == made && lost == 0.0);
    Ok(())
}

/// The floor's own ratio shows what the threads cost each other in the processor and in the kernel.
pub fn two_threads(bench: &Bench, results: &mut Results) -> Result<()> {
    let (program, probes) = (cheap_calls()?, vec![(real_driver(Driver::V595)?, &["cuMemFree_v2"][..])]);
    let on = |threads: &str| program.clone().args(["--threads", threads, "--calls", "300000", "--warmup", "1000"]);
    let floor =
        |threads| number(&watchers::run(&on(threads), |pid| bench.rig.floor(pid, &probes))?.totals["ns_per_call"]);
    let gputrace = |threads| {
        let (totals, report) = traced(bench, &on(threads), &[])?;
        check_exact(&report, &totals)?;
        number(&totals["ns_per_call"])
    };
    let [mut of_floor, mut of_gputrace] = [(); 2].map(|()| Samples::default());
    for _ in 0..bench.rounds {
        of_floor.push(floor("2")? / floor("1")?);
        of_gputrace.push(gputrace("2")? / gputrace("1")?);
    }
    results.ratio("Two threads against one", "the cost of a call on one", &of_gputrace, Some(1.2));
    results.ratio("Two threads against one, under the floor", "the cost of a call on one", &of_floor, None);
    Ok(())
}

pub fn bursts(bench: &Bench, results: &mut Results) -> Result<()> {
    let (totals, report) = traced(bench, &workloads::many_stacks()?.args(["--paths", "20000", "--depth", "120"]), &[])?;
    let (made, calls) = (number(&totals["paths"])? + 1.0, calls_of(&report, "cudaMalloc")?);
    let (count, lost) = (number(&calls["count"])?, number(&calls["lost"])?);
    let short: u64 = report["quality"]["short_stacks"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, count)| count.as_u64())
        .sum();
    let measured = format_args!("{} recorded and {lost} lost of {made}; {short} stacks cut short", count - lost);
    let work = "A burst of 20,000 new stacks, 120 frames deep";
    results.target(work, "recorded plus lost equals made", measured, count == made);
    Ok(())
}
