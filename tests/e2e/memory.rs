//! Pools, virtual memory, sharing, failures and the kinds of copies.

use anyhow::Result;
use gputrace_testkit::memory::{differences, modern_memory};
use gputrace_testkit::{Cuda, Linkage, Program};

use crate::harness::{self, Trace, functions, number, rows};

fn case(name: &str) -> Result<Program> {
    Ok(modern_memory(Linkage::Shared(Cuda::V13))?.arg(name))
}

#[track_caller]
pub fn assert_as_expected(Trace { report, totals, .. }: &Trace) {
    assert_eq!(differences(report, &totals["report"]), [""; 0]);
}

fn printed(trace: &Trace, format: &str) -> Result<String> {
    let mut command = harness::gputrace();
    Ok(harness::output(command.arg("report").arg(&trace.capture).args(["--format", format]))?.success()?.stdout)
}

#[test]
fn physical_memory_counts_once_and_reservations_never() -> Result<()> {
    for trace in [harness::run(&case("virtual")?, &[])?, harness::attach(&case("virtual")?, &[])?] {
        assert_as_expected(&trace);
        assert_eq!(trace.report["memory"]["device"]["live_bytes"], trace.totals["driver_growth"]);
        assert!(printed(&trace, "text")?.contains("kept by a mapping"));
    }
    Ok(())
}

#[test]
fn blocks_are_counted_by_pool() -> Result<()> {
    let trace = harness::run(&case("pools")?, &[])?;
    assert_as_expected(&trace);
    assert_eq!(printed(&trace, "csv")?.lines().filter(|line| line.starts_with("pools,")).count(), 2);
    Ok(())
}

#[test]
fn only_a_pool_of_device_memory_becomes_the_devices_current_one() -> Result<()> {
    assert_as_expected(&harness::run(&case("current")?, &[])?);
    Ok(())
}

#[test]
fn memory_is_where_its_call_says_and_copies_cross_devices() -> Result<()> {
    assert_as_expected(&harness::run(&case("places")?, &[])?);
    Ok(())
}

#[test]
fn imports_add_no_bytes() -> Result<()> {
    assert_as_expected(&harness::attach(&case("sharing")?, &[])?);
    Ok(())
}

#[test]
fn the_end_of_a_context_takes_its_blocks_but_no_handle() -> Result<()> {
    assert_as_expected(&harness::run(&case("contexts")?, &[])?);
    Ok(())
}

#[test]
fn failures_show_the_ledger_and_the_block() -> Result<()> {
    let trace = harness::run(&case("failures")?, &["--stacks", "all"])?;
    assert_as_expected(&trace);
    let double = &trace.report["bad_frees"][0];
    assert!(functions(double).contains(&"failures") && number(&double["first_free_ns"]) < number(&double["last_ns"]));
    assert_ne!(rows(&double["first_free_stack"]), rows(&double["stack"]));
    for text in [printed(&trace, "text")?, trace.output.stderr] {
        assert!(text.contains("could not get 3.0 TiB") && text.contains("Double free: cudaFree"), "{text}");
    }
    Ok(())
}

#[test]
fn copies_have_their_host_memory_sizes_and_bandwidth() -> Result<()> {
    const BYTES_PER_MICROSECOND: f64 = 1000.0;
    let slowed = case("copies")?.env("STANDIN_COPY_BYTES_PER_US", BYTES_PER_MICROSECOND.to_string());
    let trace = harness::run(&slowed, &[])?;
    assert_as_expected(&trace);
    for row in &rows(&trace.report["transfers"])[..3] {
        let least = number(&row["bytes"]) as f64 * 1e9 / number(&row["total_ns"]) as f64;
        let rate = row["bytes_per_second"].as_f64();
        assert!(rate.is_some_and(|rate| (least..BYTES_PER_MICROSECOND * 1.1e6).contains(&rate)), "{row}");
    }
    Ok(())
}

#[test]
fn after_a_late_attach_only_a_new_heap_block_is_called_pageable() -> Result<()> {
    for (flags, plain) in [(&[][..], "unknown"), (&["--host"], "pageable")] {
        let Trace { report, .. } = harness::attach(&case("copies")?, flags)?;
        let kinds: Vec<_> = rows(&report["transfers"]).iter().filter_map(|row| row["host_memory"].as_str()).collect();
        assert_eq!(kinds, ["pinned", plain, "pinned", "managed", plain]);
    }
    Ok(())
}
