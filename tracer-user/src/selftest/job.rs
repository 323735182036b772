//! A child process that is never waited for past a deadline.

use std::{
    fs::File,
    io::Write,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use super::{absent, query::shown, workload::PREFIX};
use crate::sys::fork::kill_with_parent;

const POLL: Duration = Duration::from_millis(5);
/// How long a killed child is waited for. One that is stuck in the driver may never end.
const GRACE: Duration = Duration::from_secs(2);
/// How many of the last lines of standard error explain a failure.
const LAST_LINES: usize = 3;

/// A running child. Its output goes to files, so that it never blocks on a pipe. Dropping it kills its process group.
pub struct Job {
    name: &'static str,
    child: Child,
    stdout: File,
    stderr: File,
    deadline: Instant,
    messages_read: usize,
}

impl Job {
    /// Starts a command. `name` is what errors call it.
    pub fn start(name: &'static str, mut command: Command, deadline: Instant) -> Result<Self> {
        let output = || tempfile::tempfile().context("cannot make a temporary file. Set TMPDIR to a writable folder");
        let (stdout, stderr) = (output()?, output()?);
        command.stdin(Stdio::piped()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
        // In a group of its own, the child misses the Ctrl-C that ends the selftest.
        kill_with_parent(&mut command);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { name, child, stdout, stderr, deadline, messages_read: 0 })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Waits for the workload's next message.
    pub fn next(&mut self) -> Result<Value> {
        let message: Value = serde_json::from_str(&self.wait_for(|job| {
            let printed = job.stdout();
            let lines = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.filter_map(|line| Some(line.split_once(PREFIX)?.1.to_owned())).nth(job.messages_read)
        })?)?;
        self.messages_read += 1;
        match (message.get("absent"), message.get("error")) {
            (Some(reason), _) => absent(shown(reason)),
            (_, Some(error)) => bail!("{}", shown(error)),
            _ => Ok(message),
        }
    }

    /// Tells a workload that is ready to do its work, and returns its account of that work.
    pub fn ask(&mut self) -> Result<Value> {
        // If it has ended, waiting for its answer says how.
        let _ = self.child.stdin.as_mut().map(|input| input.write_all(b"\n"));
        self.next()
    }

    pub fn wait_until_it_says(&mut self, words: &str) -> Result<()> {
        self.wait_for(|job| job.has_said(words).then_some(()))
    }

    pub fn interrupt(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::INT)?;
        }
        Ok(())
    }

    /// Closes its input, and waits for its end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        drop(self.child.stdin.take());
        self.wait_for(|job| job.child.try_wait().ok().flatten())
    }

    /// Waits as [`Self::wait`] does, and fails unless the status is 0.
    pub fn finish(&mut self) -> Result<()> {
        let status = self.wait()?;
        if status.success() { Ok(()) } else { Err(self.ended(status)) }
    }

    pub fn has_said(&self, words: &str) -> bool {
        contents(&self.stderr).contains(words)
    }

    fn wait_for<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            // The status is taken first, so that what it printed just before its end is still seen.
            let status = self.child.try_wait()?;
            match (look(self), status) {
                (Some(found), _) => return Ok(found),
                (None, Some(status)) => return Err(self.ended(status)),
                _ if Instant::now() >= self.deadline => {
                    bail!("{} was still running at --timeout{}", self.name, self.last_words())
                }
                _ => thread::sleep(POLL),
            }
        }
    }

    fn ended(&self, status: ExitStatus) -> anyhow::Error {
        anyhow!("{} ended with {status}{}", self.name, self.last_words())
    }

    fn last_words(&self) -> String {
        let said = contents(&self.stderr);
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES)..].join(" ");
        if last.is_empty() { last } else { format!(": {last}") }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Until the child has been waited for, the group's id cannot be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            self.deadline = Instant::now() + GRACE;
            let _ = self.wait();
        }
    }
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |meta| meta.len() as usize)];
    let read = file.read_at(&mut bytes, 0).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).into_owned()
}
