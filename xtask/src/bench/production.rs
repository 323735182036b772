//! What a long job needs: no harm, attaching at scale, flat memory, and neighbours that are left alone.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use gputrace_testkit::remains::{BpfObject, breakpoints};
use gputrace_testkit::{Cuda, Driver, Workload, hazards, real_driver, standins, workloads};
use serde_json::Value;

use super::results::{Results, Samples, number};
use super::{Bench, calls_of, usage, watchers};

/// The kernel frees a dead tracer's objects after some grace periods.
const CLEAN_UP_TIME: Duration = Duration::from_secs(30);
/// Breakpoints that outlast a killed tracer for longer than this count as left behind.
const REMOVAL_TIME: Duration = Duration::from_secs(2);
/// What counts as no growth, or no slowdown, beyond the spread of the measurement.
const NOISE: f64 = 1.05;

impl Bench {
    /// A size of the target's, which `--seconds` below its default shrinks for a quick look.
    pub(super) fn scaled(&self, size: u64) -> u64 {
        (size * u64::from(self.seconds.min(30)) / 30).max(2)
    }
}

pub fn cycles(bench: &Bench, results: &mut Results) -> Result<()> {
    let untraced: Value = hazards::busy()?.args(["--rounds", "1"]).run()?;
    let mut workload = hazards::busy()?.args(["--threads", "16", "--pause-us", "500"]).spawn()?;
    workload.go()?;
    let (cycles, mut objects, mut set) = (bench.scaled(500), Vec::new(), 0);
    let mut slowest = Duration::ZERO;
    for cycle in 0..cycles {
        let watcher = bench.rig.gputrace(workload.pid(), &[])?;
        ensure!(breakpoints(workload.pid(), "libcuda")? > 0, "the target has no probes");
        objects.extend(BpfObject::held_by(watcher.pid()));
        if cycle % 2 == 0 {
            watcher.stop()?;
            ensure!(bench.rig.report()?["run"]["links"] == "uprobe_multi", "this kernel has no multi links");
        } else {
            // Dropping it is `kill -9`.
            drop(watcher);
            // The probes then go with the holder, which first looks whether a debugger is attached.
            let killed = Instant::now();
            while breakpoints(workload.pid(), "")? != 0 && killed.elapsed() < REMOVAL_TIME {
                thread::sleep(Duration::from_millis(5));
            }
            slowest = slowest.max(killed.elapsed());
        }
        set += breakpoints(workload.pid(), "")?;
    }
    let same = watchers::work(&mut workload)?["checksum"] == untraced["checksum"] && workload.finish()?.success();
    let deadline = Instant::now() + CLEAN_UP_TIME;
    let mut held = 0;
    for object in objects {
        while object.exists()? && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        held += usize::from(object.exists()?);
    }
    let files = fs::read_dir(&bench.rig.scratch)?.flatten();
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(".gputrace")).count();
    results.target(
        &format!("{cycles} cycles of attach, then detach or `kill -9`, on 16 busy threads"),
        "checksum unchanged, nothing left behind",
        format_args!(
            "checksum {}; {set} breakpoints, {held} BPF objects and {files} files left; after a kill, the probes \
             went within {slowest:.0?}",
            if same { "unchanged" } else { "changed" }
        ),
        same && set + held + files == 0,
    );
    Ok(())
}

pub fn crowds(bench: &Bench, results: &mut Results) -> Result<()> {
    let ((few, exact_few), (many, exact)) = (attach_to(bench, 8, 1)?, attach_to(bench, 64, 1)?);
    results.target(
        "Attaching to 64 running workers",
        "exact counts; at most 8 times as long as to 8",
        format_args!("{}; {many} ms against {few}", exactness(exact && exact_few)),
        exact && exact_few && many.median() <= 8.0 * few.median(),
    );
    let (threads, exact) = attach_to(bench, 1, 2000)?;
    results.target(
        "Attaching to 2,000 threads",
        "exact counts; at most twice as long as to 8 workers",
        format_args!("{}; {threads} ms", exactness(exact)),
        exact && threads.median() <= 2.0 * few.median(),
    );
    Ok(())
}

fn exactness(exact: bool) -> &'static str {
    if exact { "exact" } else { "not exact" }
}

