//! What a dump keeps of a process's threads.

use serde::{Deserialize, Serialize};

use crate::{
    model::{edit::thread, saved},
    symbols::StackId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threads {
    /// How long they were watched.
    pub watched_ns: u64,
    pub was_paused: bool,
    /// A child started or ended while they were watched.
    pub children_changed: bool,
    /// How many ranks the process's job has, if its launcher says.
    pub world_size: Option<u32>,
    pub threads: Vec<Thread>,
}
saved! { Threads { watched_ns, was_paused, children_changed, world_size, threads } }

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
}
saved! { Thread { id as thread, name, state, system_call, holds_gil, kept_its_frames, wakeups, cpu_ns, stack } }

impl Thread {
    pub fn has_moved(&self) -> bool {
        !self.kept_its_frames || self.wakeups > 0
    }
}
