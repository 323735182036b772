//! Starts and stops the tracers that are measured.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, Workload, tool};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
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
    pub fn start(command: &mut Command, output: PathBuf, ready: &str) -> Result<Self> {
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
    /// What both of them have in their environment.
    pub variables: &'static [(&'static str, &'static str)],
}

/// Libraries, each with some of its functions.
pub type Probes<'a> = Vec<(PathBuf, &'a [&'a str])>;

/// A program with copies of its libraries that no other process uses.
pub struct Isolated<'a> {
    pub program: Program,
    pub probes: Probes<'a>,
    _folder: TempDir,
}

impl Rig {
    /// bpftrace does not confine its probes to one process, and the kernel goes through all the probes of an address.
    pub fn isolate<'a>(&self, program: &Program, probes: &Probes<'a>) -> Result<Isolated<'a>> {
        let folder = tempfile::tempdir_in(&self.scratch)?;
        let (mut program, mut probes) = (program.clone().library_dir(folder.path()), probes.clone());
        for (library, _) in &mut probes {
            let copy = folder.path().join(library.file_name().context("a library has no name")?);
            fs::copy(&library, &copy)?;
            for word in program.args.iter_mut().chain(program.env.values_mut()) {
                *word = word.to_string_lossy().replace(&*library.to_string_lossy(), &copy.to_string_lossy()).into();
            }
            *library = copy;
        }
        Ok(Isolated { program, probes, _folder: folder })
    }

    pub fn capture(&self) -> PathBuf {
        self.scratch.path().join("capture.gtrace")
    }

    pub fn gputrace(&self, pid: u32, flags: &[&str]) -> Result<Watcher> {
        self.gputrace_with(pid, flags, &[])
    }

    pub fn gputrace_with(&self, pid: u32, flags: &[&str], variables: &[(&str, String)]) -> Result<Watcher> {
        let mut command = Command::new(&self.gputrace);
        command.envs(self.variables.iter().copied()).envs(variables.iter().cloned());
        command.args(["attach", "--force", "--pid", &pid.to_string(), "-o"]).arg(self.capture()).args(flags);
        Watcher::start(&mut command, self.output(), "gputrace: tracing")
    }

    /// As [`Self::gputrace`], with files of its own, so that it can run beside another.
    pub fn second_gputrace(&self, pid: u32, flags: &[&str]) -> Result<Watcher> {
        self.another(&self.gputrace, pid, flags)
    }

    /// Likewise for any build.
    pub fn another(&self, gputrace: &Path, pid: u32, flags: &[&str]) -> Result<Watcher> {
        let [capture, output] = ["second.gtrace", "second"].map(|name| self.scratch.path().join(name));
        let mut command = Command::new(gputrace);
        command.args(["attach", "--force", "--pid", &pid.to_string(), "-o"]).arg(capture).args(flags);
        Watcher::start(&mut command, output, "gputrace: tracing")
    }

    /// The command that runs a program with `--host --preload`.
    pub fn preloaded(&self, program: &Program) -> Program {
        let run =
            Program::new(&self.gputrace).args(["run", "--host", "--preload", "--force", "-o"]).arg(self.capture());
        Program { env: program.env.clone(), ..run }.arg("--").arg(&program.path).args(&program.args)
    }

    pub fn floor(&self, pid: u32, probes: &Probes) -> Result<Watcher> {
        let mut command = Command::new(&self.floor);
        command.envs(self.variables.iter().copied()).arg(pid.to_string());
        for (library, symbols) in probes {
            command.arg(library).args(*symbols);
        }
        Watcher::start(&mut command, self.scratch.path().join(format!("floor-{pid}")), "live")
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
pub fn run(program: &Program, watch: impl Fn(u32) -> Result<Watcher>) -> Result<Run> {
    run_together([(program, &watch)]).map(|[run]| run)
}

/// A gated workload, and what attaches a tracer to its PID.
pub type Entrant<'a> = (&'a Program, &'a dyn Fn(u32) -> Result<Watcher>);

/// Likewise for several at once. If there are several, they share one processor.
pub fn run_together<const N: usize>(entrants: [Entrant; N]) -> Result<[Run; N]> {
    let mut started = Vec::new();
    for (program, watch) in entrants {
        let workload = program.spawn()?;
        if N > 1 {
            pin(workload.pid())?;
        }
        started.push((watch(workload.pid())?, workload, 0));
    }
    for (watcher, workload, before) in &mut started {
        *before = usage::cpu_ns(watcher.pid())?;
        workload.set_timeout(TIMEOUT);
        workload.go()?;
    }
    started.iter_mut().try_for_each(|(_, workload, _)| workload.wait_done())?;
    thread::sleep(CATCH_UP);
    let finish = |(watcher, workload, before): (Watcher, Workload, u64)| {
        let (cpu_ns, memory_bytes) =
            (usage::cpu_ns(watcher.pid())?.saturating_sub(before), usage::memory_bytes(watcher.pid())?);
        Ok(Run { totals: workload.totals()?, cpu_ns, memory_bytes, attach_time: watcher.took, said: watcher.stop()? })
    };
    started.into_iter().map(finish).collect::<Result<Vec<_>>>()?.try_into().ok().context("a run is missing")
}

/// Keeps a process's threads on the last processor that the benchmark may use.
pub fn pin(pid: u32) -> Result<()> {
    let (allowed, mut last) = (sched_getaffinity(None)?, CpuSet::new());
    last.set((0..CpuSet::MAX_CPU).rfind(|cpu| allowed.is_set(*cpu)).context("no processor is allowed")?);
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        sched_setaffinity(Pid::from_raw(thread?.file_name().to_string_lossy().parse()?), &last)?;
    }
    Ok(())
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
