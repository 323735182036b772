//! `kill -9` of gputrace, at each stage of its work on a busy target.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_testkit::remains::{BpfObject, breakpoints};
use gputrace_testkit::{Workload, hazards};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{self, Report, Running, Tracer, number, send};

/// A stage can pass unseen on a busy machine.
const TRIES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Loading,
    Attaching,
    Tracing,
    Scanning,
    Detaching,
}

impl Stage {
    fn has_begun(self, target: u32, held: usize, held_at_most: usize, capture: &Path) -> Result<bool> {
        Ok(match self {
            Self::Loading => held > 0,
            Self::Attaching => breakpoints(target, "libcuda")? > 0,
            Self::Tracing => Report::of(capture).is_ok_and(|report| report.counts().contains_key("cudaFree")),
            Self::Scanning => fs::read_to_string(format!("/proc/{target}/status"))?.contains("State:\tt"),
            Self::Detaching => held < held_at_most,
        })
    }
}

/// Returns whether gputrace was still there to be killed.
fn kill_while(stage: Stage, target: u32) -> Result<bool> {
    let dir = harness::scratch()?;
    let capture = dir.path().join("capture.gtrace");
    let mut command = harness::gputrace();
    command.args(["attach", "--host", "--host-copies", &format!("--pid={target}"), "-o"]).arg(&capture);
    command.args((stage == Stage::Scanning).then_some("--scan"));
    let mut tracer = Running::spawn(command.current_dir(&dir).env("TMPDIR", dir.path()))?;
    let (mut objects, deadline) = (BTreeSet::new(), Instant::now() + harness::timeout());
    if stage > Stage::Tracing {
        tracer.wait_stderr("gputrace: tracing")?;
        objects = BpfObject::held_by(tracer.pid());
        send(tracer.pid(), Signal::INT)?;
    }
    while tracer.is_alive()? {
        let held = BpfObject::held_by(tracer.pid());
        objects.extend(&held);
        if stage.has_begun(target, held.len(), objects.len(), &capture)? {
            send(tracer.pid(), Signal::KILL)?;
            break;
        }
        ensure!(Instant::now() < deadline, "{stage:?} never began");
        std::thread::sleep(Duration::from_millis(1));
    }
    let was_killed = tracer.wait()?.status.code().is_none();

    assert!(!objects.is_empty());
    harness::wait_until("the breakpoints to go", || Ok(breakpoints(target, "")? == 0))?;
    for object in objects {
        harness::wait_until(&format!("{object:?} to go"), || Ok(!object.exists()?))?;
    }
    let files: Vec<_> = fs::read_dir(&dir)?.flatten().map(|entry| entry.path()).collect();
    // The kernel's features are tried out before the capture is made.
    let is_too_early = stage == Stage::Loading && files.is_empty();
    assert!(is_too_early || files == std::slice::from_ref(&capture), "{stage:?}: {files:?}");
    if stage >= Stage::Tracing {
        Report::of(&capture)?;
    }
    Ok(was_killed)
}

fn finish(mut workload: Workload) -> Result<Value> {
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());
    workload.totals()
}

#[test]
fn at_any_stage_the_target_runs_on_and_nothing_remains() -> Result<()> {
    let untraced: Value = hazards::busy()?.args(["--rounds", "1"]).run()?;
    let mut workload = hazards::busy()?.args(["--pause-us", "2000", "--ballast", "100000000"]).spawn()?;
    workload.go()?;
    for stage in [Stage::Loading, Stage::Attaching, Stage::Tracing, Stage::Scanning, Stage::Detaching] {
        let mut tries = 1;
        while !kill_while(stage, workload.pid())? {
            tries += 1;
            ensure!(tries <= TRIES, "gputrace was never caught {stage:?}");
        }
    }
    assert_eq!(finish(workload)?["checksum"], untraced["checksum"]);
    Ok(())
}

#[test]
fn so_it_is_while_the_kernel_writes_a_links_breakpoints() -> Result<()> {
    let workload = hazards::busy()?.spawn()?;
    let count = || breakpoints(workload.pid(), "libcuda");
    for is_detaching in [false, true].repeat(6) {
        let dir = harness::scratch()?;
        let mut command = harness::gputrace();
        let mut tracer =
            Running::spawn(command.args(["attach", &format!("--pid={}", workload.pid())]).current_dir(&dir))?;
        let (mut before, deadline) = (0, Instant::now() + harness::timeout());
        if is_detaching {
            tracer.wait_stderr("gputrace: tracing")?;
            before = count()?;
            send(tracer.pid(), Signal::INT)?;
        }
        while count()? == before {
            ensure!(Instant::now() < deadline, "no breakpoint came or went");
        }
        send(tracer.pid(), Signal::KILL)?;
        tracer.wait()?;
        harness::wait_until("the breakpoints to go", || Ok(breakpoints(workload.pid(), "")? == 0))?;
    }
    Ok(())
}

#[test]
fn a_tracer_stays_exact_while_others_come_shed_and_are_killed() -> Result<()> {
    let mut workload = hazards::busy()?.args(["--pause-us", "2000"]).spawn()?;
    let staying = Tracer::attach(&[workload.pid()], &["--host"])?;
    let also_staying = Tracer::attach(&[workload.pid()], &["--host", "--max-overhead=0.0001"])?;
    workload.go()?;
    let passing = Tracer::attach(&[workload.pid()], &["--host"])?;
    passing.signal(Signal::KILL)?;
    passing.process.wait()?;
    also_staying.wait_saved("the heap to be shed", |report| report.notes("shed heap"))?;
    let rounds = number(&finish(workload)?["rounds"]);

    let reports = [staying.finish()?.report, also_staying.finish()?.report];
    for report in &reports {
        assert_eq!([&report.call("cudaFree")["count"], &report["memory"]["device"]["frees"]], [rounds; 2]);
    }
    reports[0].assert_complete();
    assert!(reports[0].leaks_through("hold_block").is_empty());
    Ok(())
}
