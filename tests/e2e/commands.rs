//! How the commands end, and what they say when they cannot work.

use std::fs;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Cuda, Linkage, Program, workloads};
use rustix::process::Signal;

use crate::harness::{self, Tracer, gputrace, text};

/// Above any `pid_max`.
const NO_PID: &str = "99999999";

fn shell(script: &str) -> Program {
    Program::new("sh").args(["-c", script])
}

/// Checks the status, and that standard error has each of `words`: the cause and the fix.
#[track_caller]
fn assert_refuses(command: &mut Command, status: i32, words: &[&str]) {
    let output = harness::output(command).expect("gputrace starts");
    assert_eq!(output.status.code(), Some(status), "{output:#?}");
    assert!(words.iter().all(|word| output.stderr.contains(word)), "expected {words:?} in {output:#?}");
}

#[test]
fn a_mark_that_is_asked_for_before_the_probes_are_live_is_set() -> Result<()> {
    let (dir, workload) = (harness::scratch()?, gputrace_testkit::workloads::leaks()?.spawn()?);
    // gputrace waits for the writer of this file, long before it loads a program.
    let suppressions = dir.path().join("fifo");
    gputrace_testkit::tool::run(std::process::Command::new("mkfifo").arg(&suppressions))?;
    let mut command = harness::gputrace();
    command.args(["attach", &format!("--pid={}", workload.pid()), "--suppressions"]).arg(&suppressions);
    let mut tracer = harness::Running::spawn(command.current_dir(&dir))?;
    let writer = std::fs::File::create(&suppressions)?;
    harness::send(tracer.pid(), Signal::USR1)?;
    drop(writer);
    tracer.wait_stderr("gputrace: mark 1 at")?;
    harness::send(tracer.pid(), Signal::INT)?;
    assert!(!tracer.wait()?.success()?.stderr.contains("mark 2"));
    Ok(())
}

#[test]
fn run_exits_as_its_command_does() -> Result<()> {
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -USR1 $$", 128 + 10), ("kill -KILL $$", 128 + 9)] {
        assert_eq!(Tracer::run(&shell(script), &[])?.wait()?.output.status.code(), Some(status), "{script}");
    }
    Ok(())
}

#[test]
fn run_fails_as_a_shell_does() -> Result<()> {
    let dir = harness::scratch()?;
    fs::write(dir.path().join("data"), "")?;
    let run = |arguments: &[&str], status, words: &[&str]| {
        assert_refuses(gputrace().current_dir(&dir).arg("run").args(arguments), status, words);
    };
    run(&["--", "no-such-command"], 127, &["no-such-command", "Check its name"]);
    run(&["--", "./data"], 126, &["./data", "executable"]);
    run(&["-o", "missing/capture", "--", "touch", "ran"], 125, &["missing/capture", "create its directory"]);
    run(&["--buffer", "1", "--", "touch", "ran"], 125, &["--buffer", "4KiB"]);
    assert_eq!(fs::read_dir(&dir)?.count(), 1, "no command ran, and no capture was left");
    Ok(())
}

#[test]
fn run_leaves_input_and_output_to_its_command() -> Result<()> {
    let mut tracer = Tracer::run(&Program::new("cat"), &[])?;
    tracer.process.write("first\nq\nlast, with no end of line")?;
    assert_eq!(tracer.finish()?.output.stdout, "first\nq\nlast, with no end of line");
    Ok(())
}

#[test]
fn run_passes_sigterm_on() -> Result<()> {
    let mut tracer = Tracer::run(&shell("echo started; exec sleep 200"), &[])?;
    tracer.process.wait_stdout("started")?;
    tracer.signal(Signal::TERM)?;
    assert_eq!(tracer.wait()?.output.status.code(), Some(128 + 15));
    Ok(())
}

#[test]
fn run_stops_tracing_after_its_duration_and_waits() -> Result<()> {
    let program = workloads::vector(Linkage::Shared(Cuda::V13))?.env("WORKLOAD_GATED", "1");
    let mut tracer = Tracer::run(&program, &["--duration", "100ms"])?;
    tracer.process.wait_stderr("gputrace: saved")?;
    tracer.process.write("go\n")?;
    tracer.process.wait_stdout("done")?;
    assert!(tracer.process.is_alive()?);
    assert!(tracer.finish()?.report.counts().is_empty());
    Ok(())
}

