//! `diff`, `--fail-on-leak` and the filters.

use std::path::Path;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, Output, Report, Trace, Tracer, assert_fields, functions, number, rows};

fn gputrace(subcommand: &str, captures: &[&Path], flags: &[&str]) -> Result<Output> {
    harness::output(harness::gputrace().arg(subcommand).args(captures).args(flags))
}

fn json(subcommand: &str, captures: &[&Path], flags: &[&str]) -> Result<Report> {
    let printed = gputrace(subcommand, captures, &[flags, &["--format", "json"]].concat())?.success()?;
    Ok(Report(serde_json::from_str(&printed.stdout)?))
}

fn vector(linkage: Linkage, arguments: &[&str], flags: &[&str]) -> Result<Trace> {
    harness::run(&workloads::vector(linkage)?.args(arguments), flags)
}

#[test]
fn diff_matches_a_site_across_builds_and_shows_a_new_leak() -> Result<()> {
    let clean = vector(Linkage::Shared(Cuda::V13), &[], &[])?;
    let leaky = vector(Linkage::Shared(Cuda::V13), &["--leak"], &[])?;
    let rebuilt = vector(Linkage::Shared(Cuda::V12), &["--leak"], &[])?;
    assert_eq!(json("diff", &[&leaky.capture, &rebuilt.capture], &[])?["leaks"], json!([]));

    let diff = json("diff", &[&clean.capture, &leaky.capture], &[])?;
    let [leak] = rows(&diff["leaks"]) else { panic!("{}", diff["leaks"]) };
    assert_fields(leak, &json!({"change_bytes": 200_000, "before": {"blocks": 0}, "after": {"blocks": 1}}));
    assert!(functions(leak).contains(&"main"));
    assert_fields(diff.call("cudaFree"), &json!({"before": {"count": 6}, "after": {"count": 5}}));
    assert_eq!(diff.call("cudaFree")["after"]["p99_ns"], leaky.report.call("cudaFree")["p99_ns"]);
    let text = gputrace("diff", &[&leaky.capture, &clean.capture], &[])?.success()?.stdout;
    assert!(text.contains("-195.3 KiB  device memory from cudaMalloc") && text.contains("5 -> 6"), "{text}");
    Ok(())
}

#[test]
fn diff_compares_only_what_both_sides_had_probes_for() -> Result<()> {
    let leaky = |flags: &[&str]| vector(Linkage::Shared(Cuda::V13), &["--leak"], flags);
    let (all, runtime, driver) = (leaky(&[])?, leaky(&["--layers=runtime"])?, leaky(&["--layers=driver", "--host"])?);
    assert_eq!([&all, &runtime, &driver].map(|it| &it.report["run"]["layers"]), ["all", "runtime", "driver"]);
    for (one, other, is_comparable) in [(&all, &runtime, true), (&all, &driver, false), (&driver, &runtime, false)] {
        let diff = json("diff", &[&one.capture, &other.capture], &[])?;
        let calls = rows(&diff["calls"]);
        assert!(calls.iter().all(|call| call["before"]["count"] == call["after"]["count"]), "{}", diff["calls"]);
        assert_eq!(calls.iter().any(|call| call["name"] == "cudaMalloc"), is_comparable);
        assert!(rows(&diff["leaks"]).iter().all(|site| site["space"] != "device"), "{}", diff["leaks"]);
    }
    let text = gputrace("diff", &[&all.capture, &driver.capture], &[])?.success()?.stdout;
    for words in ["Only the driver was probed", "The runs differ in --layers", "The runs differ in --host"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(json("report", &[&all.capture, &driver.capture], &[])?["run"]["layers"].is_null());

    let direct = |flags| harness::attach(&workloads::late_load()?.args(["libcuda.so.1", "--delay-ms", "300"]), flags);
    let (seen, unseen) = (direct(&[])?, direct(&["--layers=runtime"])?);
    let diff = json("diff", &[&seen.capture, &unseen.capture], &[])?;
    let untraced = json!({"before": {"bytes": seen.totals["bytes"]}, "after": null, "change_bytes": null});
    assert_fields(&diff["leaks"][0], &untraced);
    assert_eq!(diff["calls"], json!([]));
    Ok(())
}

#[test]
fn an_unknown_pytorch_gets_a_note_and_no_clean_verdict() -> Result<()> {
    // Any library will do that has the name of PyTorch's allocator, and does not report to the known function.
    let dir = harness::scratch()?;
    let allocator = dir.path().join("libc10_cuda.so");
    std::fs::rename(harness::copy_into(&gputrace_testkit::standins(Cuda::V13)?.nvml, dir.path())?, &allocator)?;
    let program = workloads::vector(Linkage::Shared(Cuda::V13))?;
    for (program, status) in [(program.clone(), 0), (program.env("LD_PRELOAD", allocator), 1)] {
        let Trace { report, capture, dir: _kept, .. } = harness::attach(&program, &[])?;
        assert_eq!(report.notes("is not one whose allocator gputrace can follow"), status == 1);
        assert!(report["tensors"].is_null());
        assert_eq!(gputrace("report", &[&capture], &["--fail-on-leak", "1GiB"])?.status.code(), Some(status));
    }
    Ok(())
}

#[test]
fn diff_between_marks_has_only_what_grew_in_between() -> Result<()> {
    let spawn = |blocks: &str| workloads::deep_stack()?.args(["--repeat", blocks]).spawn();
    let mut all = [spawn("2")?, spawn("3")?, spawn("7")?];
    let tracer = Tracer::attach(&all.each_ref().map(|workload| workload.pid()), &[])?;
    for (marks, workload) in (1..).zip(&mut all) {
        harness::work(workload)?;
        tracer.signal(Signal::USR1)?;
        tracer.wait_saved("the mark", |report| rows(&report["marks"]).iter().any(|mark| mark["number"] == marks))?;
    }
    let trace = tracer.stop()?;
    let at = |mark: &str| trace.capture.with_extension(format!("gtrace@{mark}"));
    let diff = json("diff", &[&at("1"), &at("2")], &[])?;
    assert_fields(&diff["leaks"][0], &json!({"before": {"blocks": 2}, "after": {"blocks": 5}}));
    assert_fields(diff.call("cudaMalloc"), &json!({"before": {"count": 2}, "after": {"count": 5}}));
    let refused = gputrace("diff", &[&at("1"), &at("9")], &[])?;
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("no mark 9; it has 1, 2, 3"), "{refused:?}");

    // The same capture serves for the filter by process, in a report and in an export alike.
    let pid = all[1].pid().to_string();
    let report = json("report", &[&trace.capture], &["--pid", &pid])?;
    assert_eq!(report.counts(), [("cudaMalloc", 3)].into());
    assert_eq!(report["memory"]["device"]["live_bytes"], report.leak_through("allocate_block")["bytes"]);
    assert!(report.notes("Filtered to PID"));
    let folded = gputrace("export", &[&trace.capture], &["--pid", &pid, "--format", "folded", "-o", "-"])?.success()?;
    let weights = folded.stdout.lines().filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
    assert_eq!(weights.sum::<u64>(), number(&report["memory"]["device"]["live_bytes"]));
    let by_thread = json("report", &[&trace.capture], &["--thread", &pid])?;
    assert_eq!(by_thread.tally(), report.tally());
    Ok(())
}

