//! transformers' GPT-2, attached while it trains. PyTorch's own statistics and recorder say what is right.

use std::collections::BTreeMap;

use anyhow::Result;
use gputrace_testkit::torch;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, frames, number, rows, text};
use crate::support::{self, assert_silent, gate, is_at, only_finding, tensors_at, without_workspaces};

const SCRIPT: &str = "torch_gpt2.py";

/// Adds up a figure of some rows by their line in the workload. Rows of the backward thread come under 0.
fn by_line(rows: &[Value], figure: &str) -> BTreeMap<u64, u64> {
    let mut sums = BTreeMap::new();
    for row in rows {
        *sums.entry(row["place"]["line"].as_u64().unwrap_or(0)).or_default() += number(&row[figure]);
    }
    sums
}

fn recorded(totals: &Value, figure: &str) -> BTreeMap<u64, u64> {
    let lines = rows(&totals["recorded"]["lines"]).iter().map(|row| (number(&row["line"]), number(&row[figure])));
    lines.chain([(0, number(&totals["recorded"]["no_python"][figure]))]).filter(|(_, sum)| *sum != 0).collect()
}

#[test]
fn a_leak_is_named_and_every_figure_is_pytorchs_own() -> Result<()> {
    let trace = support::attach_with_nvml(torch::gpt2()?.args(["60", "--leak", "--record", "--pause", "0.1"]))?;
    let Trace { report, totals, output, .. } = &trace;
    report.assert_complete();
    let tensors = &report["tensors"];
    let allocator = json!({"framework": "PyTorch", "device": 0, "allocs": totals["allocations"], "frees": totals["frees"],
        "allocated_bytes": totals["allocated_after"], "reserved_bytes": totals["reserved_after"],
        "peak_allocated_bytes": totals["peak_after"], "allocated_before_bytes": totals["allocated_before"]});
    assert_fields(&tensors["allocators"][0], &allocator);
    assert_eq!(tensors["totals"]["bytes_allocated"], totals["bytes_allocated"]);
    assert_eq!(by_line(rows(&tensors["sites"]), "bytes"), recorded(totals, "live_bytes"));
    assert_eq!(by_line(rows(&tensors["sites"]), "blocks"), recorded(totals, "live_blocks"));
    assert_eq!(by_line(rows(&tensors["churn"]), "allocs"), recorded(totals, "allocations"));
    let backward = rows(&tensors["churn"]).iter().filter(|row| row["place"]["line"].is_null());
    let nodes: Vec<_> = backward.map(|row| text(&row["place"]["function"])).collect();
    assert!(nodes.contains(&"AddmmBackward0") && nodes.iter().all(|node| !node.contains("::")), "{nodes:?}");

    let finding = only_finding(report);
    assert!(finding["kind"] == "growing_tensors" && is_at(&finding["place"], SCRIPT, &totals["line"]), "{finding}");
    assert!(output.stdout.contains(&format!("{SCRIPT}:{}", totals["line"])), "{}", output.stdout);
    let row = tensors_at(report, SCRIPT, &totals["line"], 0);
    assert!(frames(&row["stacks"][0]).iter().any(|frame| text(&frame["file"]).ends_with("modeling_gpt2.py")));

    // The segments are still seen, and a script that adds up the released members meets no tensor.
    let growth = number(&totals["reserved_after"]) - number(&totals["reserved_before"]);
    assert_fields(&report["memory"]["device"], &json!({"allocs": totals["segments"], "live_bytes": growth}));
    assert_eq!(report.leaks().iter().map(|leak| number(&leak["bytes"])).sum::<u64>(), growth);
    for member in ["leaks", "ledgers", "churn", "peak", "leak_summary"] {
        assert!(rows(&report[member]).iter().all(|row| row["space"] != "tensor"), "{member}");
    }
    assert!(!report.notes("Pool growth") && !output.stdout.contains("pool growth"));

    let leaked = number(&totals["leaked_bytes"]);
    for flag in ["--fail-on-leak", "--fail-on-growth"] {
        let verdicts = [leaked * 3 / 4, leaked * 5 / 4].map(|size| gate(&trace, &[flag, &size.to_string()]).ok());
        assert_eq!(verdicts, [Some(Some(3)), Some(Some(0))], "{flag}");
    }
    let rules = support::suppressing(&trace, SCRIPT, &totals["line"])?;
    let quiet = support::report(&trace, &[&rules, "--fail-on-growth=1MiB", "--format=json"])?.success()?;
    let quiet = Report(serde_json::from_str(&quiet.stdout)?);
    assert_silent(&quiet);
    assert!(rows(&quiet["suppressed"]).iter().any(|rule| rule["space"] == "tensor" && rule["bytes"] == row["bytes"]));
    Ok(())
}

