//! The floor, gputrace and its peers on the same work.
//!
//! A virtual machine's speed drifts by a third within seconds. So copies of the work run untraced, under the floor and under
//! gputrace at once, sharing one processor, and each counts its own CPU time. The peers follow in turn.

use anyhow::{Result, ensure};
use gputrace_testkit::Program;
use serde_json::Value;

use super::Bench;
use super::results::{Cost, Results, Samples, number};
use super::watchers::{self, Entrant, Isolated, Probes, Rig, Run};

/// No trap is this cheap.
const MIN_FLOOR_NS: f64 = 100.0;

/// A kind of work, and what each tracer must do on it.
pub struct Contest<'a> {
    pub name: &'a str,
    pub program: Program,
    /// Each library, with the functions that the work calls in it. The first is called once for each unit of work.
    pub probes: Probes<'a>,
    pub flags: &'a [&'a str],
    /// Of the calls that the workload counts, how many make one unit of this work.
    pub calls_per_unit: f64,
    /// The most that gputrace may cost, over the floor.
    pub limit: Option<f64>,
    pub bpftrace: Option<Bpftrace>,
    /// The peers that run inside the process, each with the command that starts the work under it.
    pub inside: Vec<(&'a str, Program)>,
    /// Given gputrace's report and the workload's totals, fails unless the counts are exact and the stacks whole.
    pub check: &'a dyn Fn(&Value, &Value) -> Result<()>,
}

#[derive(Clone, Copy)]
pub struct Bpftrace {
    /// It takes a stack at the first function.
    pub stack: bool,
    /// The most that gputrace may cost, over it.
    pub limit: Option<f64>,
}

impl Contest<'_> {
    /// Returns what gputrace added to a unit of work.
    pub fn hold(&self, bench: &Bench, results: &mut Results) -> Result<Samples> {
        let rig = &bench.rig;
        let [mut floor, mut gputrace, mut bpftrace] = [(); 3].map(|()| Cost::default());
        let mut inside: Vec<_> = self.inside.iter().map(|_| Cost::default()).collect();
        let [mut over_floor, mut of_bpftrace] = [(); 2].map(|()| Samples::default());
        let own_bytes = if self.inside.is_empty() { 0 } else { watchers::run_alone(&self.program)?.memory_bytes };
        for _ in 0..bench.rounds {
            let (first, second) =
                (rig.isolate(&self.program, &self.probes)?, rig.isolate(&self.program, &self.probes)?);
            let (untraced, floor_ns, run) = self.race(rig, &first, &second)?;
            ensure!(floor_ns > MIN_FLOOR_NS, "the floor's probes did not fire: they cost {floor_ns:.0} ns");
            let measure = |cost: &mut Cost, run: &Run| -> Result<f64> {
                let added = self.ns(&run.totals)? - untraced;
                cost.added_ns.push(added);
                cost.tracer_ns.push(run.cpu_ns as f64 / self.units(&run.totals)?);
                cost.tracer_megabytes.push(run.memory_bytes as f64 / 1e6);
                Ok(added)
            };
            floor.added_ns.push(floor_ns);
            let report = rig.report()?;
            ensure!(report["quality"]["complete"] == true, "gputrace was not complete: {}", report["quality"]);
            (self.check)(&report, &run.totals)?;
            let gputrace_ns = measure(&mut gputrace, &run)?;
            over_floor.push(gputrace_ns / floor_ns);

            if let Some(Bpftrace { stack, .. }) = self.bpftrace {
                let run = watchers::run(&first.program, |pid| rig.bpftrace(pid, &script(&first.probes, stack)))?;
                let counted = run.said.lines().find_map(|line| line.strip_prefix("@calls: ")?.parse::<f64>().ok());
                ensure!(counted >= Some(self.units(&run.totals)?), "bpftrace missed calls: {}", run.said);
                of_bpftrace.push(gputrace_ns / measure(&mut bpftrace, &run)?);
            }
            for ((_, program), cost) in self.inside.iter().zip(&mut inside) {
                let mut run = watchers::run_alone(program)?;
                run.memory_bytes = run.memory_bytes.saturating_sub(own_bytes);
                measure(cost, &run)?;
            }
        }
        results.cost(self.name, "floor", &floor);
        results.cost(self.name, "gputrace", &gputrace);
        results.ratio(self.name, "the floor", &over_floor, self.limit);
        if let Some(Bpftrace { limit, .. }) = self.bpftrace {
            results.cost(self.name, "bpftrace", &bpftrace);
            results.ratio(self.name, "bpftrace", &of_bpftrace, limit);
        }
        for ((peer, _), cost) in self.inside.iter().zip(&inside) {
            results.cost(self.name, &format!("{peer}, inside the process"), cost);
            let ratio = gputrace.added_ns.median() / cost.added_ns.median();
            let winner = if ratio > 1.0 { peer } else { "gputrace" };
            results.figure(self.name, format_args!("{ratio:.1} times {peer}: {winner} costs the target less"));
        }
        Ok(gputrace.added_ns)
    }

    /// The time of a unit of work untraced, what the floor adds to it, and gputrace's run.
    fn race(&self, rig: &Rig, for_floor: &Isolated, for_gputrace: &Isolated) -> Result<(f64, f64, Run)> {
        let none: Entrant = (&self.program, &|pid| rig.floor(pid, &Vec::new()));
        let floor: Entrant = (&for_floor.program, &|pid| rig.floor(pid, &for_floor.probes));
        let gputrace: Entrant = (&for_gputrace.program, &|pid| rig.gputrace(pid, self.flags));
        if !self.flags.contains(&"--host") {
            let [untraced, floor, run] = watchers::run_together([none, floor, gputrace])?;
            let untraced = self.ns(&untraced.totals)?;
            return Ok((untraced, self.ns(&floor.totals)? - untraced, run));
        }
        // Its tracepoints would slow the floor's return probes too, so the floor runs before and after.
        let [untraced, before] = watchers::run_together([none, floor])?;
        let [_, run] = watchers::run_together([none, gputrace])?;
        let [_, after] = watchers::run_together([none, floor])?;
        let untraced = self.ns(&untraced.totals)?;
        Ok((untraced, (self.ns(&before.totals)? + self.ns(&after.totals)?) / 2.0 - untraced, run))
    }

    fn ns(&self, totals: &Value) -> Result<f64> {
        Ok(number(&totals["ns_per_call"])? * self.calls_per_unit)
    }

    fn units(&self, totals: &Value) -> Result<f64> {
        Ok(number(&totals["calls"])? / self.calls_per_unit)
    }
}

/// The probes that gputrace has, each with a latency histogram.
fn script(probes: &Probes, stack: bool) -> String {
    let functions =
        probes.iter().flat_map(|(library, symbols)| symbols.iter().map(|symbol| (library.display(), *symbol)));
    let probes = functions.enumerate().map(|(index, (library, symbol))| {
        let first = match (index, stack) {
            (0, true) => "@calls = count(); @stacks[ustack] = count();",
            (0, false) => "@calls = count();",
            _ => "",
        };
        let start = format!("@start{index}[tid]");
        match symbol {
            "free" => format!("uprobe:{library}:free {{ @frees = count(); }}"),
            _ => format!(
                "uprobe:{library}:{symbol} {{ {first} {start} = nsecs; }} \
                     uretprobe:{library}:{symbol} /{start}/ {{ @ns{index} = hist(nsecs - {start}); delete({start}); }}"
            ),
        }
    });
    probes.collect::<Vec<_>>().join(" ")
}
