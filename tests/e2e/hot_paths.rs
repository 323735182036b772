//! The short cuts that make a call cheap change no figure, and the collector allocates nothing for an event.

use anyhow::Result;
use gputrace_testkit::{Cuda, Program, hazards, host, kernels, standins, workloads};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, entries, frames, number, rows};

const EVENTS: u64 = 200_000;

fn events(report: &Report) -> u64 {
    number(&report["events"]["kept"]) + number(&report["events"]["dropped"])
}

/// The blocks that gputrace takes while it folds [`EVENTS`] events, as a second gputrace sees them. `work` makes a
/// given number.
fn allocations_for(work: &dyn Fn(u64) -> Result<Program>, flags: &[&str]) -> Result<u64> {
    let (mut first, mut second) = (work(2)?.spawn()?, work(EVENTS)?.spawn()?);
    // Samples take blocks too, and a slow machine would take many samples.
    let flags = [flags, &["--buffer", "128MiB", "--sample-interval", "5s"]].concat();
    let tracer = Tracer::attach(&[first.pid(), second.pid()], &flags)?;
    // Looking up a name takes any number of blocks, once.
    harness::work(&mut first)?;
    tracer.wait_saved("the names", |report| {
        let outermost = |site| frames(site).last().is_some_and(|frame| frame["function"].is_string());
        rows(&report["churn"]).iter().any(outermost) || report["kernels"][0]["name"] == "nothing(int)"
    })?;
    let watcher = Tracer::attach(&[tracer.process.pid()], &["--host"])?;
    harness::work(&mut second)?;
    tracer.wait_saved("every event to be folded", |report| events(report) >= EVENTS)?;
    let seen = watcher.stop()?.report;
    // On a slow machine a new stack may still come, for which all of libc's debug data is read.
    let is_for_names = |site: &&Value| harness::functions(site).contains(&"gputrace::symbols::symbolizer::work");
    let for_names = harness::sum(rows(&seen["churn"]).iter().filter(is_for_names), "allocs");
    let blocks = number(&seen["memory"]["heap"]["allocs"]) - for_names;
    tracer.stop()?.report.assert_complete();
    Ok(blocks)
}

#[test]
fn the_collector_allocates_nothing_for_an_event() -> Result<()> {
    let driver = standins(Cuda::V13)?.driver;
    let sized = |program: Program, flag: &str, count: u64| program.args(["--warmup", "2", flag, &count.to_string()]);
    let blocks = [
        allocations_for(
            &|events| Ok(sized(workloads::bench_calls()?.arg("alloc").arg(&driver), "--calls", events)),
            &[],
        )?,
        allocations_for(&|events| Ok(sized(kernels::bench_launches()?, "--calls", events / 2)), &[])?,
        allocations_for(&|events| Ok(sized(host::bench_heap()?, "--pairs", events / 2)), &["--host"])?,
    ];
    // Samples and intervals take some. One for either half of a pair would make twice this many.
    assert!(blocks.iter().all(|blocks| (1..EVENTS / 4).contains(blocks)), "{blocks:?}");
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
    assert!((1..number(&runtime["inclusive_ns"])).contains(&number(&driver["inclusive_ns"])), "{runtime}");

    let short = harness::attach_frozen(&program, &["--buffer", "64KiB"])?.report;
    assert_eq!(short.call("cudaLaunchKernel")["count"], totals["calls"]);
    assert!(number(&short.call("cudaLaunchKernel")["lost"]) > 0);
    assert_eq!(events(&short) + number(&short["quality"]["lost_events"]), events(&report));
    Ok(())
}

#[test]
fn threads_that_find_no_slot_are_counted_too() -> Result<()> {
    let threads = 2 * gputrace_ebpf::control::SEATS + 1;
    let program = hazards::busy()?.args(["--rounds", "2", "--threads", &threads.to_string()]);
    let Trace { report, totals, .. } = harness::attach(&program, &[])?;
    report.assert_complete();
    assert_fields(report.call("cudaFree"), &json!({"count": totals["rounds"]}));
    Ok(())
}

#[test]
fn a_stack_is_not_taken_for_the_one_before() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::look_alikes()?, &[])?;
    report.assert_complete();
    assert_eq!(report.leaks().len(), entries(&totals).len());
    for (function, blocks) in entries(&totals) {
        assert_eq!(&report.leak_through(function)["blocks"], blocks, "{function}");
    }
    Ok(())
}
