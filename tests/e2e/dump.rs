//! The threads of a dump, compared with what Python's own `faulthandler` writes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use gputrace::symbols::PYTHON_MODULE;
use gputrace_testkit::{CPython, workloads};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{self, NOBODY, Report, Running, Tracer, dump, dump_command, entries, frames, functions, rows};

/// Starts `python_threads.py`, and returns it with what it printed.
fn start(python: &CPython, option: &str) -> Result<(Running, Value)> {
    let program = python.program.clone().arg(workloads::source("python_threads.py")).arg(option);
    let mut running = Running::spawn(&mut program.command())?;
    let printed = serde_json::from_str(&running.wait_stdout("{")?)?;
    let main = format!("/proc/{}/syscall", running.pid());
    harness::wait_until("it to read its input", || {
        Ok(fs::read_to_string(&main)?.starts_with(&harness::reading_input()))
    })?;
    Ok((running, printed))
}

fn thread<'a>(report: &'a Report, id: &str) -> Result<&'a Value> {
    let id: u32 = id.parse()?;
    rows(&report["threads"]).iter().find(|thread| thread["tid"] == id).context("a thread is missing")
}

fn assert_waiting_threads(report: &Report, printed: &Value) -> Result<()> {
    assert_eq!(entries(&printed["stacks"]).len(), 5);
    for (id, expected) in entries(&printed["stacks"]) {
        let thread = thread(report, id)?;
        let python = frames(thread).iter().filter(|frame| frame["module"] == PYTHON_MODULE);
        // faulthandler leaves out the class of a method.
        let name =
            |frame: &Value| frame["function"].as_str().and_then(|name| name.rsplit('.').next()).map(String::from);
        let python: Vec<_> = python.map(|frame| json!([name(frame), frame["file"], frame["line"]])).collect();
        assert_eq!(&json!(python), expected);
        let call = if expected[0][0] == "on_a_pipe" { "read" } else { "futex" };
        harness::assert_fields(
            thread,
            &json!({"state": "sleeping", "blocked_in": call, "moved": false, "stack_end": null}),
        );
    }
    Ok(())
}

fn holders_of_the_gil(report: &Report) -> Vec<&Value> {
    rows(&report["threads"]).iter().filter(|thread| thread["holds_gil"] == true).map(|thread| &thread["name"]).collect()
}

#[test]
fn stacks_and_the_gil_are_right_in_every_version() -> Result<()> {
    let others = [CPython::shared(), CPython::get(12)?.stripped()];
    for python in (9..=CPython::NEWEST).map(CPython::get).chain(others) {
        let python = python?;
        let (running, printed) = start(&python, "--hold-gil")?;
        let report = dump(running.pid(), &[])?;
        assert_waiting_threads(&report, &printed)?;
        assert_eq!(holders_of_the_gil(&report), ["main"], "{python:?}");
        let on_a_pipe = rows(&report["threads"]).iter().find(|thread| thread["name"] == "doing on_a_pipe");
        assert_eq!(on_a_pipe.map(|thread| &thread["blocked_in"]), Some(&json!("read")), "{python:?}");
    }
    Ok(())
}

#[test]
fn without_a_gil_nobody_is_said_to_hold_it_or_not() -> Result<()> {
    for minor in [13, 14] {
        let (running, printed) = start(&CPython::without_gil(minor)?, "--hold-gil")?;
        let report = dump(running.pid(), &[])?;
        assert_waiting_threads(&report, &printed)?;
        assert!(rows(&report["threads"]).iter().all(|thread| thread["holds_gil"].is_null()));
    }
    Ok(())
}

#[test]
fn native_frames_lie_between_the_python_ones_and_a_loop_is_seen_to_move() -> Result<()> {
    let (running, printed) = start(&CPython::get(12)?, "--ticking")?;
    let report = dump(running.pid(), &[])?;
    let sorting =
        rows(&report["threads"]).iter().map(functions).find(|names| names.contains(&"through_c")).context("no sort")?;
    let at = |name: &str| sorting.iter().position(|function| function.contains(name)).expect(name);
    assert!(at("sort_key") < at("builtin_sorted") && at("builtin_sorted") < at("Thread.run"), "{sorting:#?}");
    assert_eq!(thread(&report, &printed["moving"].to_string())?["moved"], true);
    assert_eq!([&report["findings"], &report["memory"]["device"]], [&json!([]), &Value::Null]);
    Ok(())
}

