//! Why the GPU waits in real jobs, against their own clocks, and the near miss of each finding.

use anyhow::Result;
use gputrace_testkit::{Program, torch};
use serde_json::{Value, json};

use crate::harness::{self, Report, Trace, assert_fields, assert_near, number, rows, sum, text};
use crate::support::{is_at, messages};

const KINDS: [&str; 3] = ["host_stall", "blocking_sync", "slow_rank"];

/// The time that the stand-in's GPU takes to finish a step.
fn training(case: &str, gpu_us: &str) -> Result<Program> {
    Ok(torch::script("torch_stalls.py")?.arg(case).env("STANDIN_SYNC_US", gpu_us))
}

#[track_caller]
fn assert_no_alarm(report: &Report) {
    assert!(KINDS.iter().all(|kind| report.findings(kind).is_empty()), "{:#?}", messages(report));
}

fn gaps<'a>(report: &'a Report, is_wanted: impl Fn(&Value) -> bool + 'a) -> impl Iterator<Item = &'a Value> {
    rows(&report["gaps"]).iter().filter(move |gap| is_wanted(gap))
}

#[test]
fn a_slow_loader_is_followed_to_the_line_in_getitem() -> Result<()> {
    for case in ["slow_loader", "pinned_loader"] {
        let Trace { report, totals, .. } = harness::attach(&training(case, "0")?, &[])?;
        let is_guilty = |place: &Value| is_at(place, "torch_stalls.py", &totals["lines"]["getitem"]);
        let finding = &report["findings"][0];
        assert!(finding["kind"] == "host_stall" && is_guilty(&finding["place"]), "{case}: {:#?}", messages(&report));
        assert!(text(&finding["message"]).contains("the data loader's worker"), "{finding}");
        assert_near(
            case,
            sum(gaps(&report, |gap| is_guilty(&gap["blocker_place"])), "total_ns"),
            &totals["ns"]["batch"],
        );
    }
    Ok(())
}

#[test]
fn a_loader_that_keeps_up_raises_nothing_and_the_steps_are_found() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&training("quick_loader", "100000")?, &[])?;
    assert_no_alarm(&report);
    let steps = &report["steps"][0];
    assert!(number(&totals["steps"]).abs_diff(number(&steps["count"])) <= 2, "{steps:#}");
    assert_near("waiting", number(&steps["waiting_ns"]), &(number(&steps["count"]) * 100_000_000).into());
    Ok(())
}

/// Every run must name the three lines. A server that waits for a processor beside another test has gaps that are longer than
/// its stalls, so the times must agree in one run of three.
fn assert_three_stalls(style: &str) -> Result<()> {
    let mut misses = Vec::new();
    for _ in 0..3 {
        let Trace { report, totals, .. } = harness::attach(&torch::script("torch_server.py")?.arg(style), &[])?;
        let before = misses.len();
        for (cause, words) in
            [("lock", "holds a lock and sleeps"), ("gil", "holds the GIL"), ("gc", "collects garbage")]
        {
            let is_guilty = |place: &Value| is_at(place, "torch_server.py", &totals["lines"][cause]);
            let is_named = |it: &&Value| text(&it["message"]).contains(words) && is_guilty(&it["place"]);
            assert!(report.findings("host_stall").iter().any(is_named), "{cause}: {:#?}", messages(&report));
            let (ours, true_ns) =
                (sum(gaps(&report, |gap| gap["cause"] == cause), "silent_ns"), number(&totals["ns"][cause]));
            misses.extend((ours.abs_diff(true_ns) > true_ns / 10).then(|| format!("{cause}: {ours}, not {true_ns}")));
        }
        if misses.len() == before {
            return Ok(());
        }
    }
    panic!("{misses:#?}")
}

#[test]
fn a_threaded_server_is_held_up_by_a_lock_the_gil_and_a_collection() -> Result<()> {
    assert_three_stalls("threads")
}

#[test]
fn an_asyncio_server_is_held_up_by_the_same() -> Result<()> {
    assert_three_stalls("asyncio")
}

#[test]
fn a_server_that_waits_for_requests_is_idle() -> Result<()> {
    for style in ["threads", "asyncio"] {
        let report = harness::attach(&torch::script("torch_server.py")?.args([style, "--healthy"]), &[])?.report;
        assert_no_alarm(&report);
        assert_fields(&report["gaps"][0], &json!({"cause": "io", "idle": "input", "blocker_stack": null}));
    }
    Ok(())
}

#[test]
fn item_is_a_finding_only_where_it_leaves_the_gpu_idle() -> Result<()> {
    let Trace { report, totals, .. } = harness::attach(&training("item", "20000")?, &[])?;
    let [finding] = report.findings("blocking_sync")[..] else { panic!("{:#?}", messages(&report)) };
    assert!(is_at(&finding["place"], "torch_stalls.py", &totals["lines"]["item"]), "{finding}");
    let wait = &report["hidden_waits"][0];
    assert_fields(wait, &json!({"operation": ".item()", "count": totals["steps"], "place": finding["place"]}));
    assert_near("the waits", number(&wait["total_ns"]), &totals["ns"]["item"]);

    let report = harness::attach(&training("catch_up", "100000")?, &[])?.report;
    assert_eq!(report["hidden_waits"][0]["count"], totals["steps"]);
    assert_no_alarm(&report);
    Ok(())
}

#[test]
fn the_late_one_of_three_gloo_ranks_is_named_with_its_line() -> Result<()> {
    let Trace { report, totals, .. } = harness::run(&torch::three_ranks("torch_stalls.py")?.arg("late_rank"), &[])?;
    let [finding] = report.findings("slow_rank")[..] else { panic!("{:#?}", messages(&report)) };
    assert!(is_at(&finding["place"], "torch_stalls.py", &totals["lines"]["read"]), "{finding}");
    assert!(text(&finding["message"]).starts_with("Rank 1 keeps ranks 0, 2 waiting"), "{finding}");
    let asleep = gaps(&report, |gap| gap["place"] == finding["place"]);
    assert_near("its sleep", sum(asleep, "total_ns"), &(number(&totals["steps"]) * 100_000_000).into());
    Ok(())
}

#[test]
fn ranks_that_are_equally_slow_have_no_straggler() -> Result<()> {
    let report = harness::run(&torch::three_ranks("torch_stalls.py")?.arg("even_ranks"), &[])?.report;
    assert!(report.findings("slow_rank").is_empty(), "{:#?}", messages(&report));
    assert_eq!(gaps(&report, |gap| gap["cause"] == "sleep" && gap["place"]["function"] == "read").count(), 3);
    Ok(())
}
