//! Ending a run that has very many distinct stacks: saving it, and printing its summary.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_testkit::workloads;

use super::results::{Results, Samples};
use super::{Bench, usage, watchers};

const STACKS: u64 = 300_000;
/// With the allocating function, `main` and the three of the C library, a stack has 100 frames.
const TURNS: &str = "95";
/// The tracer has caught up once it takes less than a tenth of a processor for this long.
const QUIET: Duration = Duration::from_millis(700);

pub fn ending(bench: &Bench, results: &mut Results) -> Result<()> {
    let stacks = bench.scaled(STACKS);
    let [mut seconds, mut megabytes, mut ratios] = [(); 3].map(|()| Samples::default());
    for _ in 0..bench.rounds.min(3) {
        let (tenth, whole) = (cost(bench, stacks / 10)?, cost(bench, stacks)?);
        seconds.push(whole.seconds);
        megabytes.push(whole.megabytes);
        ratios.push((whole.seconds / tenth.seconds).max(whole.megabytes / tenth.megabytes));
    }
    results.target(
        &format!("Ending a run with {stacks} stacks of 100 frames"),
        "under 5 s and 1 GB; at most 12 times the cost of a tenth as many",
        format_args!("{seconds:.2} s, {megabytes} MB, {ratios:.1} times"),
        seconds.median() < 5.0 && megabytes.median() < 1e3 && ratios.median() <= 12.0,
    );
    Ok(())
}

struct Cost {
    /// From the target's exit to the tracer's.
    seconds: f64,
    /// The tracer's peak over the whole run.
    megabytes: f64,
}

/// The target's exit ends the run. That is the dearest way, since it changes every site.
fn cost(bench: &Bench, stacks: u64) -> Result<Cost> {
    let mut workload = workloads::many_stacks()?.args(["--paths", &stacks.to_string(), "--depth", TURNS]).spawn()?;
    let watcher = bench.rig.gputrace(workload.pid(), &["--buffer", "32MiB"])?;
    watchers::work(&mut workload)?;
    loop {
        let before_ns = usage::cpu_ns(watcher.pid())?;
        thread::sleep(QUIET);
        if Duration::from_nanos(usage::cpu_ns(watcher.pid())?.saturating_sub(before_ns)) < QUIET / 10 {
            break;
        }
    }
    ensure!(workload.finish()?.success(), "the workload failed");
    let (started, mut peak_bytes) = (Instant::now(), 0);
    while let Ok(bytes) = usage::memory_bytes(watcher.pid()) {
        peak_bytes = bytes.max(peak_bytes);
        thread::sleep(Duration::from_millis(10));
    }
    let said = watcher.stop()?;
    let seconds = started.elapsed().as_secs_f64();

    // The first few stacks may be cut short while their unwind rules are learned, and then share a site.
    let unlisted = |line: &str| line.split_once("… and ")?.1.split_once(' ')?.0.replace(',', "").parse::<u64>().ok();
    let sites = said.lines().filter_map(unlisted).max().unwrap_or(0);
    ensure!(sites >= stacks / 10 * 9 && said.contains("gputrace: saved"), "of {stacks} stacks:\n{said}");
    Ok(Cost { seconds, megabytes: peak_bytes as f64 / 1e6 })
}
