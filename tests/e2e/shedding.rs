//! `--max-overhead`.

use anyhow::Result;
use gputrace_testkit::hazards;
use gputrace_testkit::remains::breakpoints;
use serde_json::Value;

use crate::harness::{self, Report, Tracer, frames, number, rows, text};

/// Any call at all is over it.
const NO_OVERHEAD: &str = "--max-overhead=0.0001";
/// The probes on `longjmp` and `__longjmp_chk` stay.
const KEPT_IN_LIBC: usize = 2;

fn shed(report: &Report) -> Vec<&str> {
    rows(&report["run"]["shed"]).iter().map(|shed| text(&shed["what"])).collect()
}

#[test]
fn copies_the_heap_and_stacks_go_in_turn_with_their_traps() -> Result<()> {
    // The stand-in driver keeps no records, so that a round has one `malloc`.
    let mut workload = hazards::busy()?.args(["--pause-us", "2000"]).env("STANDIN_RECORDS", "0").spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--host", "--host-copies", NO_OVERHEAD])?;
    assert!(breakpoints(workload.pid(), "/libc.so")? > KEPT_IN_LIBC);
    workload.go()?;
    tracer.wait_saved("everything to be shed", |report| report.notes("nothing left to shed"))?;
    assert_eq!(breakpoints(workload.pid(), "/libc.so")?, KEPT_IN_LIBC);
    harness::work(&mut workload)?;
    let (trace, totals) = (tracer.stop()?, workload.totals::<Value>()?);
    let report = &trace.report;

    assert_eq!(shed(report), ["host_copies", "heap", "stacks"]);
    let times: Vec<_> = rows(&report["run"]["shed"]).iter().map(|shed| number(&shed["at_ns"])).collect();
    assert!(times.is_sorted() && times[2] < number(&report["run"]["elapsed_ns"]), "{times:?}");
    assert!(trace.output.stdout.contains("shed heap tracing after"), "{}", trace.output.stdout);
    assert_eq!(report["quality"]["complete"], false);
    assert_eq!(report.call("cudaFree")["count"], totals["rounds"]);
    assert!(number(&report.call("malloc")["count"]) < number(&totals["rounds"]));
    assert_eq!(report.leak_through("hold_block")["class"], "uncertain");
    let (device, host): (Vec<_>, Vec<_>) = report.leaks().iter().partition(|leak| leak["space"] == "device");
    assert!(host.iter().all(|leak| leak["class"] == "uncertain"), "{host:?}");
    assert!(device.len() == 1 && device[0]["class"] == "unscanned" && frames(device[0]).is_empty(), "{device:?}");
    Ok(())
}

#[test]
fn copies_too_small_to_record_count_and_no_more_is_shed_than_needed() -> Result<()> {
    let mut workload = hazards::busy()?.args(["--only-copies", "--pause-us", "2000"]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--host", "--host-copies=1MiB", NO_OVERHEAD])?;
    workload.go()?;
    tracer.wait_saved("three more looks after the copies were shed", |report| {
        let at_ns = report["run"]["shed"][0]["at_ns"].as_u64();
        at_ns.is_some_and(|at_ns| number(&report["run"]["elapsed_ns"]) > at_ns + 1_500_000_000)
    })?;
    let report = tracer.stop()?.report;
    assert_eq!(shed(&report), ["host_copies"]);
    assert_eq!(report.leak_through("hold_block")["class"], "unscanned");
    Ok(())
}

#[test]
fn what_is_no_percentage_is_refused() -> Result<()> {
    for bad in ["0", "-1", "101", "nan", "much"] {
        let output =
            harness::output(harness::gputrace().args(["attach", "--pid=0", &format!("--max-overhead={bad}")]))?;
        assert!(output.status.code() == Some(2) && output.stderr.contains("give a percentage"), "{output:?}");
    }
    Ok(())
}