#[test]
fn a_signal_ends_attach_with_a_summary() -> Result<()> {
    for (signal, name) in [(Signal::INT, "SIGINT"), (Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")] {
        let mut workload = workloads::deep_stack()?.spawn()?;
        let tracer = Tracer::attach(&[workload.pid()], &[])?;
        harness::work(&mut workload)?;
        tracer.signal(signal)?;
        let trace = tracer.finish()?;
        trace.report.assert_complete();
        assert!(
            [name, "cudaMalloc", "allocate_block"].iter().all(|word| trace.output.stdout.contains(word)),
            "{:#?}",
            trace.output
        );
        assert!(workload.finish()?.success());
    }
    Ok(())
}

#[test]
fn the_duration_ends_attach_and_the_target_goes_on() -> Result<()> {
    let mut workload = workloads::deep_stack()?.spawn()?;
    let report = Tracer::attach(&[workload.pid()], &["--duration", "300ms"])?.finish()?.report;
    assert!(text(&report["run"]["ending"]).contains("--duration"));
    assert!(harness::number(&report["run"]["elapsed_ns"]) >= 300_000_000);
    harness::work(&mut workload)?;
    assert!(workload.finish()?.success());
    Ok(())
}

#[test]
fn the_targets_death_ends_attach() -> Result<()> {
    let mut workload = workloads::deep_stack()?.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], &[])?;
    harness::work(&mut workload)?;
    drop(workload);
    let trace = tracer.finish()?;
    assert!(trace.output.stdout.contains("the target exited"), "{}", trace.output.stdout);
    assert_eq!(trace.report.leak_through("allocate_block")["blocks"], 1);
    Ok(())
}

#[test]
fn bad_usage_exits_with_2() {
    assert_refuses(gputrace().arg("attach"), 2, &["--pid"]);
    assert_refuses(gputrace().args(["attach", "--pid", NO_PID, "--duration", "soon"]), 2, &["such as"]);
}

#[test]
fn no_such_process() {
    for command in ["attach", "doctor"] {
        assert_refuses(gputrace().args([command, "--pid", NO_PID]), 1, &["no process has PID", NO_PID, "pgrep"]);
    }
}

#[test]
fn no_privilege() -> Result<()> {
    let (dir, workload) = (harness::scratch()?, workloads::deep_stack()?.spawn()?);
    let nobody = || harness::gputrace_as_nobody(dir.path());
    assert_refuses(nobody()?.args(["attach", "--pid", &workload.pid().to_string()]), 1, &["no permission", "sudo"]);
    assert_refuses(nobody()?.args(["run", "--", "/bin/true"]), 125, &["no privilege", "sudo"]);
    assert_refuses(nobody()?.arg("doctor"), 1, &["no privilege", "sudo"]);
    Ok(())
}

#[test]
fn an_output_that_cannot_be_written_or_that_exists() -> Result<()> {
    let (dir, workload) = (harness::scratch()?, workloads::deep_stack()?.spawn()?);
    let attach = || {
        let mut command = gputrace();
        command.current_dir(&dir).args(["attach", "--pid", &workload.pid().to_string(), "--duration", "1ms", "-o"]);
        command
    };
    assert_refuses(attach().arg("missing/capture"), 1, &["cannot write", "missing/capture", "-o"]);

    let kept = dir.path().join("kept");
    fs::write(&kept, "precious")?;
    assert_refuses(attach().arg("kept"), 1, &["already exists", "--force"]);
    assert_eq!(fs::read_to_string(&kept)?, "precious");
    harness::output(attach().args(["kept", "--force"]))?.success()?;
    harness::Report::of(&kept)?;

    let unwritable = dir.path().join("missing/report");
    assert_refuses(gputrace().arg("report").arg(&kept).arg("-o").arg(unwritable), 1, &["cannot write", "-o"]);
    Ok(())
}

#[test]
fn a_file_that_is_no_capture() -> Result<()> {
    let dir = harness::scratch()?;
    fs::write(dir.path().join("text"), "These are not the bytes of any capture.\n")?;
    fs::write(dir.path().join("empty"), "")?;
    for (file, words) in [
        ("text", ["not a gputrace capture", "gputrace attach"]),
        ("empty", ["empty", "gputrace attach"]),
        ("missing", ["cannot read", "check the path"]),
    ] {
        assert_refuses(gputrace().current_dir(&dir).args(["report", file]), 1, &words);
        assert_refuses(gputrace().current_dir(&dir).args(["export", file, "--format", "hdr", "-o", "-"]), 1, &words);
    }
    Ok(())
}

#[test]
fn doctor_says_that_tracing_works() -> Result<()> {
    let page = harness::output(gputrace().arg("doctor"))?.success()?.stdout;
    assert!(page.contains("probes fire") && page.contains("NVML"), "{page}");
    Ok(())
}

#[test]
fn debug_shows_what_the_bpf_programs_log() -> Result<()> {
    let mut workload = workloads::late_load()?.arg("libcuda.so.1").spawn()?;
    let mut tracer = Tracer::attach(&[workload.pid()], &["--debug"])?;
    harness::work(&mut workload)?;
    tracer.process.wait_stderr("gputrace: debug: the loader of process")?;

    let quiet = harness::attach(&workloads::late_load()?.arg("libcuda.so.1"), &[])?;
    assert!(!quiet.output.stderr.contains("debug"), "{}", quiet.output.stderr);
    Ok(())
}
