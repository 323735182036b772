//! Starts and stops the tracers that are measured.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, Workload, tool};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::results::number;
use super::usage;

const TIMEOUT: Duration = Duration::from_secs(600);
/// Long enough for a tracer to catch up with the events, so that its cost is all there.
const CATCH_UP: Duration = Duration::from_millis(700);

/// A tracer whose probes are live. Dropping it kills it.
pub struct Watcher {
    child: Child,
    output: PathBuf,
    /// From its start until it said so.
    pub took: Duration,
}

impl Watcher {
    fn start(command: &mut Command, output: PathBuf, ready: &str) -> Result<Self> {
        let (file, started) = (File::create(&output)?, Instant::now());
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let mut watcher =
            Self { child: child.with_context(|| format!("cannot start {command:?}"))?, output, took: Duration::ZERO };
        while !watcher.said()?.lines().any(|line| line.starts_with(ready)) {
            ensure!(
                watcher.child.try_wait()?.is_none() && started.elapsed() < TIMEOUT,
                "{command:?}: {}",
                watcher.said()?
            );
            thread::sleep(Duration::from_millis(2));
        }
        watcher.took = started.elapsed();
        Ok(watcher)
    }

    fn said(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.output)?).into_owned())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Ends it cleanly, and returns all that it printed.
    pub fn stop(mut self) -> Result<String> {
        self.signal(Signal::TERM)?;
        self.child.wait()?;
        self.said()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// One workload's run under one tracer.
pub struct Run {
    /// What the workload printed.
    pub totals: Value,
    /// What the tracer printed.
    pub said: String,
    pub attach_time: Duration,
    /// The tracer's, while the workload worked.
    pub cpu_ns: u64,
    pub memory_bytes: u64,
}

pub struct Rig {
    pub gputrace: PathBuf,
    pub floor: PathBuf,
    pub scratch: TempDir,
}

impl Rig {
    /// A copy that no other process uses, since bpftrace does not confine its probes to one process.
    pub fn private_copy(&self, library: &Path, name: &str) -> Result<PathBuf> {
        let copy = tempfile::tempdir_in(&self.scratch)?.keep().join(name);
        fs::copy(library, &copy)?;
        Ok(copy)
    }

    /// The program with a private copy of the C library, and that copy.
    pub fn with_private_libc(&self, program: Program) -> Result<(Program, PathBuf)> {
        let libc = tool::run(Command::new("gcc").arg("-print-file-name=libc.so.6"))?;
        let copy = self.private_copy(Path::new(libc.trim()), "libc.so.6")?;
        Ok((program.library_dir(copy.parent().context("the copy has no folder")?), copy))
    }

    pub fn capture(&self) -> PathBuf {
        self.scratch.path().join("capture.gtrace")
    }

    pub fn gputrace(&self, pid: u32, flags: &[&str]) -> Result<Watcher> {
        self.gputrace_with(pid, flags, &[])
    }

    pub fn gputrace_with(&self, pid: u32, flags: &[&str], variables: &[(&str, String)]) -> Result<Watcher> {
        let mut command = Command::new(&self.gputrace);
        command.envs(variables.iter().cloned());
        command.args(["attach", "--force", "--pid", &pid.to_string(), "-o"]).arg(self.capture()).args(flags);
        Watcher::start(&mut command, self.output(), "gputrace: tracing")
    }

    pub fn floor(&self, pid: u32, probes: &[(PathBuf, &[&str])]) -> Result<Watcher> {
        let mut command = Command::new(&self.floor);
        command.arg(pid.to_string());
        for (library, symbols) in probes {
            command.arg(library).args(*symbols);
        }
        Watcher::start(&mut command, self.output(), "live")
    }

    pub fn bpftrace(&self, pid: u32, script: &str) -> Result<Watcher> {
        // It prints nothing until every probe is attached.
        let script = format!(r#"{script} interval:ms:100 /!@said/ {{ @said = 1; printf("live\n"); }}"#);
        let mut command = Command::new("bpftrace");
        Watcher::start(command.args(["-B", "line", "-p", &pid.to_string(), "-e", &script]), self.output(), "live")
    }

    fn output(&self) -> PathBuf {
        self.scratch.path().join("output")
    }

    /// The report of gputrace's latest run.
    pub fn report(&self) -> Result<Value> {
        let json = tool::run(Command::new(&self.gputrace).args(["report", "--format", "json"]).arg(self.capture()))?;
        Ok(serde_json::from_str(&json)?)
    }
}

/// Runs a gated workload under the tracer that `watch` attaches to its PID.
pub fn run(program: &Program, watch: impl FnOnce(u32) -> Result<Watcher>) -> Result<Run> {
    let mut workload = program.spawn()?;
    let watcher = watch(workload.pid())?;
    let before = usage::cpu_ns(watcher.pid())?;
    let totals = work(&mut workload)?;
    thread::sleep(CATCH_UP);
    let (cpu_ns, memory_bytes) =
        (usage::cpu_ns(watcher.pid())?.saturating_sub(before), usage::memory_bytes(watcher.pid())?);
    Ok(Run { totals, cpu_ns, memory_bytes, attach_time: watcher.took, said: watcher.stop()? })
}

/// Runs a gated workload with no tracer, or under one that starts it. The CPU time is all that its processes took
/// beside the timed work, and the memory is of them all.
pub fn run_alone(program: &Program) -> Result<Run> {
    let mut workload = program.spawn()?;
    let family = usage::family(workload.pid());
    let sum = |usage: fn(u32) -> Result<u64>| family.iter().map(|pid| usage(*pid)).sum::<Result<u64>>();
    let before = sum(usage::cpu_ns)?;
    let totals = work(&mut workload)?;
    thread::sleep(CATCH_UP);
    let timed = totals.get("timed_calls").unwrap_or(&totals["calls"]);
    let work_ns = number(timed)? * number(&totals["ns_per_call"])?;
    let (cpu_ns, memory_bytes) =
        (sum(usage::cpu_ns)?.saturating_sub(before + work_ns as u64), sum(usage::memory_bytes)?);
    ensure!(workload.finish()?.success(), "{} failed", program.path.display());
    Ok(Run { totals, cpu_ns, memory_bytes, attach_time: Duration::ZERO, said: String::new() })
}

/// Lets a workload that is ready do its work, and returns its totals.
pub fn work(workload: &mut Workload) -> Result<Value> {
    workload.set_timeout(TIMEOUT);
    workload.go()?;
    workload.wait_done()?;
    workload.totals()
}
