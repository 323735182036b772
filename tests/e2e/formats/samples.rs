//! Gaps, steps, collectives, profiles and page faults in the other tools.

use anyhow::Result;
use gputrace_testkit::nccl::Nccl;
use gputrace_testkit::regions;
use serde_json::json;

use super::{command, csv, html, perfetto, save, stacks};
use crate::harness::{self, assert_near, number, rows, sum, text};

#[test]
fn each_tool_finds_the_time_in_gaps_by_the_workloads_own_clock() -> Result<()> {
    let mut flags = vec!["--profile"];
    flags.extend(cfg!(target_arch = "x86_64").then_some("--page-faults"));
    let trace = harness::attach(&regions::steps()?, &flags)?;
    let rested = &trace.totals["gaps_ns"];
    csv::assert_has_every_table(&trace)?;
    let top = stacks::pprof_top(&save(&trace, "export pprof")?, &["-sample_index=off_cpu", "-unit=ns"])?;
    assert_near("pprof", top["rest"], rested);

    let [profiled, longest] = perfetto::query(
        &trace,
        [
            "select sum(dur) ns from slice where name = 'rest' and category = 'profile'",
            "select name, max(dur) ns from slice where category = 'gap' and name = 'sleep'",
        ],
    )?;
    assert_near("Perfetto", number(&profiled[0]["ns"]), rested);
    assert_near("its longest gap", number(&longest[0]["ns"]), &json!(400_000_000));

    let tasks = &html::browse(&trace)?["tabs"]["tasks"];
    for words in ["Gaps", "Slowest steps", "Time in gaps", "Time off the CPU"] {
        assert!(text(&tasks["text"]).contains(words), "{words}: {}", tasks["text"]);
    }
    // The workload computes so little that no sample may have met it on a CPU.
    let has_computed = harness::rows(&trace.report["profile"]).iter().any(|row| row["on_cpu"] == true);
    assert_eq!(text(&tasks["text"]).contains("Time on a CPU"), has_computed, "{}", tasks["text"]);
    Ok(())
}

#[test]
fn a_capture_without_a_profile_keeps_its_gaps_when_merged_with_one_that_has() -> Result<()> {
    let (profiled, plain) =
        (harness::attach(&regions::steps()?, &["--profile"])?, harness::run(&Nccl::Whole.job()?, &[])?);
    csv::assert_has_every_table(&plain)?;
    let file = plain.dir.path().join("merged");
    harness::output(
        command(&profiled.capture, "export folded").arg(&plain.capture).args(["--measure=gaps", "-o"]).arg(&file),
    )?
    .success()?;
    let frames = stacks::inferno(&file)?;
    let of =
        |function: &str| frames.iter().filter(|(name, _)| name.starts_with(function)).map(|(_, ns)| ns).sum::<u64>();
    let asleep = rows(&plain.report["gaps"]).iter().filter(|gap| harness::functions(gap).contains(&"prepare_batch"));
    assert_near("the plain one", of("prepare_batch"), &sum(asleep, "total_ns").into());
    assert!(of("prepare_batch") > 0 && of("rest") > 0, "{frames:?}");
    Ok(())
}