#[test]
fn under_run_the_rows_are_from_before_the_shutdown() -> Result<()> {
    let trace = harness::run(&without_workspaces(torch::gpt2()?).args(["60", "--leak", "--pause", "0.1"]), &[])?;
    let Trace { report, totals, .. } = &trace;
    report.assert_complete();
    assert!(is_at(&only_finding(report)["place"], SCRIPT, &totals["line"]));
    let (row, leaked) = (tensors_at(report, SCRIPT, &totals["line"], 0), number(&totals["leaked_bytes"]));
    assert!(row["trend"] == "growing" && number(&row["bytes"]) >= leaked * 59 / 60, "{}", row["bytes"]);
    assert_eq!(row["freed_in_shutdown_bytes"], row["bytes"]);
    let half = (leaked / 2).to_string();
    assert_eq!([gate(&trace, &["--fail-on-growth", &half])?, gate(&trace, &["--fail-on-leak", &half])?], [Some(3); 2]);
    Ok(())
}

#[test]
fn healthy_training_is_silent_and_passes_the_gate_also_under_run() -> Result<()> {
    let program = torch::gpt2()?.args(["60", "--pause", "0.1"]);
    for trace in [harness::attach(&program, &[])?, harness::run(&program, &[])?] {
        trace.report.assert_complete();
        assert_silent(&trace.report);
        // The weights and the optimizer's state alone are larger than that.
        assert!(number(&trace.totals["allocated_before"]) > 32 << 20);
        assert_eq!(gate(&trace, &["--fail-on-growth", "4MiB"])?, Some(0));
    }
    Ok(())
}

#[test]
fn generating_text_is_silent() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&torch::generate()?.args(["12", "--pause", "0.2"]), &[])?;
    report.assert_complete();
    assert_silent(&report);
    assert_eq!(report["tensors"]["allocators"][0]["allocs"], totals["allocations"]);
    Ok(())
}

#[test]
fn marks_and_diff_show_the_line_that_grew_in_between() -> Result<()> {
    let mut workload = torch::gpt2()?.args(["10", "--leak"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    let mark = |count: usize| {
        tracer.signal(Signal::USR1)?;
        tracer.wait_saved("the mark", |report| rows(&report["marks"]).len() == count)
    };
    mark(1)?;
    harness::work(&mut workload)?;
    mark(2)?;
    let (totals, trace) = (workload.totals::<Value>()?, tracer.stop()?);
    let grown = number(&totals["allocated_after"]) - number(&totals["allocated_before"]);
    let [row] = rows(&trace.report["marks"][1]["tensors"]) else { panic!("{}", trace.report["marks"][1]) };
    assert!(is_at(&row["place"], SCRIPT, &totals["line"]));
    assert_fields(row, &json!({"bytes": grown, "blocks": 10}));

    let sides = [1, 2].map(|mark| format!("{}@{mark}", trace.capture.display()));
    let printed = harness::output(harness::gputrace().arg("diff").args(sides).arg("--format=json"))?;
    let diff: Value = serde_json::from_str(&printed.success()?.stdout)?;
    assert_fields(&diff["tensors"][0], &json!({"change_bytes": grown, "place": row["place"]}));
    Ok(())
}

#[test]
fn without_tensors_the_gate_gives_no_clean_verdict() -> Result<()> {
    let trace = harness::attach(&torch::gpt2()?.args(["3", "--leak"]), &["--no-tensors"])?;
    assert!(trace.report["tensors"].is_null() && trace.report.notes("--no-tensors"));
    assert_eq!(gate(&trace, &["--fail-on-leak", "1GiB"])?, Some(1));
    assert_eq!(gate(&trace, &["--fail-on-leak", "1GiB", "--allow-incomplete"])?, Some(0));
    Ok(())
}
