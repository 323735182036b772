//! Starts workloads, alone or under gputrace's own `run` and `attach`, and reads the reports.

mod toolkit;

use std::{
    cell::Cell,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{self, ffi::OsStrExt},
    path::{self, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

pub use self::toolkit::Toolkit;
use super::{Absent, Options, WORKLOAD_COMMAND, absent, job::Job, workload};
use crate::target::Invoker;

/// A user's settings under which the workloads would not do what they say.
const UNSET: [&str; 4] =
    ["CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
/// Where compilers keep their results. These go with the selftest's own folder.
const CACHES: [&str; 3] = ["CUDA_CACHE_PATH", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR"];
const REPORT_POLL: Duration = Duration::from_millis(200);

/// A command line, with what it adds to the environment.
#[derive(Clone)]
pub struct Program {
    words: Vec<OsString>,
    environment: Vec<(&'static str, &'static str)>,
}

impl Program {
    pub fn new(path: impl AsRef<OsStr>) -> Self {
        Self { words: vec![path.as_ref().into()], environment: Vec::new() }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.environment.push((name, value));
        self
    }
}

pub struct Rig<'a> {
    pub options: &'a Options,
    /// What the `machine` workload said of the driver and the first GPU.
    pub machine: Value,
    pub toolkit: Toolkit,
    pub can_trace: bool,
    gputrace: PathBuf,
    scratch: TempDir,
    subject: &'static str,
    deadline: Instant,
    /// How many captures this subject has made.
    captures: Cell<u32>,
    peak_bytes: Cell<Option<u64>>,
}

/// A workload that is ready, and traced.
pub struct Tracing<'a> {
    rig: &'a Rig<'a>,
    /// Under `run`, this is the tracer, which shares its input and output with the workload.
    pub workload: Job,
    attached: Option<Job>,
    capture: PathBuf,
}

pub struct Trace {
    /// What the workload said of its work.
    pub known: Value,
    pub report: Value,
    pub capture: PathBuf,
}

impl<'a> Rig<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("gputrace-selftest-").tempdir();
        let scratch = scratch.context("cannot make a temporary folder. Set TMPDIR to a writable one")?;
        if let Some(user) = Invoker::from_sudo() {
            unix::fs::chown(&scratch, Some(user.uid), Some(user.gid)).context("cannot hand over a temporary folder")?;
        }
        if let Some(keep) = &options.keep {
            let made = fs::create_dir_all(keep).and_then(|()| tempfile::tempfile_in(keep));
            made.with_context(|| format!("cannot write in {}. Give --keep another folder", keep.display()))?;
        }
        let mut rig = Self {
            options,
            machine: Value::Null,
            toolkit: Toolkit::default(),
            can_trace: false,
            gputrace: env::current_exe().context("cannot find gputrace's own file. Is /proc mounted?")?,
            scratch,
            subject: "",
            deadline: Instant::now(),
            captures: Cell::new(0),
            peak_bytes: Cell::new(None),
        };
        rig.begin("machine");
        Ok(rig)
    }

    /// Starts the clock of a subject.
    pub fn begin(&mut self, subject: &'static str) {
        let timeout = self.options.timeout.min(Duration::from_secs(u32::MAX.into()));
        (self.subject, self.deadline) = (subject, Instant::now() + timeout);
        self.captures.set(0);
    }

    /// The highest peak of device memory in any trace so far.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.peak_bytes.get()
    }

    /// Returns the command of a workload that is part of this binary.
    pub fn own(&self, name: &str) -> Program {
        Program::new(&self.gputrace).args([WORKLOAD_COMMAND, name])
    }

    /// Puts an embedded source where a workload can read it.
    pub fn place(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.scratch.path().join(name);
        if !path.exists() {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            if let Some(user) = Invoker::from_sudo() {
                unix::fs::lchown(&path, Some(user.uid), Some(user.gid))?;
            }
        }
        Ok(path)
    }

    /// Starts a program untraced. Under `sudo` it runs as the invoking user, as it would under `run`.
    pub fn start(&self, program: &Program) -> Result<Job> {
        let words = match Invoker::from_sudo() {
            Some(_) => self.own(workload::AS_INVOKER).args(&program.words).words,
            None => program.words.clone(),
        };
        self.spawn("the workload", &Program { words, ..program.clone() })
    }

    /// Runs a workload untraced, and returns what it knows.
    pub fn alone(&self, program: &Program) -> Result<Value> {
        let mut job = self.start(program)?;
        job.next()?;
        let known = job.ask()?;
        job.finish().map(|()| known)
    }

    /// Starts a workload that depends on other people's software. If that fails with no tracer near it, the fault is not
    /// gputrace's, and nothing can be checked.
    pub fn warm_up(&self, program: &Program) -> Result<(Job, Value)> {
        let ready = self.start(program).and_then(|mut job| job.next().map(|said| (job, said)));
        ready.or_else(|error| match error.is::<Absent>() {
            true => Err(error),
            false => absent(format!("it does not work here even untraced: {error:#}")),
        })
    }

    pub fn try_tracing(&self) -> Result<()> {
        // With no NVML to load, a hang in it cannot pass for a failure to trace.
        self.spawn("doctor", &Program::new(&self.gputrace).args(["doctor", "--nvml-lib", "/dev/null"]))?.finish()
    }

    pub fn require_tracing(&self) -> Result<()> {
        if self.can_trace { Ok(()) } else { absent("tracing does not work here") }
    }

    /// Traces a workload from its first instruction to its end.
    pub fn run(&self, program: &Program, flags: &[impl AsRef<OsStr>]) -> Result<Trace> {
        let (tracer, capture) = self.tracer("run")?;
        let tracer = tracer.args(flags).args(["--"]).args(&program.words);
        let mut workload = self.spawn("gputrace run", &Program { words: tracer.words, ..program.clone() })?;
        workload.next()?;
        let known = workload.ask()?;
        Tracing { rig: self, workload, attached: None, capture }.see_out(known)
    }

    /// Attaches to a workload that is ready.
    pub fn attach(&self, workload: Job) -> Result<Tracing<'_>> {
        let (tracer, capture) = self.tracer("attach")?;
        let mut tracer = self.spawn("gputrace attach", &tracer.args(["--pid", &workload.pid().to_string()]))?;
        tracer.wait_until_it_says("gputrace: tracing")?;
        Ok(Tracing { rig: self, workload, attached: Some(tracer), capture })
    }

    /// Starts a workload, and attaches once it is ready.
    pub fn attach_to(&self, program: &Program) -> Result<Tracing<'_>> {
        self.require_tracing()?;
        let mut workload = self.start(program)?;
        workload.next()?;
        self.attach(workload)
    }

    /// Returns the report of `gputrace dump` on a workload.
    pub fn dump(&self, workload: &Job) -> Result<Value> {
        let dump =
            Program::new(&self.gputrace).args(["dump", "--format", "json", "--pid", &workload.pid().to_string()]);
        self.json_of("gputrace dump", &dump).or_else(|error| match format!("{error:#}") {
            text if text.contains("no permission") => absent(text),
            _ => Err(error),
        })
    }

    fn json_of(&self, name: &'static str, program: &Program) -> Result<Value> {
        let mut job = self.spawn(name, program)?;
        job.finish()?;
        serde_json::from_str(&job.stdout()).context("the report is not JSON")
    }

    /// Starts `report --fail-on-leak`.
    pub fn gate(&self, trace: &Trace, allowed_bytes: u64) -> Result<Job> {
        let report = Program::new(&self.gputrace).args(["report", "--fail-on-leak", &allowed_bytes.to_string()]);
        self.spawn("gputrace report", &report.args([&trace.capture]))
    }

    fn tracer(&self, command: &str) -> Result<(Program, PathBuf)> {
        self.require_tracing()?;
        let name = match self.captures.replace(self.captures.get() + 1) {
            0 => format!("selftest-{}.gtrace", self.subject),
            earlier => format!("selftest-{}-{}.gtrace", self.subject, earlier + 1),
        };
        let capture = path::absolute(self.options.keep.as_deref().unwrap_or(self.scratch.path()).join(name))?;
        // In the name of a capture, `%` begins a placeholder.
        let pattern = capture.as_os_str().as_bytes().split(|byte| *byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
        let tracer = Program::new(&self.gputrace)
            .args([command, "--force", "--sample-interval", "100ms", "--label", "selftest", "-o"])
            .args([OsStr::from_bytes(&pattern)])
            .args(self.options.nvml_library.iter().flat_map(|path| ["--nvml-lib".as_ref(), path.as_os_str()]));
        Ok((tracer, capture))
    }

    fn spawn(&self, name: &'static str, program: &Program) -> Result<Job> {
        let mut command = Command::new(&program.words[0]);
        command.args(&program.words[1..]).env("CUDA_MODULE_LOADING", "LAZY");
        for name in UNSET {
            command.env_remove(name);
        }
        command.envs(CACHES.map(|name| (name, self.scratch.path().join(name))));
        command.envs(program.environment.iter().copied());
        Job::start(name, command, self.deadline)
    }
}

