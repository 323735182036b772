//! `gputrace dump` on real torchrun jobs that have hung, and on ones that have not.

use std::fs;

use anyhow::{Context, Result};
use gputrace_testkit::{torch, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Running, Tracer, functions, rows, text};

/// torchrun ends its ranks when it is told to end, and not when it is killed.
struct Job(Running);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = harness::send(self.0.pid(), Signal::TERM);
        let _ = harness::wait_until("torchrun to end", || Ok(!self.0.is_alive()?));
    }
}

fn leader(report: &Report, rank: u32) -> Option<&Value> {
    rows(&report["threads"]).iter().find(|thread| thread["rank"] == rank && thread["tid"] == thread["pid"])
}

/// Returns the job once its ranks have come as far as `has_arrived` says.
fn start(case: &str, has_arrived: impl Fn(&Report) -> bool) -> Result<Job> {
    let mut job = Job(Running::spawn(&mut torch::hanging(case)?.command())?);
    harness::wait_until("every rank", || Ok(job.0.is_alive()? && job.0.stdout()?.matches("is ready").count() == 3))?;
    harness::wait_until("the ranks to arrive", || {
        Ok(has_arrived(&harness::dump(job.0.pid(), &["--duration=300ms", "--no-census"])?))
    })?;
    Ok(job)
}

fn dump(case: &str, has_arrived: impl Fn(&Report) -> bool) -> Result<Report> {
    harness::dump(start(case, has_arrived)?.0.pid(), &["--no-census"])
}

fn is_waiting_in(report: &Report, rank: u32, function: &str) -> bool {
    leader(report, rank).is_some_and(|thread| thread["moved"] == false && functions(thread).contains(&function))
}

fn others_wait(report: &Report) -> bool {
    [0, 2].iter().all(|rank| is_waiting_in(report, *rank, "all_reduce"))
}

fn assert_rank_one_is_blamed(case: &str, callee: &str) -> Result<()> {
    let report = dump(case, |report| others_wait(report) && is_waiting_in(report, 1, "go_astray"))?;
    let source = fs::read_to_string(workloads::source("torch_hangs.py"))?;
    let line = source.lines().position(|line| line.ends_with(&format!("# {case}"))).context("no such line")? + 1;
    let (finding, pid) = (&report["findings"][0], &leader(&report, 1).context("no rank 1")?["pid"]);
    harness::assert_fields(
        finding,
        &json!({"kind": "stuck_rank", "pid": pid, "place": {"function": "go_astray", "line": line}}),
    );
    let message = text(&finding["message"]);
    assert!(
        message.contains(&format!("rank 1 at {callee}")) && message.contains("ranks 0, 2 at all_reduce"),
        "{message}"
    );
    Ok(())
}

#[test]
fn a_rank_on_another_branch_is_the_first_finding() -> Result<()> {
    assert_rank_one_is_blamed("branch", "recv")
}

#[test]
fn a_rank_on_a_lock_is_the_first_finding() -> Result<()> {
    assert_rank_one_is_blamed("lock", "go_astray")
}

#[test]
fn a_rank_whose_loader_never_answers_is_the_first_finding() -> Result<()> {
    assert_rank_one_is_blamed("loader", "")
}

#[test]
fn attach_finds_the_odd_rank_of_a_job_that_hung_before_it() -> Result<()> {
    let job = start("branch", |report| others_wait(report) && is_waiting_in(report, 1, "go_astray"))?;
    let tracer = Tracer::attach(&[job.0.pid()], &[])?;
    tracer.wait_saved("a finding", |report| !rows(&report["findings"]).is_empty())?;
    let report = tracer.stop()?.report;
    let pid = &leader(&report, 1).context("no rank 1")?["pid"];
    harness::assert_fields(
        &report["findings"][0],
        &json!({"kind": "stuck_rank", "pid": pid, "place": {"function": "go_astray"}}),
    );
    assert!(report["census"]["objects"][0]["at_ns"].is_u64());
    Ok(())
}

#[test]
fn a_dead_rank_is_said_to_be_missing() -> Result<()> {
    let report = dump("dead", |report| leader(report, 1).is_none() && is_waiting_in(report, 0, "main"))?;
    assert!(report.notes("The dump lacks rank 1 "), "{}", report["quality"]);
    Ok(())
}

#[test]
fn a_slow_rank_and_a_healthy_job_raise_nothing() -> Result<()> {
    for case in ["computing", "sleeping", "healthy"] {
        let report = dump(case, |report| case == "healthy" || others_wait(report))?;
        assert!((0..3).all(|rank| leader(&report, rank).is_some()));
        assert_eq!(report["findings"], json!([]), "{case}");
    }
    Ok(())
}
