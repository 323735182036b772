//! `--host` and `--host-copies`, on each C library and allocator.

use anyhow::Result;
use gputrace_testkit::host::{self, Allocator};
use gputrace_testkit::workloads;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, Tracer, assert_fields, functions, number, rows, text};

const HOST: &[&str] = &["--host"];

/// The sum of a field over the rows of a space whose stack has `function`.
fn total(table: &Value, space: &str, function: &str, field: &str) -> u64 {
    let through = rows(table).iter().filter(|row| row["space"] == space && functions(row).contains(&function));
    through.map(|row| number(&row[field])).sum()
}

fn live(report: &Report, space: &str, function: &str) -> (u64, u64) {
    (total(&report["leaks"], space, function, "blocks"), total(&report["leaks"], space, function, "bytes"))
}

fn check_heap_corners(allocator: Allocator) -> Result<()> {
    let program = host::heap_corners(allocator)?;
    let [probed, preloaded] = harness::run_both_ways(&program, &[])?;
    let is_served = allocator == Allocator::Glibc;
    assert_eq!((preloaded.report.is_preloaded(), preloaded.report.notes("traced by probes")), (is_served, !is_served));
    for trace in [probed, preloaded, harness::attach(&program, HOST)?] {
        let (report, cases) = (&trace.report, trace.totals.as_object().expect("an object of cases"));
        assert_eq!(cases.len(), 7);
        for (case, expected) in cases {
            let expected = (number(&expected["blocks"]), number(&expected["bytes"]));
            assert_eq!(live(report, "heap", case), expected, "{case} on {allocator:?}");
            assert_eq!(live(report, "mapped", case), (0, 0), "the allocator's own mappings in {case}");
        }
        assert_eq!(report["quality"]["lost_events"], 0);
        assert_eq!(report["quality"]["missed_frees"], 0);
        assert_eq!(report.call("posix_memalign")["errors"], 2, "{allocator:?}");
        assert_eq!(report.call("calloc")["errors"], 1, "{allocator:?}");
    }
    Ok(())
}

#[test]
fn heap_corners_are_exact_on_glibc() -> Result<()> {
    check_heap_corners(Allocator::Glibc)?;
    check_heap_corners(Allocator::GlibcStatic)
}

#[test]
fn heap_corners_are_exact_on_musl() -> Result<()> {
    check_heap_corners(Allocator::Musl)
}

#[test]
fn heap_corners_are_exact_on_other_allocators() -> Result<()> {
    [Allocator::Jemalloc, Allocator::Tcmalloc, Allocator::Mimalloc].into_iter().try_for_each(check_heap_corners)
}

#[test]
fn new_shows_its_caller_counts_once_and_may_throw() -> Result<()> {
    for allocator in [Allocator::Glibc, Allocator::Jemalloc, Allocator::Tcmalloc, Allocator::Mimalloc] {
        // Built as C, mimalloc aborts where it should throw.
        let throws = if allocator == Allocator::Mimalloc { 0 } else { 20 };
        let program = host::new_delete(allocator)?.args(["--throws", &throws.to_string()]);
        for trace in harness::run_both_ways(&program, &[])? {
            let report = &trace.report;
            assert_eq!(trace.totals["thrown"], throws, "{allocator:?}");
            assert_eq!(live(report, "heap", "pair_up"), (0, 0), "{allocator:?}");
            assert_eq!(live(report, "heap", "throw_bad_alloc"), (0, 0), "{allocator:?}");
            assert_eq!(live(report, "heap", "leak_after_throwing"), (1, 77), "{allocator:?}");
            assert_eq!(live(report, "heap", "leak_with_new"), (4, 728), "{allocator:?}");
            assert_eq!(report["quality"]["unknown_frees"], 0, "{allocator:?}");
            report.assert_complete();
        }
    }
    Ok(())
}

#[test]
fn mappings_are_followed_in_part_and_without_the_wrapper() -> Result<()> {
    let trace = harness::attach(&host::mappings()?, HOST)?;
    let cases = trace.totals.as_object().expect("an object of cases");
    for (case, bytes) in cases {
        let bytes = number(bytes);
        assert_eq!(live(&trace.report, "mapped", case), (u64::from(bytes != 0), bytes), "{case}");
    }
    assert_eq!(trace.report["memory"]["mapped"]["live_bytes"], cases.values().map(number).sum::<u64>());
    trace.report.assert_complete();
    Ok(())
}

#[test]
fn without_the_flag_host_memory_is_unknown() -> Result<()> {
    let report = harness::run(&host::heap_corners(Allocator::Glibc)?, &[])?.report;
    assert_fields(&report, &json!({"calls": [], "leaks": [], "memory": {"heap": null, "mapped": null}}));
    Ok(())
}

#[test]
fn a_heap_block_made_inside_a_cuda_call_keeps_its_caller() -> Result<()> {
    let program = workloads::heap_in_cuda()?;
    for Trace { report, .. } in [harness::attach(&program, HOST)?, harness::run(&program, &["--host", "--preload"])?] {
        let leak = report.leak_through("leak_inside");
        assert_fields(leak, &json!({"space": "heap", "blocks": 3, "bytes": 3 * 4321, "stack_end": null}));
        assert!(functions(leak).windows(3).any(|part| part == ["cudaMalloc", "allocate_on_device", "main"]), "{leak}");
        assert_eq!(report.call("cudaMalloc")["count"], 3);
    }
    Ok(())
}

#[test]
fn lost_heap_calls_are_counted_and_leave_no_confident_leak() -> Result<()> {
    const PAIRS: u64 = 50_000;
    let mut workload = host::bench_heap()?.args(["--pairs", &PAIRS.to_string()]).spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &["--host", "--buffer", "64KiB"])?;
    tracer.process.freeze()?;
    workload.go()?;
    workload.wait_done()?;
    tracer.signal(Signal::CONT)?;
    let report = tracer.stop()?.report;
    assert_eq!(report["quality"]["complete"], false);
    assert!(number(&report.call("malloc")["lost"]) > 0);
    assert_fields(report.call("malloc"), &json!({"count": PAIRS, "bytes": PAIRS * 40}));
    assert_eq!(report.call("free")["count"], PAIRS);
    assert!(report.leaks().iter().all(|leak| leak["class"] == "uncertain"), "{:#}", report["leaks"]);
    Ok(())
}

#[test]
fn host_copies_are_filtered_by_size_in_the_function_that_is_really_called() -> Result<()> {
    for allocator in [Allocator::Glibc, Allocator::GlibcStatic, Allocator::Musl] {
        let program = host::host_copies(allocator)?;
        let flags = &["--host-copies=64KiB"];
        for trace in [harness::run(&program, flags)?, harness::attach(&program, flags)?] {
            let calls = rows(&trace.report["calls"]);
            assert!(calls.iter().all(|call| matches!(text(&call["name"]), "memcpy" | "memmove")), "{calls:?}");
            let sum = |field: &str| calls.iter().map(|call| number(&call[field])).sum::<u64>();
            assert_eq!(json!({"count": sum("count"), "bytes": sum("bytes")}), trace.totals, "{allocator:?}");
            assert!(calls.iter().all(|call| number(&call["p50_ns"]) > 0));
            trace.report.assert_complete();
        }
    }
    Ok(())
}
