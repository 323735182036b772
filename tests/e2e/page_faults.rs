//! `--page-faults`, against `getrusage`. On arm64 it is refused.

use anyhow::{Context, Result};
use gputrace_testkit::devices;
use serde_json::{Value, json};

use crate::harness::{self, Trace, assert_fields, assert_near, functions, number, rows, sum};

#[test]
fn first_touches_and_a_workers_copies_are_counted_with_what_they_touched() -> Result<()> {
    let trace = harness::attach(&devices::page_faults()?, &["--page-faults", "--host"]);
    if cfg!(target_arch = "aarch64") {
        let refusal = format!("{:#}", trace.err().context("it was not refused")?);
        assert!(refusal.contains("Leave out --page-faults: only x86-64 has a tracepoint"), "{refusal}");
        return Ok(());
    }
    let Trace { report, totals, .. } = trace?;
    report.assert_complete();
    let (sites, threads) = (rows(&report["page_faults"]["sites"]), rows(&report["page_faults"]["threads"]));
    let is_worker = |row: &Value| row["pid"] == totals["worker"];
    for (of_worker, expected) in [(false, "faults"), (true, "worker_faults")] {
        assert_near(expected, sum(threads.iter().filter(|it| is_worker(it) == of_worker), "faults"), &totals[expected]);
    }
    let pages = number(&totals["pages"]);
    let expected = [
        ("fill", false, "write", "first_touch", pages),
        ("peek", false, "read", "first_touch", pages / 2),
        ("fill", true, "write", "copy_on_write", pages / 2),
    ];
    for (function, of_worker, access, kind, count) in expected {
        let site = sites.iter().find(|it| functions(it).first() == Some(&function) && is_worker(it) == of_worker);
        let site =
            site.with_context(|| format!("no {function} among {:?}", Vec::from_iter(sites.iter().map(functions))))?;
        assert_fields(site, &json!({"access": access, "kind": kind, "stack_end": null}));
        assert_near(kind, number(&site["count"]), &count.into());
    }
    let (fill, block) = (&sites[0], number(&totals["start"])..number(&totals["end"]));
    assert!(rows(&fill["addresses"]).iter().all(|address| block.contains(&number(address))), "{}", fill["addresses"]);
    assert_fields(&fill["block"], &json!({"allocator": "malloc", "place": {"function": "make_buffer"}}));

    let has_counters = std::path::Path::new("/sys/bus/event_source/devices/cpu/events/instructions").exists();
    assert_eq!(threads[0]["instructions"].is_u64(), has_counters, "{}", threads[0]);
    Ok(())
}

#[test]
fn without_the_flag_they_are_null() -> Result<()> {
    assert_eq!(harness::attach(&devices::page_faults()?, &[])?.report.get("page_faults"), Some(&Value::Null));
    Ok(())
}
