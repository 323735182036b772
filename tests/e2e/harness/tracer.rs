//! `gputrace attach` and `gputrace run`, from start to report.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use gputrace_testkit::remains::holder_of;
use gputrace_testkit::{Program, Workload};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Output, Report, Running, gputrace, scratch, send, wait_until};

/// A `gputrace` whose probes are live.
pub struct Tracer {
    pub process: Running,
    pub capture: PathBuf,
    dir: TempDir,
}

/// A finished run. Dropping it deletes the capture.
pub struct Trace {
    pub report: Report,
    /// What the workload said it did, or null.
    pub totals: Value,
    pub output: Output,
    pub capture: PathBuf,
    pub dir: TempDir,
}

impl Tracer {
    pub fn attach(pids: &[u32], flags: &[&str]) -> Result<Self> {
        Self::start("attach", |command| {
            command.args(pids.iter().map(|pid| format!("--pid={pid}"))).args(flags);
        })
    }

    /// The program shares the tracer's input and output.
    pub fn run(program: &Program, flags: &[&str]) -> Result<Self> {
        Self::start("run", |command| {
            command.envs(&program.env).args(flags).arg("--").arg(&program.path).args(&program.args);
        })
    }

    /// Starts `gputrace SUBCOMMAND -o CAPTURE` with whatever `configure` adds.
    pub fn start(subcommand: &str, configure: impl FnOnce(&mut Command)) -> Result<Self> {
        let dir = scratch()?;
        let capture = dir.path().join("capture.gtrace");
        let mut command = gputrace();
        configure(command.arg(subcommand).arg("-o").arg(&capture));
        let mut process = Running::spawn(&mut command)?;
        process.wait_stderr("gputrace: tracing")?;
        Ok(Self { process, capture, dir })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        send(self.process.pid(), signal)
    }

    /// Waits until what has been saved so far satisfies `check`.
    pub fn wait_saved(&self, what: &str, check: impl Fn(&Report) -> bool) -> Result<()> {
        wait_until(what, || Ok(Report::of(&self.capture).is_ok_and(|report| check(&report))))
    }

    /// Ends an attach as Ctrl-C does.
    pub fn stop(self) -> Result<Trace> {
        self.signal(Signal::INT)?;
        self.finish()
    }

    /// Waits for it to end with status 0.
    pub fn finish(self) -> Result<Trace> {
        let trace = self.wait()?;
        ensure!(trace.output.status.success(), "gputrace failed: {:#?}", trace.output);
        Ok(trace)
    }

    /// Waits for it to end in any way that leaves a capture.
    pub fn wait(self) -> Result<Trace> {
        let output = self.process.wait()?;
        let totals = output.stdout.lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default();
        let report = Report::of(&self.capture)?;
        // Perf links are closed after gputrace exits, which would disturb the children of the next test.
        if report["run"]["links"] == "perf" && !output.stderr.contains("stay until the debugger") {
            wait_for_holder(&self.capture)?;
        }
        Ok(Trace { report, totals, output, capture: self.capture, dir: self.dir })
    }
}

/// Waits for the end of the `probe-holder` that a capture's gputrace has left, for as long as it keeps closing links.
pub fn wait_for_holder(capture: &Path) -> Result<()> {
    let Some(holder) = holder_of(capture) else { return Ok(()) };
    let descriptors = || fs::read_dir(format!("/proc/{holder}/fd")).map_or(0, Iterator::count);
    while let open @ 1.. = descriptors() {
        wait_until("the holder to close a link", || Ok(descriptors() < open))?;
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// Traces a program from its first instruction to its successful end.
pub fn run(program: &Program, flags: &[&str]) -> Result<Trace> {
    Tracer::run(program, flags)?.finish()
}

/// Runs a program with `--host` twice: under probes, and with `--preload`.
pub fn run_both_ways(program: &Program, flags: &[&str]) -> Result<[Trace; 2]> {
    Ok([run(program, &[flags, &["--host"]].concat())?, run(program, &[flags, &["--host", "--preload"]].concat())?])
}

/// Starts a program gated, and traces it from `ready` to `done`.
pub fn attach(program: &Program, flags: &[&str]) -> Result<Trace> {
    attach_to(program.spawn()?, flags)
}

/// Traces a workload that is ready until it is done, and checks that it then exits well.
pub fn attach_to(mut workload: Workload, flags: &[&str]) -> Result<Trace> {
    let tracer = Tracer::attach(&[workload.pid()], flags)?;
    work(&mut workload)?;
    conclude(tracer, workload)
}

/// As [`attach`], with the tracer stopped while the work is done: it reads no event until all have been made.
pub fn attach_frozen(program: &Program, flags: &[&str]) -> Result<Trace> {
    let mut workload = program.spawn()?;
    let tracer = Tracer::attach(&[workload.pid()], flags)?;
    tracer.process.freeze()?;
    work(&mut workload)?;
    tracer.signal(Signal::CONT)?;
    conclude(tracer, workload)
}

/// Takes a workload from `ready` to `done`.
pub fn work(workload: &mut Workload) -> Result<()> {
    workload.go()?;
    workload.wait_done()
}

fn conclude(tracer: Tracer, mut workload: Workload) -> Result<Trace> {
    let trace = Trace { totals: workload.totals().unwrap_or_default(), ..tracer.stop()? };
    let status = workload.finish()?;
    ensure!(status.success(), "the workload failed after it was traced: {status}");
    Ok(trace)
}
