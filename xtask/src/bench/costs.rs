//! What a call costs under the floor, gputrace and its peers, taken in turn on the same work.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Cuda, Driver, Program, host, real_driver, standins, tool, workloads};
use serde_json::Value;

use super::results::{Cost, Results, Samples, number};
use super::watchers::{self, Rig, Run};
use super::{Bench, calls_of};

const CALLS: &str = "300000";
const WARMUP: &str = "1000";

/// A kind of work, and what each tracer must do on it.
struct Contest<'a> {
    name: &'a str,
    program: Program,
    library: PathBuf,
    /// The function that allocates or is merely called, and the one that frees.
    symbols: &'a [&'a str],
    flags: &'a [&'a str],
    /// Of the calls that the workload counts, how many make one unit of this work.
    calls_per_unit: f64,
    has_stack: bool,
    /// The most that gputrace may cost, over the floor.
    limit: f64,
}

pub fn plain_call(bench: &Bench, results: &mut Results) -> Result<()> {
    let library = bench.rig.private_copy(&real_driver(Driver::V595)?, "libcuda.so.1")?;
    let program = workloads::bench_calls()?.arg("cheap").arg(&library).args(["--calls", CALLS, "--warmup", WARMUP]);
    let (name, symbols) = ("A call into the real libcuda 595, no stack", &["cuMemFree_v2"]);
    Contest { name, program, library, symbols, flags: &[], calls_per_unit: 1.0, has_stack: false, limit: 1.5 }
        .hold(bench, results)
}

pub fn allocation(bench: &Bench, results: &mut Results) -> Result<()> {
    let library = bench.rig.private_copy(&standins(Cuda::V13)?.driver, "libcuda.so.1")?;
    let program = workloads::bench_calls()?.arg("alloc").arg(&library).args(["--calls", CALLS, "--warmup", WARMUP]);
    let (name, symbols) = ("A device allocation under 20 frames, and its free", &["cuMemAlloc_v2", "cuMemFree_v2"]);
    Contest { name, program, library, symbols, flags: &[], calls_per_unit: 2.0, has_stack: true, limit: 2.5 }
        .hold(bench, results)
}

pub fn heap_pair(bench: &Bench, results: &mut Results) -> Result<()> {
    let libc = tool::run(Command::new("gcc").arg("-print-file-name=libc.so.6"))?;
    let library = bench.rig.private_copy(Path::new(libc.trim()), "libc.so.6")?;
    let program = host::bench_heap()?.args(["--pairs", CALLS, "--warmup", WARMUP]);
    let program = program.library_dir(library.parent().context("the copy has no folder")?);
    let (name, symbols) = ("A `malloc`/`free` pair under 17 frames", &["malloc", "free"]);
    let contest = Contest {
        name,
        program,
        library,
        symbols,
        flags: &["--host"],
        calls_per_unit: 1.0,
        has_stack: true,
        limit: 2.3,
    };
    contest.hold(bench, results)?;

    // These two run inside the program, so they start it.
    let untraced = contest.ns(&contest.program.run()?)?;
    let profile = bench.rig.scratch.path().join("heaptrack");
    for launcher in
        [Program::new("heaptrack").arg("-o").arg(profile), Program::new("valgrind").args(["-q", "--num-callers=20"])]
    {
        let path = tool::find(&launcher.path.to_string_lossy()).context("a peer is not installed")?;
        let name_of_peer = launcher.path.display().to_string();
        let mut launched = Program { path, ..launcher }.arg(&contest.program.path).args(&contest.program.args);
        launched.env.clone_from(&contest.program.env);
        let mut cost = Cost::default();
        for _ in 0..bench.rounds {
            cost.added_ns.push(contest.ns(&launched.run()?)? - untraced);
        }
        results.cost(name, &format!("{name_of_peer}, inside the process"), &cost);
    }
    Ok(())
}

