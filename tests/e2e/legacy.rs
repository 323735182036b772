//! The programs for old kernels, forced on the one that runs the tests. With the variable set, the whole suite runs on them.

use anyhow::Result;
use gputrace_ebpf::control::MAX_LEGACY_THREADS;
use gputrace_testkit::{Program, regions, workloads};

use crate::harness::{self, Trace, Tracer, number};

const VARIABLE: &str = "GPUTRACE_PROGRAMS";

/// Has `gputrace run` trace a program with the legacy programs.
pub fn forced(program: Program) -> Program {
    program.env(VARIABLE, "legacy")
}

fn with_threads(threads: u32, waves: u32) -> Result<Trace> {
    let program = workloads::many_threads()?.arg("--threads").arg(threads.to_string());
    let mut workload = program.arg("--waves").arg(waves.to_string()).spawn()?;
    let pid = format!("--pid={}", workload.pid());
    let tracer = Tracer::start("attach", |command| _ = command.arg(pid).env(VARIABLE, "legacy"))?;
    harness::work(&mut workload)?;
    Ok(Trace { totals: workload.totals()?, ..tracer.stop()? })
}

#[test]
fn threads_past_the_limit_are_counted_as_lost_and_the_report_says_why() -> Result<()> {
    let Trace { report, totals, .. } = with_threads(MAX_LEGACY_THREADS + 100, 1)?;
    let call = report.call("cudaDeviceSynchronize");
    // The thread on which gputrace has measured the cost of a probe takes one place.
    assert_eq!((&call["count"], number(&call["lost"])), (&totals["calls"], 100 + 1));
    assert!(report["quality"]["complete"] == false && report.notes("4,096 threads"), "{:#}", report["quality"]);
    Ok(())
}

#[test]
fn threads_that_have_ended_leave_their_room_to_others() -> Result<()> {
    let Trace { report, totals, .. } = with_threads(MAX_LEGACY_THREADS / 4, 6)?;
    report.assert_complete();
    assert_eq!(report.call("cudaDeviceSynchronize")["count"], totals["calls"]);
    Ok(())
}

#[test]
fn doctor_names_the_programs_and_what_they_cannot_do() -> Result<()> {
    let said = harness::output(harness::gputrace().arg("doctor").env(VARIABLE, "legacy"))?;
    let has = |topic, words| said.stdout.lines().any(|line| line.starts_with(topic) && line.contains(words));
    assert!(said.status.success() && has("programs", "legacy") && has("links", "perf"), "{said:?}");
    assert!(has("limit", "4,096 threads") && has("limit", "Sampling is not possible"), "{said:?}");

    let said = harness::output(harness::gputrace().arg("doctor").env(VARIABLE, "old"))?;
    assert!(!said.status.success() && said.stderr.contains("Set it to legacy or modern"), "{said:?}");
    Ok(())
}

/// The clocks are read by a global function, which finds the thread's state anew.
#[test]
fn a_wait_that_sleeps_is_not_taken_for_one_that_spins() -> Result<()> {
    let Trace { report, totals, .. } = harness::run(&forced(regions::own_wait()?), &[])?;
    assert_eq!(report["waits"][0]["count"], totals["count"]);
    harness::assert_near("the time asleep", number(&report["waits"][0]["asleep_ns"]), &totals["asleep_ns"]);
    Ok(())
}
