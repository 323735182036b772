//! What Python frames add to a stack.

use anyhow::{Result, ensure};
use gputrace_testkit::{CPython, Cuda, standins, workloads};
use serde_json::Value;

use super::contest::Contest;
use super::results::{Results, Samples, number};
use super::{Bench, busiest_site, check_exact, libc, watchers};

const WORK: &str = "30 Python frames added to a CUDA allocation";

pub fn frames(bench: &Bench, results: &mut Results) -> Result<()> {
    let arguments = ["--frames", "30", "--calls", "200000", "--warmup", "1000"];
    let program = CPython::get(12)?.bench().arg(standins(Cuda::V13)?.driver).args(arguments);
    let [mut bare, mut native, mut python] = [(); 3].map(|()| Samples::default());
    for _ in 0..bench.rounds {
        let untraced = number(&program.run::<Value>()?["ns_per_call"])?;
        // What is added to an allocation and its free together.
        let added = |flags: &[&str]| -> Result<f64> {
            let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, flags))?;
            check_exact(&bench.rig.report()?, &run.totals)?;
            Ok(2.0 * (number(&run.totals["ns_per_call"])? - untraced))
        };
        let one_call = added(&["--stacks", "none"])? / 2.0;
        bare.push(one_call);
        native.push(added(&["--no-python"])? - one_call);
        python.push(added(&[])? - one_call);
        check_stack(&bench.rig.report()?, 100_000.0)?;
    }
    let ratio = python.median() / native.median();
    let measured = format_args!("{ratio:.2}: {python} ns against {native}, and {bare} with no stack");
    results.target(WORK, "under 3 times the allocation with its native stack alone", measured, ratio < 3.0);
    Ok(())
}

pub fn heap_pair(bench: &Bench, results: &mut Results) -> Result<()> {
    let program = workloads::bench_python_heap()?;
    let contest = Contest {
        name: "A `malloc`/`free` pair under 30 Python frames",
        inside: vec![("memray", program.clone().arg("--memray").arg(bench.rig.scratch.path().join("memray")))],
        program,
        probes: vec![(libc()?, &["malloc", "free"])],
        flags: &["--host"],
        calls_per_unit: 1.0,
        limit: None,
        bpftrace: None,
        check: &|report, totals| check_stack(report, number(&totals["timed_calls"])?),
    };
    contest.hold(bench, results).map(drop)
}

fn check_stack(report: &Value, timed: f64) -> Result<()> {
    let site = busiest_site(report)?;
    let frames = site["stack"].as_array().into_iter().flatten().filter(|frame| frame["module"] == "[python]").count();
    let is_whole = frames == 30 && site["stack_end"].is_null() && number(&site["allocs"])? >= timed;
    ensure!(is_whole, "the stacks were not whole: {site}");
    Ok(())
}