impl Contest<'_> {
    fn hold(&self, bench: &Bench, results: &mut Results) -> Result<()> {
        let rig = &bench.rig;
        let [mut floor, mut gputrace, mut bpftrace] = [(); 3].map(|()| Cost::default());
        for _ in 0..bench.rounds {
            let untraced = self.ns(&self.program.run()?)?;
            let measure = |cost: &mut Cost, run: &Run| -> Result<()> {
                cost.added_ns.push(self.ns(&run.totals)? - untraced);
                cost.tracer_ns.push(run.cpu_ns as f64 / self.units(&run.totals)?);
                cost.tracer_megabytes.push(run.memory_bytes as f64 / 1e6);
                Ok(())
            };
            let run = watchers::run(&self.program, |pid| rig.floor(pid, &self.library, self.symbols))?;
            floor.added_ns.push(self.ns(&run.totals)? - untraced);

            let run = watchers::run(&self.program, |pid| rig.gputrace(pid, self.flags))?;
            self.check_report(rig, &run.totals)?;
            measure(&mut gputrace, &run)?;

            let run = watchers::run(&self.program, |pid| rig.bpftrace(pid, &self.script()))?;
            let counted = run.said.lines().find_map(|line| line.strip_prefix("@calls: ")?.parse::<f64>().ok());
            ensure!(counted >= Some(self.units(&run.totals)?), "bpftrace missed calls: {}", run.said);
            measure(&mut bpftrace, &run)?;
        }
        for (tracer, cost) in [("floor", &floor), ("gputrace", &gputrace), ("bpftrace", &bpftrace)] {
            results.cost(self.name, tracer, cost);
        }
        let ratio = |other: &Samples| gputrace.added_ns.median() / other.median();
        let (over_floor, of_bpftrace) = (ratio(&floor.added_ns), ratio(&bpftrace.added_ns));
        let target = format!("at most {} times the floor", self.limit);
        results.target(self.name, &target, format_args!("{over_floor:.2}"), over_floor <= self.limit);
        results.target(self.name, "at most half of bpftrace", format_args!("{of_bpftrace:.2}"), of_bpftrace <= 0.5);
        Ok(())
    }

    fn ns(&self, totals: &Value) -> Result<f64> {
        Ok(number(&totals["ns_per_call"])? * self.calls_per_unit)
    }

    fn units(&self, totals: &Value) -> Result<f64> {
        Ok(number(&totals["calls"])? / self.calls_per_unit)
    }

    /// The probes that gputrace has, with a latency histogram, and the stack of each allocation.
    fn script(&self) -> String {
        let library = self.library.display();
        let probes = self.symbols.iter().enumerate().map(|(index, symbol)| {
            let stack = if self.has_stack { "@stacks[ustack] = count();" } else { "" };
            let first = if index == 0 { format!("@calls = count(); {stack}") } else { String::new() };
            match *symbol {
                "free" => format!("uprobe:{library}:free {{ @frees = count(); }}"),
                _ => format!(
                    "uprobe:{library}:{symbol} {{ {first} @start[tid] = nsecs; }} \
                     uretprobe:{library}:{symbol} /@start[tid]/ {{ @ns{index} = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
                ),
            }
        });
        probes.collect::<Vec<_>>().join(" ")
    }

    /// A run counts only if nothing was lost, and every timed allocation had its whole stack.
    fn check_report(&self, rig: &Rig, totals: &Value) -> Result<()> {
        let report = rig.report()?;
        let function = self.symbols[0].trim_end_matches("_v2");
        let (counted, made) = (number(&calls_of(&report, function)?["count"])?, self.units(totals)?);
        // The heap workload's own output takes a few more blocks.
        ensure!((made..made + 3.0).contains(&counted), "gputrace counted {counted} calls of {made}");
        ensure!(report["quality"]["complete"] == true, "gputrace was not complete: {}", report["quality"]);
        if self.has_stack {
            let sites = report["churn"].as_array().context("the report has no churn")?;
            let site = sites.iter().max_by_key(|site| site["allocs"].as_u64()).context("the report has no site")?;
            let frames =
                site["stack"].as_array().into_iter().flatten().filter(|frame| frame["inlined"] != true).count();
            let is_whole = site["stack_end"].is_null() && totals["frames"] == frames;
            ensure!(
                is_whole && number(&site["allocs"])? >= made - WARMUP.parse::<f64>()?,
                "stacks were not whole: {site}"
            );
        }
        Ok(())
    }
}
