//! What happened to a thread's regions and waits.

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
    /// With this many other `--region` functions around it.
    Function {
        depth: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum RegionEvent<'a> {
    /// The thread is new.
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
    /// The function at this depth jumped to code whose return has no probe.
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
    pub row: &'static Row,
    /// Of one from before the attach, when the probes went live.
    pub start_ns: u64,
    pub seen_ns: u64,
    /// The thread's name, if the call is from before the attach.
    pub before_attach: Option<String>,
    pub running: Option<bool>,
    pub stack: Option<StackId>,
}
