//! How many events a second gputrace can take in, which is more than the traps let any thread make.
//!
//! It is stopped while a workload fills its buffer, and its threads then catch up on one processor.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use gputrace_testkit::{Cuda, Program, host, kernels, standins, workloads};
use rustix::process::Signal;

use super::results::{Results, Samples};
use super::{Bench, events_of, load, usage, watchers};

const EVENTS: u32 = 2_000_000;
/// The workloads pause for twice as long after their warm-up, from which gputrace learns their stack.
const WARM_UP: Duration = Duration::from_millis(50);
/// gputrace has caught up when it is mostly idle for this long.
const LOOK: Duration = Duration::from_millis(50);

pub fn throughput(bench: &Bench, results: &mut Results) -> Result<()> {
    let sized = |program: Program, flag: &str, events_each: u32| {
        program.args([flag, &(EVENTS / events_each).to_string(), "--warmup", "1000"])
    };
    let allocations = workloads::bench_calls()?.arg("alloc").arg(standins(Cuda::V13)?.driver);
    for (events, program, flags) in [
        ("plain calls", sized(load::cheap_calls()?, "--calls", 1), &[][..]),
        ("launches through both layers", sized(kernels::bench_launches()?, "--calls", 2), &[]),
        ("device allocations and frees", sized(allocations, "--calls", 1), &[]),
        ("heap allocations and frees", sized(host::bench_heap()?, "--pairs", 2), &["--host"]),
    ] {
        let mut millions = Samples::default();
        for _ in 0..bench.rounds {
            millions.push(f64::from(EVENTS) / catch_up_ns(bench, &program, flags)? * 1e3);
        }
        let (work, measured) = (format!("The collector, on {events}"), format_args!("{millions:.1} million"));
        results.target(&work, "5 million events a second on one core", measured, millions.median() >= 5.0);
    }
    Ok(())
}

fn catch_up_ns(bench: &Bench, program: &Program, flags: &[&str]) -> Result<f64> {
    let mut workload = program.spawn()?;
    let watcher = bench.rig.gputrace(workload.pid(), &[flags, &["--buffer", "256MiB"]].concat())?;
    // Names are looked up once for each address, not for each event.
    let cpu_ns = || usage::threads_cpu_ns(watcher.pid(), |name| name != "names");
    let before = cpu_ns()?;
    workload.go()?;
    thread::sleep(WARM_UP);
    watcher.signal(Signal::STOP)?;
    workload.wait_done()?;
    watchers::pin(watcher.pid())?;
    let stopped = cpu_ns()?;
    watcher.signal(Signal::CONT)?;
    let mut after = stopped;
    loop {
        thread::sleep(LOOK);
        let earlier = std::mem::replace(&mut after, cpu_ns()?);
        if earlier != stopped && Duration::from_nanos(after.saturating_sub(earlier)) < LOOK / 20 {
            break;
        }
    }
    watcher.stop()?;
    let report = bench.rig.report()?;
    let taken = events_of(&report)?;
    let is_whole = report["quality"]["complete"] == true && taken >= f64::from(EVENTS);
    ensure!(is_whole, "gputrace took in {taken} events: {}", report["quality"]);
    Ok(after.saturating_sub(before) as f64)
}
