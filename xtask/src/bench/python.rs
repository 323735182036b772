//! What Python frames add to a stack.

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{CPython, Cuda, standins};

use super::results::{Results, Samples, number};
use super::{Bench, watchers};

const WORK: &str = "30 Python frames added to a CUDA allocation";

pub fn frames(bench: &Bench, results: &mut Results) -> Result<()> {
    let arguments = ["--frames", "30", "--calls", "200000", "--warmup", "1000"];
    let program = CPython::get(12)?.bench().arg(standins(Cuda::V13)?.driver).args(arguments);
    let [mut bare, mut native, mut python] = [(); 3].map(|()| Samples::default());
    for _ in 0..bench.rounds {
        let untraced = number(&program.run::<serde_json::Value>()?["ns_per_call"])?;
        // What is added to an allocation and its free together.
        let added = |flags: &[&str]| -> Result<f64> {
            let run = watchers::run(&program, |pid| bench.rig.gputrace(pid, flags))?;
            Ok(2.0 * (number(&run.totals["ns_per_call"])? - untraced))
        };
        let one_call = added(&["--stacks", "none"])? / 2.0;
        bare.push(one_call);
        native.push(added(&["--no-python"])? - one_call);
        python.push(added(&[])? - one_call);
        check_stack(bench)?;
    }
    let ratio = python.median() / native.median();
    let measured = format_args!("{ratio:.2}: {python} ns against {native}, and {bare} with no stack");
    results.target(WORK, "under 3 times the allocation with its native stack alone", measured, ratio < 3.0);
    Ok(())
}

fn check_stack(bench: &Bench) -> Result<()> {
    let report = bench.rig.report()?;
    let sites = report["churn"].as_array().into_iter().flatten();
    let site = sites.max_by_key(|site| site["allocs"].as_u64()).context("the report has no site")?;
    let frames = site["stack"].as_array().into_iter().flatten().filter(|frame| frame["module"] == "[python]").count();
    let is_right = frames == 30 && site["stack_end"].is_null() && number(&site["allocs"])? >= 100_000.0;
    ensure!(is_right && report["quality"]["complete"] == true, "the stacks were not whole: {site}");
    Ok(())
}
