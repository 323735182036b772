//! NCCL's calls on the stand-in. `tests/pytorch/nccl.rs` has the real library and header.

use anyhow::Result;
use gputrace_testkit::nccl::Nccl;
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, assert_fields, assert_near, entries, functions, number, rows, text};

#[track_caller]
fn communicator(report: &Report) -> &Value {
    let [communicator] = rows(&report["collectives"]) else { panic!("{:#}", report["collectives"]) };
    assert_fields(communicator, &json!({"hash": "0xc00", "size": 3, "clock_error_ns": 0}));
    communicator
}

#[test]
fn calls_are_counted_by_communicator_and_rank_and_even_ranks_raise_nothing() -> Result<()> {
    let Trace { report, totals, .. } = harness::run(&Nccl::Whole.job()?, &[])?;
    report.assert_complete();
    let (communicator, steps) = (communicator(&report), number(&totals["steps"]));
    let once = entries(&totals["bytes"]).iter().map(|(name, bytes)| (name.as_str(), 1, number(bytes)));
    for (name, count, bytes) in once.chain([("ncclAllReduce", steps, steps * 4096)]) {
        let used = rows(&communicator["functions"]).iter().filter(|it| it["name"] == name);
        let used: Vec<_> = used.map(|it| json!([it["rank"], it["count"], it["bytes"]])).collect();
        assert_eq!(used, [0, 1, 2].map(|rank| json!([rank, count, bytes])), "{name}");
        assert_fields(report.call(name), &json!({"layer": "nccl", "count": 3 * count, "bytes": 3 * bytes}));
    }
    assert_fields(communicator, &json!({"compared": steps + 5, "mismatches": []}));
    assert!(rows(&report["findings"]).is_empty(), "{:#}", report["findings"]);

    assert_eq!(report.counts()["cudaMemsetAsync"], 3 * (steps + 7), "NCCL's own work is visible");
    assert_eq!(report.leaks_through("ncclCommInitRank").len(), 3);
    Ok(())
}

#[test]
fn after_a_late_attach_the_straggler_is_named_with_its_gap() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&Nccl::Whole.job()?.arg("--late"), &[])?;
    let straggler = &communicator(&report)["straggler"];
    assert_eq!(straggler["rank"], 1);
    assert_near("its lateness", number(&straggler["late_ns"]), &totals["late_ns"]);
    let [finding] = rows(&report["findings"]) else { panic!("{:#}", report["findings"]) };
    assert_fields(finding, &json!({"kind": "slow_rank", "pid": straggler["pid"]}));
    assert!(functions(finding).contains(&"prepare_batch"), "{finding:#}");
    Ok(())
}

#[test]
fn arguments_that_differ_between_ranks_are_a_finding() -> Result<()> {
    let report = harness::run(&Nccl::Whole.job()?.arg("--odd"), &[])?.report;
    let calls = |odd: &str, usual: &str| json!([{"ranks": [2], "call": odd}, {"ranks": [0, 1], "call": usual}]);
    let expected = json!([
        {"number": 1, "calls": calls("ncclReduce(200 int64, max, root 1)", "ncclReduce(200 int64, max, root 0)")},
        {"number": 64, "calls": calls("ncclAllReduce(1,024 bfloat16, sum)", "ncclAllReduce(1,024 float32, sum)")},
    ]);
    assert_eq!(communicator(&report)["mismatches"], expected);
    let [finding] = report.findings("mismatched_collectives")[..] else { panic!("{:#}", report["findings"]) };
    assert!(text(&finding["message"]).contains("root 1) in rank 2, but"), "{finding:#}");
    Ok(())
}

#[test]
fn without_nccls_own_counts_a_late_attach_compares_nothing() -> Result<()> {
    let report = harness::attach(&Nccl::Old.job()?.args(["--odd", "--late"]), &[])?.report;
    assert!(!rows(&report["collectives"]).is_empty() && report.findings("mismatched_collectives").is_empty());
    for communicator in rows(&report["collectives"]) {
        assert_fields(communicator, &json!({"compared": 0, "straggler": null}));
    }
    Ok(())
}
