//! The reasons why a scan can fail, and the deadline of its pause.

use std::{
    io,
    time::{Duration, Instant},
};

use crate::text;

/// Each message completes "it could not be scanned: ...".
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(
        "it exited first. Stop gputrace before the target ends, or put `gputrace run` directly before that program"
    )]
    Exited,
    #[error("the pause reached --scan-timeout ({}), so it was resumed. Give a longer one", limit(.0))]
    TimedOut(Duration),
    #[error("thread {thread} had not stopped by --scan-timeout ({}), so the others were resumed", limit(.timeout))]
    WouldNotStop { thread: i32, timeout: Duration },
    #[error("PID {0} is already tracing it with ptrace. Detach that debugger first")]
    Debugged(i32),
    #[error("ptrace was refused ({0}). It needs CAP_SYS_PTRACE, and kernel.yama.ptrace_scope below 3")]
    Refused(io::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
}

fn limit(timeout: &Duration) -> String {
    text::duration(timeout.as_nanos() as u64)
}

impl From<procfs::ProcError> for Failure {
    fn from(error: procfs::ProcError) -> Self {
        match error {
            procfs::ProcError::NotFound(_) => Self::Exited,
            error => Self::Io(io::Error::other(error)),
        }
    }
}

/// When a pause must end.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    began: Instant,
    pub timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.elapsed())
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.left().is_zero() { Err(Failure::TimedOut(self.timeout)) } else { Ok(()) }
    }
}
