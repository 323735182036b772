//! Programs that leave a call in other ways than by returning. Each fails if it is disturbed.

use anyhow::{Context, Result};
use gputrace_testkit::remains::holder_of;
use gputrace_testkit::{Cuda, Program, hazards, standins, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{self, Report, Trace, Tracer, assert_fields, number};

/// Copies of the stand-ins. The return probes of other tests reach every process that has a probe in the same file.
fn private_libraries() -> Result<TempDir> {
    let (dir, standins) = (harness::scratch()?, standins(Cuda::V13)?);
    harness::copy_into(&standins.runtime, dir.path())?;
    harness::copy_into(&standins.driver, dir.path())?;
    Ok(dir)
}

fn attach_alone(program: Program, flags: &[&str]) -> Result<Trace> {
    harness::attach(&program.library_dir(private_libraries()?.path()), flags)
}

/// The calls are counted, and what needs their returns is unknown.
#[track_caller]
fn assert_entries_only(Trace { report, totals, .. }: &Trace, reason: &str) {
    assert!(report.notes(reason) && report.notes("latency, errors and memory"), "{}", report["quality"]);
    assert_fields(report.call("cudaMalloc"), &json!({"count": totals["allocations"], "p50_ns": null}));
    assert!(report["memory"]["device"].is_null() && !report.counts().contains_key("cuMemAlloc"));
}

#[test]
fn coroutines_may_switch_inside_a_call() -> Result<()> {
    assert_entries_only(&attach_alone(hazards::coroutines()?, &[])?, "can switch stacks");
    Ok(())
}

#[test]
fn the_return_probes_of_a_process_on_the_same_library_do_no_harm() -> Result<()> {
    let libraries = private_libraries()?;
    for order in [[0, 1], [1, 0]] {
        let spawn = |program: Program| program.library_dir(libraries.path()).spawn();
        let mut both = [spawn(hazards::coroutines()?)?, spawn(workloads::deep_stack()?)?];
        let tracer = Tracer::attach(&order.map(|index| both[index].pid()), &[])?;
        harness::work(&mut both[0])?;
        tracer.wait_saved("the other's note", |report| report.notes("another traced process"))?;
        harness::work(&mut both[1])?;
        let allocations = number(&both[0].totals::<Value>()?["allocations"]);
        assert_eq!(tracer.stop()?.report.call("cudaMalloc")["count"], allocations + 1);
    }
    Ok(())
}

#[test]
fn nor_do_those_that_an_ended_run_has_left_on_perf_links() -> Result<()> {
    let program = hazards::coroutines_with_own_runtime()?;
    let (earlier, mut first, mut second) = (program.spawn()?, program.spawn()?, program.spawn()?);
    let ended = Tracer::attach(&[earlier.pid()], &["--links=perf", "--keep-return-probes"])?;
    let holder = holder_of(&ended.capture).context("no holder")?;
    harness::send(holder, Signal::STOP)?;
    let outcome = ended.signal(Signal::KILL).and_then(|()| {
        let tracer = Tracer::attach(&[first.pid(), second.pid()], &["--entry-only"])?;
        harness::work(&mut first).map(|()| tracer)
    });
    harness::send(holder, Signal::CONT)?;
    let tracer = outcome?;

    // From Linux 6.13 the kernel keeps them apart, and nothing waits.
    harness::wait_for_holder(&ended.capture)?;
    let has_waited = |report: &Report| report.notes("while another gputrace's return probes are there");
    let freed = format!("PID {} has had its own probes since", second.pid());
    tracer.wait_saved("the probes", |it| if has_waited(it) { it.notes(&freed) } else { !it.counts().is_empty() })?;
    harness::work(&mut second)?;
    let (each, report) = (number(&second.totals::<Value>()?["allocations"]), tracer.stop()?.report);
    assert_eq!(report.call("cudaMalloc")["count"], if has_waited(&report) { each } else { 2 * each });
    Ok(())
}

#[test]
fn coroutines_that_switch_between_calls_can_keep_return_probes() -> Result<()> {
    let Trace { report, totals, .. } =
        harness::attach(&hazards::coroutines()?.arg("--between"), &["--keep-return-probes"])?;
    assert_fields(
        report.leak_through("coroutine"),
        &json!({"blocks": totals["allocations"], "bytes": totals["bytes"]}),
    );
    Ok(())
}

#[test]
fn a_thread_that_is_cancelled_in_a_call_still_unwinds() -> Result<()> {
    assert_entries_only(
        &harness::run(&hazards::cancelled(true)?.library_dir(private_libraries()?.path()), &[])?,
        "can cancel threads",
    );
    Ok(())
}

#[test]
fn a_cancelled_call_never_returns_and_hides_no_later_one() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&hazards::cancelled(false)?, &[])?;
    assert_fields(
        &report["memory"]["device"],
        &json!({"allocs": totals["allocations"], "live_bytes": totals["bytes"]}),
    );
    assert_fields(report.call("cudaDeviceSynchronize"), &json!({"count": 1, "p50_ns": null}));
    assert_eq!(report["quality"]["abandoned_calls"], 1);
    Ok(())
}

#[test]
fn calls_after_a_longjmp_count_even_under_its_untouched_frames() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::escapes()?.arg("--under-buffer"), &[])?;
    assert_eq!(report.call("cuMemAlloc")["count"], totals["driver_allocations"]);
    assert_eq!(report.call("cudaMalloc")["count"], number(&totals["escapes"]) + number(&totals["runtime_allocations"]));
    assert_eq!(report["memory"]["device"]["live_bytes"], totals["bytes"]);
    Ok(())
}

#[test]
fn signal_handlers_may_interrupt_a_call_on_any_stack() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&hazards::handlers()?, &["--host"])?;
    assert_eq!(report["memory"]["device"]["allocs"], totals["allocations"]);
    assert_eq!(report["quality"]["abandoned_calls"], 0);
    let blocks: u64 = report.leaks_through("handle").iter().map(|leak| number(&leak["blocks"])).sum();
    assert_eq!(blocks, totals["handler_blocks"]);
    Ok(())
}

#[test]
fn entry_only_is_the_remedy_for_the_hazards_that_cannot_be_seen() -> Result<()> {
    let Trace { report, totals, .. } = attach_alone(hazards::throws()?, &["--entry-only"])?;
    assert_eq!(report.call("cudaMalloc")["count"], totals["calls"]);
    let trace = attach_alone(hazards::handlers()?.arg("--above-calls"), &["--entry-only"])?;
    assert_entries_only(&trace, "No return probes");
    assert_eq!(trace.report.call("cudaMemset")["count"], number(&trace.totals["allocations"]) / 3);
    Ok(())
}

#[test]
fn a_cgo_caller_is_counted() -> Result<()> {
    assert_entries_only(&attach_alone(hazards::cgo_caller()?, &["--keep-return-probes"])?, "Go code");
    Ok(())
}
