//! Ordinary things that a target does, which tracing must neither break nor misreport.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use gputrace_testkit::{Arch, Program, host};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{self, Running, Trace, Tracer, number};

fn mode(name: &str) -> Result<Program> {
    Ok(host::bystanders()?.args(["--mode", name]))
}

#[test]
fn a_copy_in_a_signal_handler_on_another_stack_does_no_harm() -> Result<()> {
    let trace = harness::run(&mode("altstack")?, &["--host-copies"])?;
    assert!(number(&trace.report.call("memcpy")["count"]) > number(&trace.totals["count"]));
    Ok(())
}

#[test]
fn waiting_to_scan_interrupts_no_wait() -> Result<()> {
    assert_eq!(harness::run(&mode("wait")?, &["--scan"])?.totals["count"], 0);
    Ok(())
}

#[test]
fn a_pause_gives_no_wait_another_result() -> Result<()> {
    let mut running = Running::spawn(&mut mode("paused")?.command())?;
    running.wait_stdout("listening")?;
    for _ in 0..3 {
        harness::dump(running.pid(), &["--pause", "--duration=100ms"])?;
    }
    running.write("\n")?;
    let output = running.wait()?.success()?;
    // Where the kernel hides which socket it was, its wait fails with `EINTR`. Debian's 5.10 for arm64 does not hide
    // it. The workload ends at any other error.
    let may_hide =
        Arch::THIS == Arch::Aarch64 && !std::fs::read_to_string("/proc/sys/kernel/osrelease")?.starts_with("5.");
    assert!(output.stdout.contains(r#"{"count": 0}"#) || may_hide, "{}", output.stdout);
    Ok(())
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() -> Result<()> {
    let program = mode("signals")?;
    let mut tracer = Tracer::start("run", |command| {
        command.process_group(0).arg(&program.path).args(&program.args);
    })?;
    tracer.process.wait_stdout("listening")?;
    kill_process_group(Pid::from_raw(tracer.process.pid().try_into()?).context("no PID")?, Signal::TERM)?;
    // This one is for gputrace alone. It is passed on later than a second SIGTERM would be.
    tracer.signal(Signal::USR2)?;
    assert_eq!(tracer.finish()?.totals["count"], 1);
    Ok(())
}

#[test]
fn a_forked_child_loses_its_breakpoints_and_is_not_passed_over_in_silence() -> Result<()> {
    let report = harness::run(&mode("fork")?, &["--host", "--no-children"])?.report;
    assert!(report.notes("Child processes are not traced"));
    assert_eq!(report["quality"]["complete"], false);
    Ok(())
}

#[test]
fn the_end_of_the_main_thread_is_reported() -> Result<()> {
    let report = harness::run(&mode("orphans")?, &[])?.report;
    assert!(report.notes("main thread"));
    assert_eq!(report["quality"]["complete"], false);
    Ok(())
}

#[test]
fn a_scan_during_realloc_calls_nothing_lost_that_the_block_holds() -> Result<()> {
    for way in [&[][..], &["--preload"]].repeat(4) {
        let report = harness::run(&mode("realloc")?, &[&["--host", "--scan"], way].concat())?.report;
        let held = report.leak_through("fill_table");
        assert!(held["class"] == "reachable" && held["blocks"] == 100, "{held}");
    }
    Ok(())
}

#[test]
fn memory_that_began_as_a_reservation_is_said_not_to_be_counted() -> Result<()> {
    assert!(harness::run(&mode("reserve")?, &["--host"])?.report.notes("PROT_NONE"));
    Ok(())
}

#[test]
fn a_wrapped_heap_counts_once() -> Result<()> {
    for Trace { report, .. } in harness::run_both_ways(&host::wrapped_heap()?, &[])? {
        assert_eq!(report.counts(), [("free", 100), ("malloc", 100)].into());
        assert_eq!(report["quality"]["unknown_frees"], 0);
    }
    Ok(())
}
