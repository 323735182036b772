//! What a plain call, an allocation and a heap pair cost.

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Cuda, Driver, Program, host, real_driver, standins, tool, workloads};
use serde_json::Value;

use super::contest::{Bpftrace, Contest};
use super::results::{Results, number};
use super::watchers::Rig;
use super::{Bench, busiest_site, calls_of, libc};

const CALLS: &str = "300000";
const WARMUP: u32 = 1000;

pub fn plain_call(bench: &Bench, results: &mut Results) -> Result<()> {
    call_contest()?.hold(bench, results).map(drop)
}

pub fn allocation(bench: &Bench, results: &mut Results) -> Result<()> {
    allocation_contest()?.hold(bench, results).map(drop)
}

/// The same two under the programs for old kernels. The floor is on perf links too, as it would be there.
pub fn legacy(bench: &Bench, results: &mut Results) -> Result<()> {
    let (gputrace, floor) = (bench.rig.gputrace.clone(), bench.rig.floor.clone());
    let rig = Rig { gputrace, floor, scratch: tempfile::tempdir()?, variables: &[("GPUTRACE_PROGRAMS", "legacy")] };
    let bench = Bench { rig, baseline: None, ..*bench };
    let contests = [
        Contest { name: "A call, by the legacy programs", limit: Some(1.5), ..call_contest()? },
        Contest { name: "An allocation under 20 frames and its free, by the legacy programs", ..allocation_contest()? },
    ];
    for contest in contests {
        Contest { bpftrace: None, ..contest }.hold(&bench, results)?;
        let quality = &bench.rig.report()?["quality"];
        ensure!(quality.to_string().contains("kernels before 6.1"), "other programs were measured: {quality}");
    }
    Ok(())
}

fn call_contest() -> Result<Contest<'static>> {
    let library = real_driver(Driver::V595)?;
    Ok(Contest {
        name: "A call into the real libcuda 595, no stack",
        program: sized(workloads::bench_calls()?.arg("cheap").arg(&library), "--calls"),
        probes: vec![(library, &["cuMemFree_v2"])],
        flags: &[],
        calls_per_unit: 1.0,
        limit: Some(1.3),
        bpftrace: Some(Bpftrace { stack: false, limit: Some(0.5) }),
        inside: Vec::new(),
        check: &|report, totals| check_count(report, "cuMemFree", number(&totals["calls"])?),
    })
}

fn allocation_contest() -> Result<Contest<'static>> {
    let library = standins(Cuda::V13)?.driver;
    Ok(Contest {
        name: "A device allocation under 20 frames, and its free",
        program: sized(workloads::bench_calls()?.arg("alloc").arg(&library), "--calls"),
        probes: vec![(library, &["cuMemAlloc_v2", "cuMemFree_v2"])],
        flags: &[],
        calls_per_unit: 2.0,
        limit: Some(2.5),
        bpftrace: Some(Bpftrace { stack: true, limit: Some(0.5) }),
        inside: Vec::new(),
        check: &|report, totals| {
            check_allocations(report, ["cuMemAlloc", "cuMemFree"], number(&totals["calls"])? / 2.0, totals)
        },
    })
}

pub fn heap_pair(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = sized(host::bench_heap()?, "--pairs");
    let under = |peer: Program| -> Result<Program> {
        let path = tool::find(&peer.path.to_string_lossy()).context("a peer is not installed")?;
        Ok(Program { path, env: program.env.clone(), ..peer }.arg(&program.path).args(&program.args))
    };
    let contest = Contest {
        name: "A `malloc`/`free` pair under 17 frames",
        inside: vec![
            ("heaptrack", under(Program::new("heaptrack").arg("-o").arg(bench.rig.scratch.path().join("heaptrack")))?),
            ("valgrind", under(Program::new("valgrind").args(["-q", "--num-callers=20"]))?),
        ],
        program,
        probes: vec![(libc()?, &["malloc", "free"])],
        flags: &["--host"],
        calls_per_unit: 1.0,
        limit: Some(1.5),
        bpftrace: Some(Bpftrace { stack: true, limit: Some(0.5) }),
        check: &|report, totals| check_allocations(report, ["malloc", "free"], number(&totals["calls"])?, totals),
    };
    contest.hold(bench, results).map(drop)
}

fn sized(program: Program, flag: &str) -> Program {
    program.args([flag, CALLS, "--warmup", &WARMUP.to_string()])
}

fn check_count(report: &Value, function: &str, made: f64) -> Result<()> {
    let counted = number(&calls_of(report, function)?["count"])?;
    // The heap workload's own output takes a few more blocks.
    ensure!((made..made + 3.0).contains(&counted), "gputrace counted {counted} calls of {made}");
    Ok(())
}

/// Every timed allocation must have had its whole stack.
fn check_allocations(report: &Value, functions: [&str; 2], made: f64, totals: &Value) -> Result<()> {
    functions.into_iter().try_for_each(|function| check_count(report, function, made))?;
    let site = busiest_site(report)?;
    let frames = site["stack"].as_array().into_iter().flatten().filter(|frame| frame["inlined"] != true).count();
    let is_whole = site["stack_end"].is_null() && totals["frames"] == frames;
    ensure!(is_whole && number(&site["allocs"])? >= made - f64::from(WARMUP), "stacks were not whole: {site}");
    Ok(())
}
