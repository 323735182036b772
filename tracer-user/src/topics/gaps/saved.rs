//! What a capture keeps of gaps. A gap that has several causes, or is at several lines, counts once for each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Merge, SlowCall,
        edit::optional_thread,
        merge::{highest, latest},
        plain, saved,
    },
    symbols::StackId,
    target::{Pid, ProcessId},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Lock,
    Gil,
    Gc,
    Io,
    Sleep,
    Cpu,
    Preempted,
    #[default]
    Unknown,
}
plain!(Cause);

impl Cause {
    pub fn name(self) -> &'static str {
        ["lock", "GIL", "garbage collection", "I/O", "sleep", "computing", "preempted", "unknown"][self as usize]
    }

    /// Names it as the innermost frame of a flame graph.
    pub fn frame_name(self) -> &'static str {
        ["[lock]", "[GIL]", "[garbage collection]", "[I/O]", "[sleep]", "[on CPU]", "[preempted]", "[unknown]"]
            [self as usize]
    }
}

/// What a thread does instead of calling CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Doing {
    pub cause: Cause,
    /// It waits to be given something: on a queue, a condition or a socket, and not for a mutex or a disk.
    pub is_passive: bool,
    pub stack: Option<StackId>,
}
saved! { Doing { cause, is_passive, stack } }

/// The thread that another has waited for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub pid: Pid,
    pub thread: u32,
    pub doing: Doing,
}
saved! { Blocker { pid, thread, doing } }

/// The time that went to threads which did the same. The ids are those of the latest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub pid: Pid,
    pub thread: u32,
    pub total_ns: u64,
}
saved! { Blocked: Merge { pid merged_by latest, thread merged_by latest, total_ns } weight = 6; }

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GapKey {
    pub process: ProcessId,
    pub thread: Option<u32>,
    pub doing: Doing,
}
saved! { GapKey { process, thread as optional_thread, doing } }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GapTotals {
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    /// The part of `total_ns` in which no thread fed the GPU, less the gaps that the GPU is known to have worked through.
    pub silent_ns: u64,
    /// The part of `silent_ns` that followed a wait for the GPU, which then had nothing to do.
    pub drained_ns: u64,
    pub blockers: BTreeMap<Doing, Blocked>,
}
saved! {
    GapTotals: Merge { count, total_ns, max_ns merged_by highest, silent_ns, drained_ns, blockers } weight += |_| 10;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongGap {
    /// Its thread, time and stack, and the state of the GPUs then.
    pub span: SlowCall,
    pub blocker: Option<Blocker>,
}
saved! { LongGap { span, blocker } }

impl Merge for LongGap {
    fn absorb(&mut self, later: &Self) {
        if later.span.duration_ns > self.span.duration_ns {
            self.clone_from(later);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    pub totals: BTreeMap<GapKey, GapTotals>,
    /// The longest of each process and cause, and of its passive waits apart.
    pub longest: BTreeMap<(ProcessId, Cause, bool), LongGap>,
}
saved! { Gaps: Merge { totals, longest } }
