//! The short cuts that make a call cheap change no figure, and the collector allocates nothing for an event.

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, hazards, host, kernels, standins, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, number, rows};

fn events(report: &Report) -> u64 {
    number(&report["events"]["kept"]) + number(&report["events"]["dropped"])
}

/// The blocks that gputrace takes while it folds at least `count` events, as a second gputrace sees them.
fn allocations_for(program: &Program, flags: &[&str], count: u64) -> Result<u64> {
    let mut workload = program.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[flags, &["--buffer", "128MiB"]].concat())?;
    let watcher = Tracer::attach(&[tracer.process.pid()], &["--host", "--stacks", "none"])?;
    harness::work(&mut workload)?;
    tracer.wait_saved("every event to be folded", |report| events(report) >= count)?;
    let blocks = number(&watcher.stop()?.report["memory"]["heap"]["allocs"]);
    tracer.stop()?.report.assert_complete();
    Ok(blocks)
}

#[test]
fn the_collector_allocates_nothing_for_an_event() -> Result<()> {
    const EVENTS: u64 = 200_000;
    let on_device = workloads::bench_calls()?.arg("alloc").arg(standins(Cuda::V13)?.driver).args(["--warmup", "2"]);
    for (program, flags) in [
        (on_device.args(["--calls", &EVENTS.to_string()]), &[][..]),
        (kernels::bench_launches()?.args(["--calls", &(EVENTS / 2).to_string()]), &[]),
        (host::bench_heap()?.args(["--warmup", "1", "--pairs", &(EVENTS / 2).to_string()]), &["--host"]),
    ] {
        // Names, samples and intervals take some. One for either half of a pair would make twice this many.
        let blocks = allocations_for(&program, flags, EVENTS)?;
        assert!((1..EVENTS / 4).contains(&blocks), "{blocks} blocks for {program:?}");
    }
    Ok(())
}

fn node<'a>(nodes: &'a Value, name: &str) -> Option<&'a Value> {
    rows(nodes).iter().find_map(|it| if it["name"] == name { Some(it) } else { node(&it["children"], name) })
}

#[test]
fn both_halves_of_a_launch_are_recorded_or_counted_as_lost() -> Result<()> {
    let program = kernels::bench_launches()?.args(["--calls", "5000"]);
    let Trace { report, totals, .. } = harness::attach_frozen(&program, &[])?;
    let runtime = node(&report["tree"], "cudaLaunchKernel").expect("the runtime's half");
    let driver = node(&runtime["children"], "cuLaunchKernel").expect("the driver's half");
    assert_eq!([&runtime["count"], &driver["count"]], [&totals["calls"]; 2]);
    assert!((1..number(&runtime["total_ns"])).contains(&number(&driver["total_ns"])), "{runtime}");

    let short = harness::attach_frozen(&program, &["--buffer", "64KiB"])?.report;
    assert_eq!(short.call("cudaLaunchKernel")["count"], totals["calls"]);
    assert!(number(&short.call("cudaLaunchKernel")["lost"]) > 0);
    assert_eq!(events(&short) + number(&short["quality"]["lost_events"]), events(&report));
    Ok(())
}

#[test]
fn threads_that_find_no_seat_are_counted_too() -> Result<()> {
    let threads = 2 * gputrace_ebpf::control::SEATS + 1;
    let program = hazards::busy()?.args(["--rounds", "2", "--threads", &threads.to_string()]);
    let Trace { report, totals, .. } = harness::attach(&program, &[])?;
    report.assert_complete();
    assert_fields(report.call("cudaFree"), &json!({"count": totals["rounds"]}));
    Ok(())
}
