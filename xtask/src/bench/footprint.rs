//! What gputrace itself takes: time to attach, memory, CPU while idle, and other processes' time.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_testkit::{Cuda, Linkage, host, standins, tool, workloads};

use super::results::{Results, Samples, number};
use super::{Bench, usage, watchers};

const IDLE_TIME: Duration = Duration::from_secs(10);

pub fn vector(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = workloads::vector(Linkage::Shared(Cuda::V13))?.arg("--leak");
    let mut workload = program.spawn()?;
    let watcher = bench.rig.gputrace(workload.pid(), &[])?;
    workload.go()?;
    workload.wait_done()?;
    thread::sleep(Duration::from_secs(2));
    let megabytes = usage::memory_bytes(watcher.pid())? as f64 / 1e6;
    results.target(
        "Tracer's memory on the vector program",
        "under 50 MB",
        format_args!("{megabytes:.0} MB"),
        megabytes < 50.0,
    );
    watcher.stop()?;
    ensure!(bench.rig.report()?["memory"]["device"]["allocs"] == 6, "the vector program was not traced");
    Ok(())
}

pub fn pytorch(bench: &Bench, results: &mut Results) -> Result<()> {
    let (mut attach, mut memory) = (Samples::default(), Samples::default());
    for _ in 0..bench.rounds {
        let run = watchers::run(&workloads::torch_growth()?, |pid| bench.rig.gputrace(pid, &[]))?;
        let traced = &bench.rig.report()?["memory"]["device"]["bytes_allocated"];
        ensure!(*traced == run.totals["reserved_growth"], "gputrace saw {traced} bytes of {}", run.totals);
        attach.push(run.attach_time.as_secs_f64() * 1e3);
        memory.push(run.memory_bytes as f64 / 1e6);
    }
    results.target(
        "Attach to PyTorch until every probe is live",
        "under 1 s",
        format_args!("{attach} ms"),
        attach.median() < 1e3,
    );
    results.target("Tracer's memory on PyTorch", "under 400 MB", format_args!("{memory} MB"), memory.median() < 400.0);
    Ok(())
}

pub fn live_blocks(bench: &Bench, results: &mut Results) -> Result<()> {
    const BLOCKS: u64 = 10_000_000;
    let program = host::bench_heap()?.args(["--live", &BLOCKS.to_string()]);
    let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, &["--host"]))?;
    let live = number(&bench.rig.report()?["memory"]["heap"]["live_blocks"])?;
    ensure!(live >= BLOCKS as f64, "gputrace saw {live} blocks");
    let each = run.memory_bytes as f64 / live;
    results.target(
        "Ten million live heap blocks",
        "under 100 bytes each",
        format_args!("{each:.0} bytes, all included"),
        each < 100.0,
    );
    Ok(())
}

/// The UI runs in a tmux server of its own, beside a stand-in NVML that is sampled as usual.
pub fn idle(bench: &Bench, results: &mut Results) -> Result<()> {
    let mut workload = workloads::leaks()?.spawn()?;
    let tmux = |arguments: &[&str]| {
        tool::run(Command::new("tmux").arg("-S").arg(bench.rig.scratch.path().join("tmux")).args(arguments))
    };
    let [gputrace, capture, nvml] = [bench.rig.gputrace.clone(), bench.rig.capture(), standins(Cuda::V13)?.nvml]
        .map(|path| path.display().to_string());
    let session = ["new-session", "-d", "-x", "120", "-y", "40", "-P", "-F", "#{pane_pid}"];
    let attach =
        [&gputrace, "attach", "--force", "-o", &capture, "--nvml-lib", &nvml, "--pid", &workload.pid().to_string()];
    let pid: u32 = tmux(&[&session[..], &attach].concat())?.trim().parse()?;
    thread::sleep(Duration::from_secs(2));
    watchers::work(&mut workload)?;
    thread::sleep(Duration::from_secs(1));
    let before = usage::cpu_ns(pid)?;
    thread::sleep(IDLE_TIME);
    let percent = (usage::cpu_ns(pid)? - before) as f64 / IDLE_TIME.as_nanos() as f64 * 100.0;
    let screen = tmux(&["capture-pane", "-p"])?;
    // gputrace ends with its target, and the server with gputrace.
    workload.finish()?;
    ensure!(screen.contains("cudaMalloc"), "the UI showed no calls:\n{screen}");
    results.target(
        "Tracer's CPU while the target is idle, UI open",
        "under 1% of a core",
        format_args!("{percent:.2}%"),
        percent < 1.0,
    );
    thread::sleep(Duration::from_secs(1));
    Ok(())
}

/// `--host` sees mappings through tracepoints, which fire for every system call on the machine. One that returns 0
/// is the dearest to rule out.
pub fn bystander(bench: &Bench, results: &mut Results) -> Result<()> {
    const CALLS: u32 = 1_000_000;
    let myself = rustix::process::getpid();
    let time = || {
        let start = Instant::now();
        (0..CALLS).for_each(|_| _ = std::hint::black_box(rustix::process::test_kill_process(myself)));
        start.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    let workload = host::bench_heap()?.spawn()?;
    let (mut plain, mut added) = (Samples::default(), Samples::default());
    for _ in 0..bench.rounds {
        let before = time();
        let watcher = bench.rig.gputrace(workload.pid(), &["--host"])?;
        plain.push(before);
        added.push(time() - before);
        watcher.stop()?;
    }
    results.figure("A system call of any other process, during `--host`", format_args!("{added} ns more, on {plain}"));
    Ok(())
}
