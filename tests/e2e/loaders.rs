//! Data loaders: forks of a process that has used CUDA, which get no probes until they exec.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, Workload, standins, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{self, Report, Trace, Tracer, assert_fields, number, rows};

/// The files that the workload's workers and leakers wait for.
struct Gates(TempDir);

impl Gates {
    fn new() -> Result<Self> {
        harness::scratch().map(Self)
    }

    fn workers(&self) -> PathBuf {
        self.0.path().join("workers")
    }

    fn leakers(&self) -> PathBuf {
        self.0.path().join("leakers")
    }

    fn loaders(&self, arguments: &[&str]) -> Result<Program> {
        let program = workloads::loaders()?.args(arguments);
        Ok(program.arg("--until").arg(self.workers()).arg("--leak-after").arg(self.leakers()))
    }
}

fn listed(report: &Report) -> Vec<&Value> {
    rows(&report["processes"]).iter().filter(|row| row["worker"] == true).collect()
}

fn families<'a>(rows: impl IntoIterator<Item = &'a Value>) -> BTreeSet<(u64, u64)> {
    rows.into_iter().map(|row| (number(&row["pid"]), number(&row["parent"]))).collect()
}

fn is_sampled(report: &Report, worker: &Value) -> bool {
    let is_its = |row: &&Value| row["pid"] == worker["pid"];
    let counters = rows(&report["process_counters"]).iter().find(is_its);
    counters.is_some_and(|row| row["memory"]["VmRSS"]["max"].is_u64() && row["user_ns"].is_u64())
}

/// The links that a process holds, as the kernel shows them.
fn links(pid: u32) -> Result<usize> {
    let targets = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().filter_map(|fd| fs::read_link(fd.path()).ok());
    Ok(targets
        .filter(|it| ["bpf_link", "bpf-link", "perf_event"].iter().any(|kind| it.to_string_lossy().contains(kind)))
        .count())
}

fn children(pid: u32) -> Result<Vec<String>> {
    Ok(fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?.split_whitespace().map(Into::into).collect())
}

#[track_caller]
fn assert_ordinary(report: &Report, totals: &Value) {
    report.assert_complete();
    assert_eq!(families(listed(report)), families(rows(&totals["workers"])));
    assert_fields(&report["children"], &json!({"workers": totals["count"], "probed": 0}));
}

/// Attaches, and lets the workers end once `count` of them have been sampled. None of them may have added a link.
fn trace_sampled(arguments: &[&str], flags: &[&str], count: usize) -> Result<Trace> {
    let gates = Gates::new()?;
    let mut workload = gates.loaders(arguments)?.env("RANK", "3").env("WORLD_SIZE", "4").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], flags)?;
    let before = links(tracer.process.pid())?;
    workload.go()?;
    let sampled = |report: &Report| listed(report).into_iter().filter(|row| is_sampled(report, row)).count();
    tracer.wait_saved("the workers to be sampled", |report| sampled(report) == count)?;
    assert!(before > 0 && links(tracer.process.pid())? <= before);
    fs::write(gates.workers(), "")?;
    workload.wait_done()?;
    Ok(Trace { totals: workload.totals()?, ..tracer.stop()? })
}

#[test]
fn workers_and_their_forks_are_listed_and_sampled_without_probes() -> Result<()> {
    let Trace { report, totals, capture, dir: _dir, .. } = trace_sampled(&["--workers", "5", "--nested"], &[], 10)?;
    assert_ordinary(&report, &totals);
    let command = &report["processes"][0]["command"];
    for worker in listed(&report) {
        assert_fields(worker, &json!({"command": command, "rank": 3, "libraries": [], "earlier_workers": 0}));
    }
    assert!(rows(&report["ranks"]["rows"]).is_empty() && report.notes("NVTX ranges in them are not seen"));
    let text = harness::output(harness::gputrace().arg("report").arg(capture))?.success()?.stdout;
    assert!(text.contains("forked workers  PID ") && text.contains("and 2 more"), "{text}");
    Ok(())
}

