//! The census of Python's objects, compared with `gc.get_referrers` and `sys.getsizeof`.

#[path = "../../tracer-user/src/dump/census/python/layouts.rs"]
#[expect(dead_code, reason = "the fields are read through `Debug`")]
mod layouts;

use std::{fs, process::Command};

use anyhow::{Context, Result};
use gputrace_testkit::{CPython, workloads};
use serde_json::{Map, Value, json};

use crate::harness::{self, Report, Running, dump, number, rows, text};

const BRIEFLY: &str = "--duration=1ms";

fn wait_for_input(running: &Running) -> Result<()> {
    let call = format!("/proc/{}/syscall", running.pid());
    harness::wait_until(
        "it to read its input",
        || Ok(fs::read_to_string(&call)?.starts_with(&harness::reading_input())),
    )
}

/// Starts `python_objects.py`, and returns it with what it printed.
fn start(python: &CPython, seed: u16) -> Result<(Running, Value)> {
    let program = python.program.clone().arg(workloads::source("python_objects.py")).arg(seed.to_string());
    let mut running = Running::spawn(&mut program.command())?;
    let printed = serde_json::from_str(&running.wait_stdout("{")?)?;
    wait_for_input(&running)?;
    Ok((running, printed))
}

/// Has the workload judge the paths to its payloads.
fn verdict(running: &mut Running, report: &Report) -> Result<Value> {
    let payloads = rows(&report["census"]["objects"]).iter().filter(|row| text(&row["type"]).starts_with("Payload"));
    let paths: Map<_, _> = payloads.map(|row| (text(&row["type"]).into(), row["held_by"].clone())).collect();
    running.write(&format!("{}\n", json!(paths)))?;
    let line = running.wait_stdout("verdict ")?;
    wait_for_input(running)?;
    Ok(serde_json::from_str(line.trim_start_matches("verdict "))?)
}

#[test]
fn the_layouts_are_those_of_the_headers() -> Result<()> {
    for layout in layouts::LAYOUTS.into_iter().filter(|layout| layout.minor <= CPython::NEWEST) {
        let headers: Value = CPython::get(layout.minor)?.object_layout()?.run()?;
        let table = format!("{layout:?}");
        for (name, offset) in table.split(['{', ',', '}']).filter_map(|field| field.trim().split_once(": ")) {
            assert_eq!(headers[name].as_u64().unwrap_or(0).to_string(), offset, "{name} of 3.{}", layout.minor);
        }
    }
    Ok(())
}

#[test]
fn holders_and_sizes_are_right_in_every_version() -> Result<()> {
    let others = [CPython::shared(), CPython::get(12)?.stripped()];
    for (python, seed) in (9..=CPython::NEWEST).map(CPython::get).chain(others).zip(1..) {
        let python = python?;
        let (mut running, printed) = start(&python, seed)?;
        let report = dump(running.pid(), &[BRIEFLY])?;
        assert!(report["census"]["partial"] == false && !report.notes("census"), "{python:?}: {}", report["quality"]);
        let objects = rows(&report["census"]["objects"]);
        for expected in rows(&printed["groups"]) {
            let found =
                objects.iter().find(|it| it["held_by"] == expected["held_by"] && it["type"] == expected["type"]);
            let found = found.with_context(|| format!("{python:?} lacks {expected}"))?;
            assert_eq!(
                [&found["count"], &found["bytes"]],
                [&expected["count"], &expected["bytes"]],
                "{python:?}: {found}"
            );
        }
        let cached = objects.iter().find(|row| row["bytes"] == printed["cached_bytes"]).context("no cached result")?;
        assert!(text(&cached["held_by"]).starts_with("__main__.cached."), "{python:?}: {cached}");
        assert!(!report.0.to_string().contains("secret"), "a value or a key is in the report");
        let verdict = verdict(&mut running, &report)?;
        assert!(number(&verdict["judged"]) > 30 && verdict["wrong"] == json!([]), "{python:?}: {verdict:#}");
    }
    Ok(())
}