/// The milliseconds until every probe is live, and whether every call was then counted.
fn attach_to(bench: &Bench, processes: usize, threads: usize) -> Result<(Samples, bool)> {
    let program = hazards::busy()?.args(["--rounds", "5", "--threads", &threads.to_string()]);
    let (mut times, mut exact) = (Samples::default(), true);
    for _ in 0..bench.rounds {
        let mut workers: Vec<Workload> = (0..processes).map(|_| program.spawn()).collect::<Result<_>>()?;
        let others: Vec<_> = workers[1..].iter().map(|worker| format!("--pid={}", worker.pid())).collect();
        let watcher = bench.rig.gputrace(workers[0].pid(), &others.iter().map(String::as_str).collect::<Vec<_>>())?;
        times.push(watcher.took.as_secs_f64() * 1e3);
        let rounds: f64 =
            workers.iter_mut().map(|worker| number(&watchers::work(worker)?["rounds"])).sum::<Result<_>>()?;
        watcher.stop()?;
        let report = bench.rig.report()?;
        exact &= number(&calls_of(&report, "cudaFree")?["count"])? == rounds
            && report["memory"]["device"]["live_blocks"] == processes;
    }
    Ok((times, exact))
}

pub fn endurance(bench: &Bench, results: &mut Results) -> Result<()> {
    let calls = bench.scaled(100) * 2_000_000;
    let program = workloads::bench_calls()?.arg("alloc").arg(standins(Cuda::V13)?.driver);
    let mut workload = program.args(["--calls", &calls.to_string()]).spawn()?;
    let watcher = bench.rig.gputrace(workload.pid(), &[])?;
    workload.set_timeout(Duration::from_secs(7200));
    workload.go()?;
    let (mut memory, mut capture_bytes) = (Vec::new(), 0);
    thread::scope(|scope| {
        let working = scope.spawn(|| workload.wait_done());
        while !working.is_finished() {
            thread::sleep(Duration::from_millis(500));
            memory.push(usage::memory_bytes(watcher.pid())? as f64 / 1e6);
            capture_bytes = capture_bytes.max(fs::metadata(bench.rig.capture())?.len());
        }
        working.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    watcher.stop()?;
    let counted = number(&calls_of(&bench.rig.report()?, "cuMemFree")?["count"])?;
    ensure!(2.0 * counted == calls as f64, "gputrace counted {counted} frees among {calls} calls");
    let (warm, last, capture) = (memory[memory.len() / 2], memory[memory.len() - 1], capture_bytes as f64 / 1e6);
    results.target(
        &format!("{} million calls with a steady live set", calls / 1_000_000),
        "tracer's memory flat after warm-up; capture under 100 MB",
        format_args!("{warm:.0} MB halfway and {last:.0} MB at the end; capture at most {capture:.1} MB"),
        last <= NOISE * warm && capture < 100.0,
    );
    Ok(())
}

/// The neighbour runs beside a traced process on the same file, and in turn beside one that is not traced.
pub fn neighbour(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = workloads::bench_calls()?.arg("cheap").arg(real_driver(Driver::V595)?);
    let (paced, flat_out) =
        (program.clone().args(["--rate", "1000", "--seconds", "1"]), program.args(["--calls", "100000000"]));
    let (mut plain, mut beside, mut strays) = (Samples::default(), Samples::default(), 0.0);
    for _ in 0..bench.rounds {
        for (samples, is_traced) in [(&mut plain, false), (&mut beside, true)] {
            let mut target = paced.spawn()?;
            let watcher = is_traced.then(|| bench.rig.gputrace(target.pid(), &[])).transpose()?;
            target.go()?;
            samples.push(number(&flat_out.run::<Value>()?["ns_per_call"])? * 1e3);
            target.wait_done()?;
            if let Some(watcher) = watcher {
                watcher.stop()?;
                let counted = number(&calls_of(&bench.rig.report()?, "cuMemFree")?["count"])?;
                strays += (counted - number(&target.totals::<Value>()?["calls"])?).abs();
            }
        }
    }
    results.target(
        "An untraced process that uses the same library",
        "no measurable slowdown, and none of its calls in the report",
        format_args!("{beside} ps a call against {plain}; {strays} calls in the report"),
        beside.median() <= NOISE * plain.highest() && strays == 0.0,
    );
    Ok(())
}
