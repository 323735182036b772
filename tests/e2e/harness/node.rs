//! `gputrace attach --all`, in a PID namespace of its own.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use gputrace_testkit::namespace::{Namespace, child_of};
use gputrace_testkit::{Program, Workload};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Output, Report, Running, binary, curl, has_multi_links, metrics_url, scratch, send, wait_for, wait_until};

pub struct Node {
    pub url: String,
    pub dir: TempDir,
    tracer: Running,
}

impl Node {
    pub fn start(namespace: &Namespace, flags: &[&str]) -> Result<Self> {
        let (dir, all) = (scratch()?, Program::new(binary()).args(["attach", "--all", "--listen=0", "-o"]));
        let exact = (!flags.contains(&"--exact") && !has_multi_links()?).then_some("--exact");
        let mut command = namespace.enter(&all.arg(dir.path()).args(flags).args(exact))?.command();
        let mut tracer = Running::spawn(command.env_remove("SUDO_UID"))?;
        tracer.wait_stderr("gputrace: tracing")?;
        Ok(Self { url: metrics_url(&mut tracer)?, dir, tracer })
    }

    /// Starts a gated program as a rank of a Slurm job, and waits until it is traced.
    pub fn admit(&self, namespace: &Namespace, program: Program, job: u32, rank: u32) -> Result<Workload> {
        let program = program.env("SLURM_JOB_ID", job.to_string()).env("SLURM_PROCID", rank.to_string());
        let workload = namespace.enter(&program)?.spawn()?;
        self.wait_metric(&format!("job_processes{{slurm_job=\"{job}\",rank=\"{rank}\"}}"), 1)?;
        Ok(workload)
    }

    pub fn page(&self) -> Result<String> {
        curl(&[&self.url])
    }

    /// Waits until a series, named without its prefix, has a value.
    pub fn wait_metric(&self, series: &str, value: u64) -> Result<()> {
        let line = format!("\ngputrace_{series} {value}\n");
        wait_until(&line, || Ok(self.page()?.contains(&line))).inspect_err(|_| println!("{:?}", self.page()))
    }

    /// The values of a metric's series, in rising order.
    pub fn values(&self, name: &str) -> Result<Vec<u64>> {
        let (page, start) = (self.page()?, format!("gputrace_{name}{{"));
        let values = page.lines().filter(|line| line.starts_with(&start)).filter_map(|line| line.rsplit(' ').next());
        let mut values = values.map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        values.sort_unstable();
        Ok(values)
    }

    pub fn pid(&self) -> Result<u32> {
        child_of(self.tracer.pid())
    }

    /// The captures, oldest first.
    pub fn captures(&self) -> Result<Vec<PathBuf>> {
        let mut captures: Vec<_> = fs::read_dir(&self.dir)?.flatten().map(|entry| entry.path()).collect();
        captures.retain(|path| path.to_string_lossy().contains("/incident-"));
        captures.sort();
        Ok(captures)
    }

    /// Waits for the first incident of a cause, and returns its report.
    pub fn incident(&self, cause: &str) -> Result<Report> {
        self.wait_metric(&format!("incidents_total{{cause=\"{cause}\"}}"), 1)?;
        let is_it = |path: &PathBuf| path.to_string_lossy().ends_with(&format!("-{cause}.gtrace"));
        Report::of(&wait_for("the capture", || Ok(self.captures()?.into_iter().find(is_it)))?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        send(self.pid()?, signal)
    }

    pub fn stop(self) -> Result<Output> {
        self.signal(Signal::TERM)?;
        self.tracer.wait()?.success()
    }
}
