//! Looks at the traced threads from outside, on a thread of its own: during their gaps, and with `--profile` always.
//!
//! Nothing stops the target. A sleeping thread is read from `/proc` and from its memory, and a running one is also
//! interrupted once by a perf event. The [`Explainer`] joins these looks with the gaps that the BPF programs report.

mod activity;
mod allowance;
mod causes;
mod counters;
mod explain;
mod inspector;
mod schedule;

use std::{io, sync::mpsc, thread, time::Duration};

use self::schedule::{Command, Schedule};
pub use self::{
    activity::{Activity, Message},
    explain::{Explainer, Part},
    schedule::Options,
};
use crate::{collect::Subject, probes::Pace, target::ProcessId};

/// How long the end of a run waits for the last look, which a process that is stuck in the kernel can hold up.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub struct Profiler {
    commands: mpsc::Sender<Command>,
    messages: mpsc::Receiver<Message>,
}

impl Profiler {
    pub fn start(pace: Pace, options: Options) -> io::Result<Self> {
        let ((commands, commanded), (send, messages)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("profiler".into())
            .spawn(move || Schedule::new(pace, options, send).run(&commanded))?;
        Ok(Self { commands, messages })
    }

    /// Replaces the processes that it may look at.
    pub fn follow(&self, subjects: Vec<Subject>) {
        let _ = self.commands.send(Command::Subjects(subjects));
    }

    /// Has it watch a thread for gaps. The id is that of the initial PID namespace.
    pub fn add_feeder(&self, process: ProcessId, thread: u32) {
        let _ = self.commands.send(Command::Feeder(process, thread));
    }

    /// Has it stop watching for gaps, or go on.
    pub fn pause_gaps(&self, is_paused: bool) {
        let _ = self.commands.send(Command::PauseGaps(is_paused));
    }

    /// Takes the messages that have come, without waiting for more.
    pub fn drain(&self) -> Vec<Message> {
        self.messages.try_iter().collect()
    }

    /// Stops it, and takes its last messages. Those include the gaps that are still open.
    pub fn finish(self) -> Vec<Message> {
        drop(self.commands);
        std::iter::from_fn(|| self.messages.recv_timeout(LAST_WAIT).ok()).collect()
    }
}
