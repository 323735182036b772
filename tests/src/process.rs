//! Drives a running workload through its protocol: `ready`, a line in, `done`, end of input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use crate::guest::scaled;

/// Long enough to import PyTorch from a cold disk.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// A gated workload. Dropping it kills the process.
#[derive(Debug)]
pub struct Workload {
    child: Child,
    incoming: Receiver<String>,
    lines: Vec<String>,
    timeout: Duration,
}

impl Workload {
    /// Starts `command` with `WORKLOAD_GATED=1` and waits for its `ready`. Its standard error is left as it is.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let mut child = command.env("WORKLOAD_GATED", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let stdout = child.stdout.take().context("the workload has no standard output")?;
        let (sender, incoming) = mpsc::channel();
        thread::spawn(move || BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));
        let mut workload = Self { child, incoming, lines: Vec::new(), timeout: scaled(DEFAULT_TIMEOUT) };
        workload.wait_for("ready")?;
        Ok(workload)
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sets the limit of each later wait.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Lets the work begin.
    pub fn go(&mut self) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("the workload has already finished")?;
        stdin.write_all(b"go\n").context("the workload ended before it was told to go")
    }

    /// Waits until the work is done. The process stays alive until [`Self::finish`].
    pub fn wait_done(&mut self) -> Result<()> {
        self.wait_for("done")
    }

    /// The totals that the workload printed before `done`.
    pub fn totals<T: DeserializeOwned>(&self) -> Result<T> {
        parse_totals(self.lines.iter().map(String::as_str))
    }

    /// Closes the workload's input and waits for it to exit.
    pub fn finish(&mut self) -> Result<ExitStatus> {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + self.timeout;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, "the workload did not exit within {:?}", self.timeout);
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn wait_for(&mut self, word: &str) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        loop {
            match self.incoming.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if line == word => return Ok(()),
                Ok(line) => self.lines.push(line),
                Err(RecvTimeoutError::Timeout) => {
                    bail!("the workload did not print `{word}` within {:?}; it printed {:?}", self.timeout, self.lines)
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.finish()?;
                    bail!("the workload ended ({status}) before `{word}`; it printed {:?}", self.lines)
                }
            }
        }
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        // Both are harmless when the process has already been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Parses the last line that holds a JSON object.
pub(crate) fn parse_totals<'a, T: DeserializeOwned>(mut lines: impl DoubleEndedIterator<Item = &'a str>) -> Result<T> {
    let line = lines.rfind(|line| line.starts_with('{')).context("the workload printed no totals")?;
    serde_json::from_str(line).with_context(|| format!("cannot parse the totals {line}"))
}