#[test]
fn workers_from_before_the_attach_get_no_probes_either() -> Result<()> {
    let Trace { report, totals, .. } = trace_sampled(&["--before", "--nested", "--epochs", "2"], &[], 4)?;
    assert_ordinary(&report, &totals);
    Ok(())
}

#[test]
fn without_return_probes_workers_are_told_by_what_they_inherited() -> Result<()> {
    let Trace { report, totals, .. } = trace_sampled(&["--late-context"], &["--entry-only"], 2)?;
    assert_ordinary(&report, &totals);
    assert!(report["memory"]["device"].is_null());
    Ok(())
}

#[test]
fn workers_that_are_gone_before_gputrace_hears_of_them_miss_nothing() -> Result<()> {
    // The evidence is the context that is found at the attach, and then a call that is seen to succeed.
    for arguments in [&["--nested"][..], &["--nested", "--late-context"]] {
        let Trace { report, totals, .. } = harness::attach_frozen(&workloads::loaders()?.args(arguments), &[])?;
        assert_ordinary(&report, &totals);
    }
    Ok(())
}

#[test]
fn a_fork_that_runs_a_tool_misses_nothing() -> Result<()> {
    let program = workloads::loaders()?.arg("--tools");
    for Trace { report, .. } in [harness::attach_frozen(&program, &[])?, harness::run(&program, &[])?] {
        report.assert_complete();
    }
    Ok(())
}

#[test]
fn a_worker_that_execs_is_probed() -> Result<()> {
    for arguments in [&["--exec"][..], &["--exec", "--before"]] {
        let gates = Gates::new()?;
        let mut workload = gates.loaders(arguments)?.spawn()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        workload.go()?;
        tracer.wait_saved("the workers to be listed", |report| listed(report).len() == 2)?;
        fs::write(gates.workers(), "")?;
        tracer.wait_saved("the new programs to be probed", |report| report["children"]["probed"] == 2)?;
        fs::write(gates.leakers(), "")?;
        workload.wait_done()?;
        let (totals, report): (Value, _) = (workload.totals()?, tracer.stop()?.report);
        let leaks = report.leaks_through("leak_in_child").into_iter();
        let expected = rows(&totals["workers"]).iter().map(|it| (number(&it["pid"]), number(&totals["block_bytes"])));
        let leaked: BTreeSet<_> = leaks.map(|leak| (number(&leak["pid"]), number(&leak["bytes"]))).collect();
        assert_eq!(leaked, expected.collect());
    }
    Ok(())
}

#[test]
fn calls_between_a_workers_exec_and_its_probes_make_the_run_incomplete() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach_frozen(&workloads::loaders()?.arg("--exec"), &[])?;
    assert_eq!(report["quality"]["complete"], false);
    assert_eq!(report["children"]["doubtful"]["count"], totals["count"]);
    Ok(())
}

#[test]
fn a_worker_is_probed_even_if_word_of_its_exec_was_lost() -> Result<()> {
    let gates = Gates::new()?;
    let mut workload = gates.loaders(&["--workers", "20", "--before", "--exec"])?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--buffer", "4KiB"])?;
    tracer.process.freeze()?;
    fs::write(gates.workers(), "")?;
    let has_execed =
        |pid: &String| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("--leaker"));
    harness::wait_until("the workers to exec", || Ok(children(workload.pid())?.iter().all(has_execed)))?;
    tracer.signal(Signal::CONT)?;
    tracer.wait_saved("the new programs to be probed", |report| report["children"]["probed"] == 20)?;
    fs::write(gates.leakers(), "")?;
    harness::work(&mut workload)?;
    assert!(tracer.stop()?.report.notes("no room for word of"));
    Ok(())
}