#[test]
fn a_diff_of_two_dumps_begins_with_what_grew() -> Result<()> {
    let ((mut running, _), dir) = (start(&CPython::get(12)?, 0)?, harness::scratch()?);
    let [before, after] = ["before", "after"].map(|name| dir.path().join(name).display().to_string());
    let report = dump(running.pid(), &[BRIEFLY, "--save", &before])?;
    assert_eq!(Report::of(before.as_ref())?["census"], report["census"]);
    let grown = verdict(&mut running, &report)?["grown_bytes"].clone();
    dump(running.pid(), &[BRIEFLY, "--pause", "--save", &after])?;
    let diff =
        |format| harness::output(harness::gputrace().args(["diff", &before, &after, "--format", format]))?.success();
    harness::assert_fields(
        &serde_json::from_str::<Value>(&diff("json")?.stdout)?["census"]["objects"][0],
        &json!({"what": "str", "held_by": "__main__.Corpus.meta[*]", "change_bytes": grown, "after": {"count": 7000}}),
    );
    assert!(diff("text")?.stdout.contains("str at __main__.Corpus.meta[*]: "));
    Ok(())
}

#[test]
fn what_is_not_counted_is_said() -> Result<()> {
    let (running, _) = start(&CPython::get(12)?, 0)?;
    assert!(dump(running.pid(), &[BRIEFLY, "--no-census"])?["census"].is_null());
    let hurried = dump(running.pid(), &[BRIEFLY, "--census-timeout=2ms"])?;
    assert!(hurried["census"]["partial"] != false && hurried.notes("--census-timeout"), "{}", hurried["quality"]);

    let (running, _) = start(&CPython::free_threaded()?, 0)?;
    let report = dump(running.pid(), &[BRIEFLY])?;
    assert!(report["census"]["objects"] == json!([]) && report.notes("free-threaded"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn a_process_without_python_has_no_census_and_no_note_on_it() -> Result<()> {
    let running = Running::spawn(&mut Command::new("cat"))?;
    wait_for_input(&running)?;
    let report = dump(running.pid(), &[BRIEFLY])?;
    assert!(report["census"].is_null() && !report.notes("census"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn reading_a_fork_leaves_its_pages_shared() -> Result<()> {
    const SHARED_KIB: u64 = 64 << 10;
    let script = format!(
        "import os, select, sys; kept = [bytes(1000) for _ in range({SHARED_KIB})]; more = []; child = os.fork()\n\
         child and print('child', child, flush=True)\n\
         while not select.select([sys.stdin], [], [], 0.1)[0]: more.append(bytearray(1000))"
    );
    let mut running = Running::spawn(Command::new("/usr/bin/python3").args(["-c", &script]))?;
    let child: u32 = running.wait_stdout("child ")?.trim_start_matches("child ").trim().parse()?;
    let private_kib = || -> Result<u64> {
        let totals = fs::read_to_string(format!("/proc/{child}/smaps_rollup"))?;
        let line = totals.lines().find_map(|line| line.strip_prefix("Private_Dirty:")).context("no Private_Dirty")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    };
    let report = dump(child, &[BRIEFLY])?;
    let kept = rows(&report["census"]["objects"]).iter().find(|row| row["held_by"] == "__main__.kept[*]");
    assert_eq!(kept.map(|row| number(&row["count"])), Some(SHARED_KIB));
    assert!(private_kib()? < SHARED_KIB / 8, "the dump left {} KiB private", private_kib()?);
    let attach = ["attach", &format!("--pid={child}"), "--host", "--scan", "--duration=1s", "--no-tui", "--output"];
    let dir = harness::scratch()?;
    harness::output(harness::gputrace().args(attach).arg(dir.path().join("fork.gtrace")))?.success()?;
    assert!(private_kib()? < SHARED_KIB / 8, "the scan left {} KiB private", private_kib()?);
    Ok(())
}

#[test]
fn the_variables_of_a_thread_that_keeps_running_are_holders() -> Result<()> {
    for minor in [10, 11, CPython::NEWEST] {
        let program = CPython::get(minor)?.program.arg(workloads::source("python_busy_frames.py"));
        let mut running = Running::spawn(&mut program.command())?;
        running.wait_stdout("ready")?;
        for _ in 0..8 {
            let report = dump(running.pid(), &[BRIEFLY])?;
            let objects = rows(&report["census"]["objects"]);
            assert!(
                objects.iter().any(|it| it["held_by"] == "main.<locals>.batch"),
                "3.{minor}: {}",
                report["quality"]
            );
        }
    }
    Ok(())
}