#[test]
fn the_target_is_stopped_only_with_pause_and_then_goes_on() -> Result<()> {
    let (running, printed) = start(&CPython::get(11)?, "--busy")?;
    let sleeps = || -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", running.pid()))?;
        Ok(status.lines().find(|line| line.starts_with("voluntary")).context("no switches")?.into())
    };
    let before = sleeps()?;
    assert_waiting_threads(&dump(running.pid(), &[])?, &printed)?;
    assert_eq!(sleeps()?, before, "a stop would have woken the main thread");
    let paused = dump(running.pid(), &["--pause"])?;
    assert_ne!(sleeps()?, before);
    assert_waiting_threads(&paused, &printed)?;
    let busy = thread(&paused, &printed["moving"].to_string())?;
    assert!(
        functions(busy).contains(&"computing") && busy["stack_end"].is_null() && busy["moved"] != false,
        "{busy:#}"
    );
    assert_eq!(paused["quality"]["notes"].to_string().matches("--pause").count(), 0);
    running.wait()?.success().map(drop)
}

#[test]
fn saved_dumps_merge_and_every_format_has_their_threads() -> Result<()> {
    let (dir, python) = (harness::scratch()?, CPython::get(12)?);
    let jobs = [start(&python, "--hold-gil")?, start(&python, "--hold-gil")?];
    let captures = jobs.each_ref().map(|(running, _)| dir.path().join(format!("{}.gtrace", running.pid())));
    for (running, _) in &jobs {
        harness::output(dump_command(running.pid(), &["--save"]).arg(dir.path().join("%p.gtrace")))?.success()?;
    }
    let again = harness::output(dump_command(jobs[0].0.pid(), &["--save"]).arg(&captures[0]))?;
    assert!(again.status.code() == Some(1) && again.stderr.contains("--force"), "{again:?}");
    let merged =
        |format| harness::output(harness::gputrace().args(["report", "--format", format]).args(&captures))?.success();
    let report = Report(serde_json::from_str(&merged("json")?.stdout)?);
    jobs.iter().try_for_each(|(_, printed)| assert_waiting_threads(&report, printed))?;
    assert_eq!(merged("csv")?.stdout.matches("\nthreads,").count(), rows(&report["threads"]).len());
    for format in ["text", "html"] {
        assert_eq!(
            merged(format)?.stdout.matches(", 4 threads such as").count(),
            if format == "text" { 1 } else { 2 },
            "{format}"
        );
    }
    Ok(())
}

#[test]
fn what_a_dump_cannot_answer_is_refused() -> Result<()> {
    let (dir, (running, _)) = (harness::scratch()?, start(&CPython::get(12)?, "--hold-gil")?);
    let capture = dir.path().join("stacks.gtrace");
    harness::output(dump_command(running.pid(), &["--no-census", "--save"]).arg(&capture))?.success()?;
    for (arguments, reason) in [
        (&["report", "--fail-on-leak=0"][..], "a dump sees no allocations"),
        (&["export", "--format=calls", "--output=-"], "a dump has no calls"),
        (&["diff", capture.to_str().context("the path is not text")?], "without --no-census"),
    ] {
        let refused = harness::output(harness::gputrace().args(arguments).arg(&capture))?;
        assert!(refused.status.code() == Some(1) && refused.stderr.contains(reason), "{refused:?}");
    }
    Ok(())
}

#[test]
fn an_ordinary_user_can_dump_their_own_process_and_is_told_why_not_another() -> Result<()> {
    // Yama lets a process read only its descendants, unless the target says otherwise.
    const ALLOW_ANY_READER: &str = "import ctypes, sys; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0); \
                                    print('ready', flush=True); sys.stdin.read()";
    let dir = harness::scratch()?;
    let mut own =
        Running::spawn(Command::new("/usr/bin/python3").args(["-c", ALLOW_ANY_READER]).uid(NOBODY).gid(NOBODY))?;
    own.wait_stdout("ready")?;
    let as_nobody =
        |pid: u32| harness::output(harness::gputrace_as_nobody(dir.path())?.args(["dump", &format!("--pid={pid}")]));
    let printed = as_nobody(own.pid())?.success()?.stdout;
    assert!(printed.contains("<module> (<string>:1)") && printed.contains("sleeping in read"), "{printed}");
    let refused = as_nobody(std::process::id())?;
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("CAP_SYS_PTRACE"), "{refused:?}");
    Ok(())
}

#[test]
fn ctrl_z_during_a_pause_stops_gputrace_only_once_the_target_goes_on() -> Result<()> {
    let script = "import sys; kept = [str(n) for n in range(3_000_000)]; print('ready', flush=True); sys.stdin.read()";
    let mut target = Running::spawn(Command::new("/usr/bin/python3").args(["-c", script]))?;
    target.wait_stdout("ready")?;
    let state = |pid: u32| -> Result<String> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        Ok(stat.rsplit_once(") ").context("no state")?.1[..1].into())
    };
    // A group of its own, beside its parent's, is not orphaned, so the kernel lets a terminal's signals stop it.
    let dump = Running::spawn(dump_command(target.pid(), &["--pause"]).process_group(0))?;
    harness::wait_until("a pause", || Ok(state(target.pid())? == "t"))?;
    harness::send(dump.pid(), Signal::TSTP)?;
    harness::wait_until("gputrace to stop", || Ok(state(dump.pid())? == "T"))?;
    assert!(fs::read_to_string(format!("/proc/{}/status", target.pid()))?.contains("TracerPid:\t0\n"));
    harness::send(dump.pid(), Signal::CONT)?;
    dump.wait()?.success().map(drop)
}

