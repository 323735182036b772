//! `--scan`: the pause, and blocks on the device.

mod driver_records;
mod heap;
mod verdicts;

use std::fs;

use anyhow::Result;
use gputrace::model::Class::{Definite, Possible, Reachable};
use gputrace::probes::api::Space;
use gputrace_testkit::{Program, Workload, workloads};
use rustix::process::Signal;

use self::verdicts::Verdicts;
use crate::harness::{self, Trace, Tracer, send, wait_until};

/// The letter that `/proc` gives for the state of the main thread.
fn state(pid: u32) -> Result<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    Ok(stat.rsplit(") ").next().and_then(|rest| rest.chars().next()).unwrap_or('?'))
}

/// Attaches, and lets the workload do its work.
fn worked(program: &Program, flags: &[&str]) -> Result<(Workload, Tracer)> {
    let mut workload = program.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], flags)?;
    workload.go()?;
    workload.wait_done()?;
    Ok((workload, tracer))
}

/// The workload on a driver that keeps no address, so that the program's own pointers alone decide.
fn without_records() -> Result<Program> {
    Ok(workloads::lost_on_device()?.env("STANDIN_RECORDS", "0"))
}

fn assert_device_classes(trace: &Trace) -> Result<()> {
    let verdicts = Verdicts::of(trace)?;
    let device = [
        ("device_held", Reachable),
        ("device_lost", Definite),
        ("device_interior", Possible),
        ("device_in_lost_owner", Reachable),
        ("device_in_managed", Definite),
    ];
    verdicts.assert_classes(Space::Device, &device);
    verdicts.assert_classes(Space::Managed, &[("managed_held", Reachable)]);
    verdicts.assert_classes(Space::Pinned, &[("pinned_held", Reachable), ("pinned_lost", Definite)]);
    let summary = verdicts.summary();
    assert_eq!(summary.skipped, [("device and managed memory".to_owned(), (1 + 2 + 3 + 4 + 5 + 1) << 20)]);
    assert!(summary.pause_ns > 0 && (1..1 << 30).contains(&summary.bytes_read), "{summary:?}");
    assert!(trace.report.notes("all host memory as roots"));
    Ok(())
}

#[test]
fn device_blocks_are_classed_at_the_exit() -> Result<()> {
    assert_device_classes(&harness::run(&without_records()?, &["--scan"])?)
}

#[test]
fn device_blocks_are_classed_after_an_attach() -> Result<()> {
    assert_device_classes(&harness::attach(&without_records()?, &["--scan"])?)
}

#[test]
fn a_target_that_exits_first_is_not_scanned() -> Result<()> {
    let (mut workload, tracer) = worked(&without_records()?, &["--scan"])?;
    assert!(workload.finish()?.success());
    let trace = tracer.finish()?;
    assert!(Verdicts::of(&trace)?.failure().contains("exited first"));
    assert!(trace.output.stderr.contains("could not be scanned"), "{:?}", trace.output);
    Ok(())
}

#[test]
fn a_thread_that_will_not_stop_times_out() -> Result<()> {
    let program = without_records()?.arg("--stuck");
    let trace = harness::attach(&program, &["--scan", "--scan-timeout=300ms"])?;
    assert!(Verdicts::of(&trace)?.failure().contains("had not stopped by --scan-timeout"));
    Ok(())
}

#[test]
fn a_slow_scan_times_out() -> Result<()> {
    let program = workloads::linked_blocks()?.args(["--blocks", "100", "--bytes", "200000000"]);
    let trace = harness::attach(&program, &["--scan", "--scan-timeout=2ms"])?;
    assert!(Verdicts::of(&trace)?.failure().contains("--scan-timeout"));
    Ok(())
}

#[test]
fn the_target_resumes_if_gputrace_is_killed() -> Result<()> {
    let program = without_records()?.arg("--stuck");
    let (mut workload, tracer) = worked(&program, &["--scan", "--scan-timeout=10m"])?;
    tracer.signal(Signal::INT)?;
    wait_until("the pause", || Ok(state(workload.pid())? == 't'))?;
    tracer.signal(Signal::KILL)?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn a_stopped_target_stays_stopped() -> Result<()> {
    let (mut workload, tracer) = worked(&without_records()?, &["--scan"])?;
    send(workload.pid(), Signal::STOP)?;
    wait_until("the stop", || Ok(state(workload.pid())? == 'T'))?;
    assert_device_classes(&tracer.stop()?)?;
    assert_eq!(state(workload.pid())?, 'T');
    send(workload.pid(), Signal::CONT)?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn signals_and_job_control_reach_the_command() -> Result<()> {
    let script = "trap 'echo caught' USR1; echo pid $$; while :; do sleep 0.02; done";
    let mut tracer = Tracer::run(&Program::new("sh").args(["-c", script]), &["--scan"])?;
    let pid = tracer.process.wait_stdout("pid ")?[4..].parse()?;
    send(pid, Signal::STOP)?;
    wait_until("the stop", || Ok(state(pid)? == 't'))?;
    send(pid, Signal::USR1)?;
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(state(pid)?, 't');
    send(pid, Signal::CONT)?;
    tracer.process.wait_stdout("caught")?;
    send(pid, Signal::TERM)?;
    let trace = tracer.wait()?;
    assert_eq!(trace.output.status.code(), Some(128 + 15));
    assert_eq!(Verdicts::of(&trace)?.summary().failure, None);
    Ok(())
}

#[test]
fn an_exec_that_ends_other_threads_is_not_the_exit() -> Result<()> {
    let script = "import os, threading, time\n\
                  threading.Thread(target=time.sleep, args=[600]).start()\n\
                  threading.Thread(target=os.execvp, args=['sh', ['sh', '-c', 'exit 9']]).start()";
    let trace = Tracer::run(&Program::new("python3").args(["-c", script]), &["--scan"])?.wait()?;
    assert_eq!(trace.output.status.code(), Some(9));
    assert_eq!(Verdicts::of(&trace)?.summary().failure, None);
    Ok(())
}

#[test]
fn the_command_runs_on_after_the_scan_at_the_end_of_duration() -> Result<()> {
    let program = without_records()?.env("WORKLOAD_GATED", "1");
    let mut tracer = Tracer::run(&program, &["--scan", "--duration=3s"])?;
    tracer.process.write("go\n")?;
    tracer.process.wait_stderr("gputrace: saved")?;
    assert!(tracer.process.is_alive()?);
    assert_device_classes(&tracer.finish()?)
}