#[test]
fn a_fork_from_before_its_parent_used_cuda_is_traced() -> Result<()> {
    let gates = Gates::new()?;
    let mut workload = gates.loaders(&["--early", "--before"])?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    [gates.workers(), gates.leakers()].into_iter().try_for_each(|gate| fs::write(gate, ""))?;
    harness::work(&mut workload)?;
    let (totals, report): (Value, _) = (workload.totals()?, tracer.stop()?.report);
    let expected = json!({"pid": totals["early"], "bytes": totals["block_bytes"]});
    assert_fields(report.leak_through("leak_in_child"), &expected);
    assert_eq!(families(listed(&report)), families(rows(&totals["workers"])));
    Ok(())
}

#[test]
fn flags_that_see_more_than_cuda_have_workers_probed() -> Result<()> {
    for flags in [&["--host"][..], &["--host-copies"], &["--region", "try_cuda"], &["--nvtx"]] {
        let gates = Gates::new()?;
        let tracer = Tracer::run(&gates.loaders(&[])?, flags)?;
        tracer.wait_saved("the workers to be probed", |report| report["children"]["probed"] == 2)?;
        fs::write(gates.workers(), "")?;
        let report = tracer.finish()?.report;
        assert!(listed(&report).is_empty() && number(&report.call("cudaMalloc")["errors"]) >= 2, "{flags:?}");
    }
    Ok(())
}

#[test]
fn thousands_of_workers_take_few_rows_and_leave_room_for_other_children() -> Result<()> {
    let gates = Gates::new()?;
    fs::write(gates.workers(), "")?;
    let tracer = Tracer::run(&gates.loaders(&["--workers", "8", "--epochs", "520", "--last-leaker"])?, &[])?;
    tracer.wait_saved("the last child to be probed", |report| report["children"]["probed"] == 1)?;
    fs::write(gates.leakers(), "")?;
    let Trace { report, totals, .. } = tracer.finish()?;
    assert_eq!(report.leak_through("leak_in_child")["bytes"], totals["block_bytes"]);
    let workers = listed(&report);
    assert!(workers.len() <= 32 && families(workers.clone()).is_subset(&families(rows(&totals["workers"]))));
    // The last child counts too if it was slow to exec.
    let accounted = workers.iter().map(|row| number(&row["earlier_workers"]) + 1).sum::<u64>();
    assert!((0..=1).contains(&(accounted - number(&totals["count"]))), "{accounted}");
    assert_eq!(report["children"]["workers"], accounted);
    Ok(())
}

/// It has a copy of the runtime, since any tracer that detaches from the shared one clears the workers' breakpoints.
fn watching_breakpoints() -> Result<(Workload, TempDir)> {
    let dir = harness::scratch()?;
    harness::copy_into(&standins(Cuda::V13)?.runtime, dir.path())?;
    Ok((workloads::loaders()?.library_dir(dir.path()).arg("--restored").spawn()?, dir))
}

#[test]
fn the_breakpoints_that_workers_inherit_go_with_gputrace() -> Result<()> {
    for signal in [Signal::INT, Signal::KILL] {
        let (mut workload, _runtime) = watching_breakpoints()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        workload.go()?;
        tracer.wait_saved("the workers to be listed", |report| listed(report).len() == 2)?;
        tracer.signal(signal)?;
        tracer.process.wait()?;
        workload.wait_done()?;
        assert!(workload.finish()?.success());
    }
    Ok(())
}

#[test]
fn no_children_removes_no_probe_for_a_worker() -> Result<()> {
    let (mut workload, _runtime) = watching_breakpoints()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--no-children"])?;
    workload.go()?;
    tracer.wait_saved("word of the workers", |report| report["children"]["untraced"]["count"] == 2)?;
    let run = Report::of(&tracer.capture)?["run"].clone();
    let later_ns = number(&run["elapsed_ns"]) + 700_000_000;
    tracer.wait_saved("the run to go on", |report| number(&report["run"]["elapsed_ns"]) > later_ns)?;
    // The workers end when they lose their breakpoints. On perf links the kernel takes those out by itself.
    assert!(run["links"] == "perf" || children(workload.pid())?.len() == 2);
    assert!(listed(&tracer.stop()?.report).is_empty());
    workload.wait_done()
}
