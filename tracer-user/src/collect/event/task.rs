//! The events of one thread that are not calls: its regions, its waits, and the call that it is still in.

use super::ThreadId;
use crate::{probes::api::Row, symbols::StackId, target::ProcessId};

#[derive(Clone, Copy, Debug)]
pub struct TaskEvent<'a> {
    pub process: ProcessId,
    pub thread: ThreadId,
    pub what: RegionEvent<'a>,
}

/// What tells one open region of a thread from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    Push {
        domain: u64,
    },
    Start {
        id: u64,
    },
    /// A `--region` function with this many others around it.
    Function {
        depth: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum RegionEvent<'a> {
    /// The thread is seen for the first time, and has this name.
    Named(&'a str),
    Began {
        at_ns: u64,
        by: Opener,
        name: &'a str,
    },
    Ended {
        at_ns: u64,
        by: Opener,
    },
    Marked {
        at_ns: u64,
        name: &'a str,
    },
    /// The function at this depth made a tail call to code whose return has no probe.
    Leapt {
        at_ns: u64,
        depth: u32,
    },
    /// The functions from this depth on have ended unseen.
    Gone {
        depth: u32,
    },
    TooDeep,
    Waited {
        row: &'static Row,
        total_ns: u64,
        asleep_ns: u64,
        preempted_ns: u64,
    },
}

/// An outermost call that has not returned.
#[derive(Clone, Debug)]
pub struct Flight {
    pub thread: ThreadId,
    /// The thread's id in gputrace's PID namespace, which is the one that a dump has.
    pub visible_id: u32,
    pub row: &'static Row,
    /// When it was entered. For a call from before the attach, this is when the probes went live.
    pub start_ns: u64,
    pub seen_ns: u64,
    /// The thread's name, if the call is from before the attach.
    pub before_attach: Option<String>,
    pub running: Option<bool>,
    pub stack: Option<StackId>,
}
