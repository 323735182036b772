//! The real gdb and strace beside gputrace, coming and going in every order.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use gputrace_testkit::remains::{BpfObject, breakpoints};
use gputrace_testkit::{Cuda, Linkage, Program, Workload, hazards, standins, workloads};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{self, Running, Tracer, number, rows, send};

struct Gdb {
    process: Running,
    target: u32,
}

impl Gdb {
    /// Attaches, sets a breakpoint, and lets the target go on.
    fn watch(target: u32, location: &str) -> Result<Self> {
        let mut command = Command::new("gdb");
        command.args(["-q", "-nx", "-readnever", "-iex", "set prompt", "-iex", "set debuginfod enabled off"]);
        command.args(["-iex", "set follow-fork-mode child", "-p"]);
        let mut gdb = Self { process: Running::spawn(command.arg(target.to_string()))?, target };
        gdb.process.write(&format!("break {location}\n"))?;
        gdb.process.wait_stdout("Breakpoint 1 at")?;
        gdb.resume()?;
        Ok(gdb)
    }

    /// gdb writes its breakpoints into the target before it lets that run.
    fn resume(&mut self) -> Result<()> {
        self.process.write("continue\n")?;
        harness::wait_until("the target to run", || Ok(!status(self.target)?.contains("State:\tt")))
    }

    fn interrupt_and_leave(self) -> Result<()> {
        send(self.process.pid(), Signal::INT)?;
        self.leave()
    }

    fn leave(mut self) -> Result<()> {
        self.process.write("detach\n")?;
        let output = self.process.wait()?.success()?;
        assert!(output.stdout.contains("detached"), "{output:?}");
        Ok(())
    }
}

fn status(pid: u32) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/{pid}/status"))?)
}

fn wait_untouched(pid: u32) -> Result<()> {
    harness::wait_until("the breakpoints to go", || Ok(breakpoints(pid, "")? == 0))
}

fn finish(mut workload: Workload) -> Result<Value> {
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());
    workload.totals()
}

fn outlives_gputrace(program: &Program, location: &str, flags: &[&str], ending: Signal) -> Result<()> {
    let workload = program.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], flags)?;
    let objects = BpfObject::held_by(tracer.process.pid());
    let gdb = Gdb::watch(workload.pid(), location)?;
    tracer.signal(ending)?;
    if ending == Signal::KILL {
        tracer.process.wait()?;
    } else {
        let trace = tracer.finish()?;
        assert!(trace.report.notes("A debugger (gdb, PID"), "{}", trace.report["quality"]);
        assert!(trace.output.stderr.contains("stay until the debugger"), "{}", trace.output.stderr);
    }
    gdb.interrupt_and_leave()?;
    assert!(!objects.is_empty());
    for object in objects {
        harness::wait_until(&format!("{object:?} to go"), || Ok(!object.exists()?))?;
    }
    assert_eq!(breakpoints(workload.pid(), "")?, 0);
    finish(workload).map(drop)
}

#[test]
fn the_target_lives_if_gputrace_ends_or_is_killed_before_gdb_detaches() -> Result<()> {
    let real = workloads::failing_runtime_calls(Linkage::RealShared(Cuda::V13))?;
    outlives_gputrace(&real, "cudaMalloc", &[], Signal::INT)?;
    outlives_gputrace(&real, "*cudaMalloc", &[], Signal::KILL)
}

#[test]
fn likewise_on_perf_links() -> Result<()> {
    outlives_gputrace(&workloads::awkward_sites()?, "*cudaMemset", &["--links", "perf"], Signal::KILL)
}