impl Tracing<'_> {
    /// Waits until what has been saved so far is `wanted`, for at most `limit`. Returns that report, if there was one.
    pub fn wait_saved(&self, limit: Duration, wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        // Time is left for the checks, which then say what was missing.
        let until = Instant::now() + limit.min(self.rig.deadline.saturating_duration_since(Instant::now()) / 2);
        while Instant::now() < until {
            thread::sleep(REPORT_POLL);
            if let Some(report) = self.report().ok().filter(&wanted) {
                return Some(report);
            }
        }
        None
    }

    /// Traces the workload to its end, which must be a success.
    pub fn see_out(mut self, known: Value) -> Result<Trace> {
        self.workload.finish()?;
        self.attached.iter_mut().try_for_each(|tracer| tracer.finish())?;
        self.conclude(known)
    }

    /// Ends the trace before the workload, which must then still succeed.
    pub fn detach(mut self, known: Value) -> Result<Trace> {
        if let Some(tracer) = &mut self.attached {
            tracer.interrupt()?;
            tracer.finish()?;
        }
        self.workload.finish().context("after the detach")?;
        self.conclude(known)
    }

    fn conclude(self, known: Value) -> Result<Trace> {
        let (report, peak) = (self.report()?, &self.rig.peak_bytes);
        peak.set(peak.get().max(report["memory"]["device"]["peak_bytes"].as_u64()));
        Ok(Trace { known, report, capture: self.capture })
    }

    fn report(&self) -> Result<Value> {
        let report = Program::new(&self.rig.gputrace).args(["report", "--format", "json"]).args([&self.capture]);
        self.rig.json_of("gputrace report", &report)
    }
}
