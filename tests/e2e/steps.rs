//! Steps and their parts, against the workload's own clock.

use anyhow::Result;
use gputrace_testkit::regions;
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, assert_near, number, rows, sum, text};

fn assert_steps(arguments: &[&str], flags: &[&str], source: &str, name: &str) -> Result<()> {
    let Trace { report, totals, output, .. } = harness::attach(&regions::steps()?.args(arguments), flags)?;
    let [steps] = rows(&report["steps"]) else { panic!("{}", report["steps"]) };
    assert_fields(steps, &json!({"source": source, "name": name}));
    // Calls show a step's start only by what came before it, which the first step lacks.
    let (count, missed) = (number(&steps["count"]), u64::from(source == "calls"));
    assert!((number(&totals["steps"]) - missed..=number(&totals["steps"])).contains(&count), "{steps:#}");
    assert_eq!([sum(rows(&steps["histogram"]), "count"), number(&steps["launches"])], [count, 3 * count]);
    for part in ["total_ns", "copies_ns", "waiting_ns", "gaps_ns"] {
        assert_near(part, number(&steps[part]), &totals[part]);
    }
    let slowest = &steps["slowest"][0];
    assert_near("the slowest", number(&slowest["duration_ns"]), &totals["slowest_ns"]);
    let difference = text(&slowest["difference"]);
    assert!(difference.starts_with("gaps ") && difference.contains("it sleeps at "), "{difference}");
    assert!(output.stdout.contains(name), "{}", output.stdout);
    Ok(())
}

#[test]
fn ranges_mark_them() -> Result<()> {
    assert_steps(&["--ranges"], &[], "range", "step #")
}

#[test]
fn a_named_function_marks_them() -> Result<()> {
    assert_steps(&[], &["--region", "train_step"], "function", "train_step")
}

#[test]
fn repeating_calls_mark_them() -> Result<()> {
    assert_steps(&[], &[], "calls", "cudaMemsetAsync")
}