#[test]
fn a_gdb_that_comes_and_goes_costs_no_call() -> Result<()> {
    let workload = hazards::busy()?.args(["--rounds", "50"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    let gdb = Gdb::watch(workload.pid(), "*cudaFree")?;
    tracer.wait_saved("the note", |report| report.notes("A debugger (gdb, PID"))?;
    gdb.interrupt_and_leave()?;
    let rounds = finish(workload)?["rounds"].clone();
    let report = tracer.finish()?.report;
    report.assert_complete();
    assert_eq!(report.call("cudaFree")["count"], rounds);
    Ok(())
}

#[test]
fn windows_that_a_gdb_keeps_closed_are_reported() -> Result<()> {
    let mut workload = hazards::job()?.args(["--ms", "600000"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--sampled"])?;
    workload.go()?;
    let gdb = Gdb::watch(workload.pid(), "*cudaFree")?;
    tracer.wait_saved("the note", |report| report.notes("No window could be opened"))?;
    gdb.interrupt_and_leave()?;
    tracer.stop().map(drop)
}

#[test]
fn under_a_gdb_that_was_there_first_the_probes_wait_until_it_has_left() -> Result<()> {
    let untraced: Value = hazards::busy()?.args(["--rounds", "1"]).run()?;
    let mut workload = hazards::busy()?.args(["--threads", "1", "--pause-us", "2000"]).spawn()?;
    let mut gdb = Gdb::watch(workload.pid(), "*cudaFree")?;
    let hits = |gdb: &Gdb| Ok::<_, anyhow::Error>(gdb.process.stdout()?.matches("hit Breakpoint 1").count());
    workload.go()?;
    harness::wait_until("the breakpoint", || Ok(hits(&gdb)? == 1))?;

    // To go on from there, gdb runs a copy of the instruction that it is stopped at.
    let mut tracer = Tracer::attach(&[workload.pid()], &[])?;
    tracer.process.wait_stderr(&format!("gputrace: PID {} is under a debugger (gdb", workload.pid()))?;
    gdb.process.write("continue\n")?;
    harness::wait_until("the breakpoint again", || Ok(hits(&gdb)? == 2))?;
    gdb.leave()?;
    tracer.wait_saved("calls", |report| {
        report.notes("The debugger has left") && report.counts().contains_key("cudaFree")
    })?;

    let totals = finish(workload)?;
    assert_eq!(totals["checksum"], untraced["checksum"]);
    let report = tracer.finish()?.report;
    assert!(report["quality"]["complete"] == false && report.notes("is under a debugger"), "{}", report["quality"]);
    assert!(number(&report.call("cudaFree")["count"]) < number(&totals["rounds"]));
    report.leak_through("late_leak");
    Ok(())
}

/// A program that forks a worker, and the file whose creation ends that. It has a copy of the runtime, since any tracer
/// that detaches from the shared one clears the worker's breakpoints.
fn with_one_worker(dir: &Path) -> Result<(Workload, PathBuf)> {
    harness::copy_into(&standins(Cuda::V13)?.runtime, dir)?;
    let over = dir.join("over");
    let program = workloads::loaders()?.library_dir(dir).args(["--workers", "1", "--epochs", "1", "--until"]);
    Ok((program.arg(&over).spawn()?, over))
}

#[test]
fn a_forked_worker_under_gdb_keeps_the_probes_whose_breakpoints_it_inherited() -> Result<()> {
    let dir = harness::scratch()?;
    let (mut workload, over) = with_one_worker(dir.path())?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    workload.go()?;
    let worker = harness::wait_for("the worker", || {
        let Ok(report) = harness::Report::of(&tracer.capture) else { return Ok(None) };
        Ok(rows(&report["processes"]).iter().find(|row| row["worker"] == true).map(|row| number(&row["pid"]) as u32))
    })?;
    assert_ne!(breakpoints(worker, "")?, 0);
    let gdb = Gdb::watch(worker, "*cudaMalloc")?;
    let trace = tracer.stop()?;
    assert!(trace.output.stderr.contains(&format!("detaches from PID {worker}")), "{}", trace.output.stderr);
    gdb.interrupt_and_leave()?;
    wait_untouched(worker)?;
    wait_untouched(workload.pid())?;
    fs::write(over, "")?;
    workload.wait_done()?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn a_child_that_gdb_follows_after_gputrace_has_ended_lives() -> Result<()> {
    let dir = harness::scratch()?;
    let (mut workload, over) = with_one_worker(dir.path())?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    let objects = BpfObject::held_by(tracer.process.pid());
    let gdb = Gdb::watch(workload.pid(), "*cudaMalloc")?;
    tracer.stop()?;
    workload.go()?;
    let child = harness::wait_for("gdb to follow the fork", || {
        let printed = gdb.process.stdout()?;
        let child = printed.split_once("fork to child process ").and_then(|(_, rest)| rest.split_once(']'));
        Ok(child.and_then(|(pid, _)| pid.parse::<u32>().ok()))
    })?;
    harness::wait_until("gdb to leave the parent", || Ok(status(workload.pid())?.contains("TracerPid:\t0\n")))?;
    // The holder looks ten times a second.
    std::thread::sleep(Duration::from_secs(1));
    assert!(objects.iter().any(|object| object.exists().is_ok_and(|exists| exists)));
    gdb.interrupt_and_leave()?;
    wait_untouched(child)?;
    fs::write(over, "")?;
    workload.wait_done()?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn strace_is_no_debugger() -> Result<()> {
    let mut workload = hazards::busy()?.args(["--rounds", "50"]).spawn()?;
    let pid = workload.pid().to_string();
    let mut strace = Running::spawn(Command::new("strace").args(["-f", "-o", "/dev/null", "-p", &pid]))?;
    strace.wait_stderr("strace: Process")?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    harness::work(&mut workload)?;
    let report = tracer.stop()?.report;
    report.assert_complete();
    assert!(!report.notes("debugger"));
    assert_eq!(report.call("cudaFree")["count"], workload.totals::<Value>()?["rounds"]);
    assert!(strace.is_alive()? && breakpoints(workload.pid(), "")? == 0);
    assert!(workload.finish()?.success());
    Ok(())
}
