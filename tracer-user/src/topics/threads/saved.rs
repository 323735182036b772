//! What a dump keeps of a process's threads.

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        edit::{optional_moment, thread},
        saved,
    },
    symbols::StackId,
};

/// A value without threads withdraws the process's part of an earlier dump.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Threads {
    /// How long they were watched.
    pub watched_ns: u64,
    pub was_paused: bool,
    /// While they were watched, a child started or ended, or one that has no threads here was working.
    pub children_changed: bool,
    /// How many ranks the process's job has, if its launcher says.
    pub world_size: Option<u32>,
    pub threads: Vec<Thread>,
    /// Sentences on what is missing or uncertain.
    #[serde(default)]
    pub notes: Vec<String>,
    /// When the watch began, if it was during a trace.
    #[serde(default)]
    pub at_ns: Option<u64>,
    /// The trace has seen work since, so the job was not stuck.
    #[serde(default)]
    pub has_resumed: bool,
}
saved! {
    Threads { watched_ns, was_paused, children_changed, world_size, threads, notes, at_ns as optional_moment, has_resumed }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: u32,
    pub name: String,
    pub state: String,
    /// The system call that it sleeps in.
    pub system_call: Option<String>,
    /// `None` if the thread has never run Python, or the interpreter has no GIL.
    pub holds_gil: Option<bool>,
    /// Its Python frames, if it has any, were the same at every look.
    pub kept_its_frames: bool,
    /// How often it woke and went to sleep again while it was watched.
    pub wakeups: u64,
    /// Its time on a CPU while it was watched.
    pub cpu_ns: u64,
    pub stack: StackId,
    /// The callers of the traced call that it was in throughout. That call's return probe hides them from `stack`.
    #[serde(default)]
    pub callers: Option<StackId>,
}
saved! {
    Thread { id as thread, name, state, system_call, holds_gil, kept_its_frames, wakeups, cpu_ns, stack, callers }
}

/// Threads that have more than this part of a core are still working.
pub const WORKING_SHARE: u64 = 10;

impl Threads {
    pub fn is_working(&self) -> bool {
        let cpu_ns = self.threads.iter().map(|thread| thread.cpu_ns).fold(0, u64::saturating_add);
        self.children_changed || cpu_ns > self.watched_ns / WORKING_SHARE
    }
}

impl Thread {
    pub fn has_moved(&self) -> bool {
        !self.kept_its_frames || self.wakeups > 0
    }
}
