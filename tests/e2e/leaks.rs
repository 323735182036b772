//! Ledgers and leak tables.

use anyhow::Result;
use gputrace_testkit::workloads;
use serde_json::json;

use crate::harness::{self, Trace, assert_fields, entries, number, rows};

#[track_caller]
fn assert_sites(Trace { report, totals, .. }: &Trace) {
    report.assert_complete();
    let sites = entries(&totals["sites"]);
    let mut live = json!({"device": 0, "managed": 0, "pinned": 0});
    for (function, site) in sites {
        if site["blocks"] == 0 {
            assert!(report.leaks_through(function).is_empty(), "{function} freed all that it allocated");
            continue;
        }
        let reset = site["released_by_reset"] == true;
        let expected = json!({"space": site["space"], "blocks": site["blocks"], "bytes": site["bytes"],
                              "peak_bytes": site["peak_bytes"], "bytes_allocated": site["allocated_bytes"],
                              "bytes_freed": site["freed_bytes"], "released_by": reset.then_some("cudaDeviceReset")});
        assert_fields(report.leak_through(function), &expected);
        let sum = &mut live[harness::text(&site["space"])];
        *sum = json!(number(sum) + if reset { 0 } else { number(&site["bytes"]) });
    }
    for (space, bytes) in entries(&live) {
        assert_eq!(&report["memory"][space]["live_bytes"], bytes, "{space}");
    }
    assert_eq!(report.leaks().len(), sites.values().filter(|site| site["blocks"] != 0).count());
    assert!(report.leaks().is_sorted_by(|a, b| number(&a["bytes"]) >= number(&b["bytes"])), "largest first");
    for (function, failure) in entries(&totals["failures"]) {
        assert_eq!(report.call(function)["errors"], failure["count"], "{function}");
        assert_eq!(report.call(function)["error_codes"][0]["name"], failure["error"]);
    }
}

#[test]
fn sites_have_their_device_age_and_trend() -> Result<()> {
    const MILLISECONDS: u64 = 8000;
    let trace = harness::run(&workloads::leaks()?.args(["--milliseconds", &MILLISECONDS.to_string()]), &[])?;
    assert_sites(&trace);
    let Trace { report, totals, .. } = trace;
    for (function, site) in entries(&totals["sites"]).iter().filter(|(_, site)| site["blocks"] != 0) {
        assert_fields(report.leak_through(function), &json!({"device": site["device"], "class": "unscanned"}));
    }
    for (function, trend) in [
        ("growing_leak", "growing"),
        ("shrinking_pool", "shrinking"),
        ("steady_cache", "steady"),
        ("managed_leak", "steady"),
    ] {
        assert_eq!(report.leak_through(function)["trend"], trend, "{function}");
    }
    let growing = rows(&report["findings"]).iter().filter(|finding| finding["kind"] == "growing_leak");
    assert!(
        matches!(growing.collect::<Vec<_>>()[..], [one] if harness::text(&one["message"]).contains("growing_leak"))
    );

    let age = |function| number(&report.leak_through(function)["age_ns"]);
    assert!((MILLISECONDS * 999_000..=number(&report["run"]["elapsed_ns"])).contains(&age("growing_leak")));
    assert!(age("steady_cache") < age("growing_leak"), "the cache's oldest blocks were replaced");
    assert_eq!(report["quality"]["unknown_frees"], 0);
    Ok(())
}

#[test]
fn frees_of_blocks_from_before_the_attach_are_counted_apart() -> Result<()> {
    let trace = harness::attach(&workloads::leaks()?.args(["--milliseconds", "0"]), &[])?;
    assert_sites(&trace);
    assert_eq!(trace.report["quality"]["unknown_frees"], trace.totals["early_frees"]);
    assert_eq!(trace.report.leak_through("second_device_leak")["device"], 1);
    Ok(())
}

#[test]
fn an_address_handed_out_before_its_free_returns_is_neither_lost_nor_leaked() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&workloads::threads_reuse()?, &[])?;
    assert!(number(&totals["overlaps"]) > 0, "the workload reused no address in time");
    report.assert_complete();
    let device = json!({"allocs": totals["allocations"], "frees": totals["frees"],
                        "bytes_allocated": totals["allocated_bytes"], "live_bytes": totals["leaked_bytes"]});
    assert_fields(&report, &json!({"memory": {"device": device}, "quality": {"unknown_frees": 0}}));
    let leaked = json!({"blocks": totals["leaked_blocks"], "bytes": totals["leaked_bytes"], "class": "unscanned"});
    assert_fields(report.leak_through("final_block"), &leaked);
    assert_eq!(report.leaks().len(), 1);
    Ok(())
}
