//! The two ids of a process: the kernel's PID, and gputrace's own number for it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process id in gputrace's own PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A traced process's number within one run. Unlike a PID, it is reused only after a child that made no traced call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u16);