#[test]
fn a_thread_that_keeps_calling_has_its_outer_python_frames() -> Result<()> {
    let with_gil = [10, 11, 12, CPython::NEWEST].map(CPython::get);
    for python in with_gil.into_iter().chain([CPython::free_threaded()]) {
        let program = python?.program.arg(workloads::source("python_busy_frames.py"));
        let mut running = Running::spawn(&mut program.command())?;
        running.wait_stdout("ready")?;
        for _ in 0..6 {
            let report = dump(running.pid(), &["--duration=1ms", "--no-census"])?;
            let main = thread(&report, &running.pid().to_string())?;
            let python = frames(main).iter().filter(|frame| frame["module"] == PYTHON_MODULE);
            let outermost: Vec<_> = python.rev().take(2).map(|frame| &frame["function"]).collect();
            assert_eq!(outermost, ["<module>", "main"], "{:?}: {main}", program.command());
        }
    }
    Ok(())
}

#[test]
fn one_dump_given_twice_is_refused() -> Result<()> {
    let ((running, _), dir) = (start(&CPython::get(12)?, "--hold-gil")?, harness::scratch()?);
    let [one, copy] = ["one", "copy"].map(|name| dir.path().join(name).display().to_string());
    dump(running.pid(), &["--no-census", "--save", &one])?;
    fs::copy(&one, &copy)?;
    let output = harness::output(harness::gputrace().args(["report", &one, &copy]))?;
    assert!(!output.status.success() && output.stderr.contains("would count twice"), "{}", output.stderr);
    Ok(())
}

#[test]
fn a_trace_dumps_a_silent_job_with_the_callers_that_its_return_probe_hides() -> Result<()> {
    let mut workload = CPython::get(12)?.hang()?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    let manual = Tracer::attach(&[workload.pid()], &["--no-auto-dump"])?;
    harness::work(&mut workload)?;
    // On a slow machine the job may already have been dumped while the other tracer started.
    let is_paused = |thread: &Value| functions(thread).iter().any(|function| function.contains("pause"));
    tracer.wait_saved("a dump of the hang", |report| rows(&report["threads"]).iter().any(is_paused))?;
    let (report, totals) = (tracer.stop()?.report, workload.totals::<Value>()?);
    let thread = thread(&report, &report["in_flight"][0]["thread"].to_string())?;
    let place = json!({"function": "wait_for_gpu", "line": totals["line"]});
    harness::assert_fields(thread, &json!({"name": "Thread-1 (wait_for_gpu)", "place": place, "stack_end": null}));
    let at = |name: &str| functions(thread).iter().position(|function| function.contains(name)).expect(name);
    assert!(at("pause") < at("cuCtxSynchronize") && at("cuCtxSynchronize") < at("wait_for_gpu"));
    assert!(harness::number(&thread["at_ns"]) >= 3_000_000_000 && !report.notes("A dump sees no calls"));
    report.assert_complete();
    assert_eq!(manual.stop()?.report["threads"], json!([]));
    Ok(())
}

#[test]
fn the_dump_of_a_silence_is_withdrawn_when_the_job_goes_on() -> Result<()> {
    let mut workload = workloads::deep_stack()?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    tracer.wait_saved("a dump", |report| !rows(&report["threads"]).is_empty())?;
    harness::work(&mut workload)?;
    let report = tracer.stop()?.report;
    assert!(report["threads"] == json!([]) && !report.notes("dump"), "{}", report["quality"]);
    Ok(())
}

#[test]
fn the_dump_of_a_silence_outlasts_a_failed_command_but_not_one_that_ends_well() -> Result<()> {
    let script = "import sys; sys.stdin.readline(); sys.exit(int(sys.argv[1]))";
    let start = |status| Tracer::start("run", |command| _ = command.args(["/usr/bin/python3", "-c", script, status]));
    for (tracer, has_threads) in [(start("0")?, false), (start("3")?, true)] {
        tracer.wait_saved("a dump", |report| !rows(&report["threads"]).is_empty())?;
        assert_eq!(!rows(&tracer.wait()?.report["threads"]).is_empty(), has_threads);
    }
    Ok(())
}