#[test]
fn a_filter_by_thread_says_when_the_single_calls_are_gone() -> Result<()> {
    let Trace { report, capture, dir: _dir, .. } = vector(Linkage::Shared(Cuda::V13), &[], &["--keep-calls", "10"])?;
    report.assert_complete();
    let part = json("report", &[&capture], &["--thread", &report["processes"][0]["pid"].to_string()])?;
    assert!(part["quality"]["complete"] == Value::Bool(false) && part.notes("no longer holds"), "{}", part["quality"]);
    Ok(())
}

#[test]
fn fail_on_leak_passes_only_what_it_can_vouch_for() -> Result<()> {
    let leaky = vector(Linkage::Shared(Cuda::V13), &["--leak"], &[])?;
    let blind = vector(Linkage::Shared(Cuda::V13), &["--leak"], &["--entry-only"])?;
    let incomplete = harness::attach_frozen(&workloads::workers()?.args(["--fork", "1"]), &[])?;
    for (trace, flags, status) in [
        (&leaky, &["199999"][..], 3),
        (&leaky, &["200000"], 0),
        (&leaky, &["64 KiB", "--allow-incomplete"], 3),
        (&leaky, &["1.5gb"], 0),
        (&leaky, &["lots"], 2),
        (&blind, &["0"], 1),
        (&incomplete, &["0"], 1),
        (&incomplete, &["0", "--allow-incomplete"], 0),
    ] {
        let output = gputrace("report", &[&trace.capture], &[&["--fail-on-leak"], flags].concat())?;
        assert_eq!(output.status.code(), Some(status), "{flags:?}: {}", output.stderr);
        assert_eq!(output.stdout.contains("Traced for"), status != 2);
    }
    Ok(())
}

#[test]
fn handles_match_across_layers_and_count_as_a_suppressions_use() -> Result<()> {
    let leaky = |flags: &[&str]| harness::run(&gputrace_testkit::handles::handles()?.arg("loop"), flags);
    let (all, driver) = (leaky(&[])?, leaky(&["--layers=driver"])?);
    assert!(
        rows(&all.report["handles"]).iter().any(|row| row["function"] == "cudaStreamCreate" && row["count"] == 300)
    );
    assert_eq!(json("diff", &[&all.capture, &driver.capture], &[])?["handles"], json!([]));

    let file = all.dir.path().join("streams.supp");
    std::fs::write(&file, "{\nstreams\nMemcheck:Leak\nfun:cudaStreamCreate\n}\n")?;
    let report = json("report", &[&all.capture], &[&format!("--suppressions={}", file.display())])?;
    assert!(
        report["suppressed_handles"][0]["count"] == 300 && !report.notes("matched nothing"),
        "{}",
        report["quality"]
    );
    Ok(())
}
