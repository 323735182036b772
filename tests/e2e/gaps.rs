//! The time between CUDA calls, against the workload's own clock. `tests/pytorch/stalls.rs` has real jobs.

use anyhow::Result;
use gputrace_testkit::{CPython, Program};
use serde_json::Value;

use crate::harness::{self, Report, Trace, assert_near, functions, rows, sum, text};

fn stalls(cases: &str) -> Result<Program> {
    Ok(CPython::get(12)?.stalls()?.args(cases.split(' ')))
}

fn gaps<'a>(report: &'a Report, cause: &str) -> Vec<&'a Value> {
    rows(&report["gaps"]).iter().filter(|gap| gap["cause"] == cause).collect()
}

fn summary(report: &Report) -> Vec<String> {
    let members = ["cause", "total_ns", "place", "idle", "blocker_cause", "blocker_place"];
    rows(&report["gaps"]).iter().map(|gap| members.map(|it| gap[it].to_string()).join(" ")).collect()
}

/// Returns the row of `cause` whose member `place` is the line of a case, having checked its time.
#[track_caller]
fn blamed<'a>(Trace { report, totals, .. }: &'a Trace, case: &str, cause: &str, place: &str) -> &'a Value {
    let is_there = |gap: &&Value| gap[place]["line"] == totals["lines"][case];
    let own: Vec<_> = gaps(report, cause).into_iter().filter(is_there).collect();
    assert!(!own.is_empty(), "{case}: {:#?}", summary(report));
    // Other tests take the processor from a thread that computes.
    let preempted = gaps(report, "preempted").into_iter().filter(|_| cause == "cpu");
    let what = format!("{case}, among {:#?}", summary(report));
    assert_near(&what, sum(own.iter().copied().chain(preempted), "total_ns"), &totals["ns"][case]);
    own[0]
}

/// The lines that the findings of stalls name, in order of number.
fn stalled_lines(report: &Report) -> Vec<u64> {
    let mut lines: Vec<_> =
        report.findings("host_stall").iter().filter_map(|it| it["place"]["line"].as_u64()).collect();
    lines.sort_unstable();
    lines
}

fn lines(trace: &Trace, cases: &[&str]) -> Vec<u64> {
    cases.iter().map(|case| harness::number(&trace.totals["lines"][case])).collect()
}

#[test]
fn a_threads_own_time_goes_to_its_cause_and_line_and_a_chosen_sleep_is_no_stall() -> Result<()> {
    let trace = harness::attach(&stalls("sleep cpu io")?, &[])?;
    trace.report.assert_complete();
    let [sleep, _, io] = ["sleep", "cpu", "io"].map(|case| blamed(&trace, case, case, "place"));
    assert_eq!((&sleep["count"], text(&sleep["idle"])), (&4.into(), "timer"));
    assert!(["sock_send", "io", "Py_BytesMain"].iter().all(|it| functions(io).contains(it)), "{:?}", functions(io));
    assert!(stalled_lines(&trace.report).contains(&lines(&trace, &["io"])[0]), "{:#}", trace.report["findings"]);
    assert!(!stalled_lines(&trace.report).contains(&lines(&trace, &["sleep"])[0]));
    let longest = rows(&trace.report["longest_gaps"]);
    assert!(longest.iter().any(|gap| gap["cause"] == "io" && gap["place"] == io["place"]), "{longest:#?}");
    Ok(())
}

#[test]
fn a_lock_the_gil_and_a_collection_are_told_apart_in_every_python() -> Result<()> {
    for minor in 9..=CPython::NEWEST {
        eprintln!("on Python 3.{minor}");
        let trace = harness::attach(&CPython::get(minor)?.stalls()?.args(["lock", "gil", "collect"]), &[])?;
        assert_eq!(blamed(&trace, "lock", "lock", "blocker_place")["blocker_cause"], "sleep");
        blamed(&trace, "gil", "gil", "blocker_place");
        blamed(&trace, "collect", "gc", "place");
        let (found, guilty) = (stalled_lines(&trace.report), lines(&trace, &["lock", "gil", "collect"]));
        assert!(found.starts_with(&guilty[..2]) && guilty.starts_with(&found), "{:#}", trace.report["findings"]);
    }
    Ok(())
}

#[test]
fn the_same_raise_nothing_while_they_are_brief() -> Result<()> {
    let report = harness::attach(&stalls("lock gil collect")?.env("PERIOD", "0.01"), &[])?.report;
    assert!(!gaps(&report, "lock").is_empty() && rows(&report["findings"]).is_empty(), "{:#}", report["findings"]);
    Ok(())
}

#[test]
fn a_wait_for_a_queue_or_a_pipe_names_the_line_at_the_other_end() -> Result<()> {
    let trace = harness::attach(&stalls("handover pipe")?, &[])?;
    let (queue, pipe) =
        (blamed(&trace, "handover", "lock", "blocker_place"), blamed(&trace, "pipe", "io", "blocker_place"));
    assert!(queue["blocker_pid"] == queue["pid"] && pipe["blocker_pid"] != pipe["pid"]);
    assert_eq!(stalled_lines(&trace.report), lines(&trace, &["handover", "pipe"]));
    Ok(())
}

#[test]
fn a_new_threads_first_gap_ends_when_it_feeds_the_gpu_and_not_at_an_earlier_call() -> Result<()> {
    blamed(&harness::attach(&stalls("newcomer")?, &[])?, "newcomer", "cpu", "place");
    Ok(())
}

#[test]
fn a_thread_that_gets_no_processor_is_preempted_and_no_line_is_blamed() -> Result<()> {
    let trace = harness::attach(&stalls("preempted")?.env("PERIOD", "0.01"), &[])?;
    let preempted = gaps(&trace.report, "preempted");
    assert_near("preempted", sum(preempted.iter().copied(), "total_ns"), &trace.totals["ns"]["preempted"]);
    assert!(preempted.iter().all(|gap| gap["place"].is_null()) && stalled_lines(&trace.report).is_empty());
    Ok(())
}

#[test]
fn no_gaps_leaves_them_out() -> Result<()> {
    let report = harness::attach(&stalls("lock")?, &["--no-gaps"])?.report;
    assert!(rows(&report["gaps"]).is_empty() && rows(&report["findings"]).is_empty());
    assert_eq!(report.counts()["cuMemsetD8Async"], 12);
    Ok(())
}
