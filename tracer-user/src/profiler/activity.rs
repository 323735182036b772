//! What a thread was seen to be doing, and the messages in which the profiler says so.

use std::sync::{Arc, OnceLock};

use gputrace_ebpf::{pace::Gap, unwind::End};

use crate::{
    collect::python::{Interpreter, Step, weave},
    symbols::{Frame, StackId},
    target::{Pid, ProcessId},
    topics::gaps::saved::Cause,
};

/// A stack whose native frames have no names yet.
#[derive(Default)]
pub struct RawStack {
    /// Innermost first.
    pub native: Vec<u64>,
    /// This is `None` if no native frame was read.
    pub end: Option<End>,
    /// The Python frames, grouped by the call of the evaluator that runs them, and the reason why they end.
    pub python: Option<(Vec<Vec<Arc<Frame>>>, End)>,
    pub interpreter: Option<Arc<Interpreter>>,
}

impl RawStack {
    /// Innermost first.
    pub fn python_frames(&self) -> impl Iterator<Item = &Frame> {
        self.python.iter().flat_map(|(groups, _)| groups).flatten().map(Arc::as_ref)
    }

    pub fn steps(&self) -> (Vec<Step<Frame>>, End) {
        let owned = |group: &Vec<Arc<Frame>>| group.iter().map(|frame| Frame::clone(frame)).collect();
        let python = self.python.as_ref().map(|(groups, end)| (groups.iter().map(owned).collect(), *end));
        let end = self.end.unwrap_or(End::Unreadable);
        (weave(self.interpreter.as_deref(), &self.native, end, python), end)
    }
}

/// One sample of a thread. While the thread goes on sleeping, later looks share it.
#[derive(Default)]
pub struct Activity {
    pub pid: Pid,
    pub parent: Option<Pid>,
    /// The process's row in the recording.
    pub row: Option<ProcessId>,
    /// The process whose files the native frames lie in.
    pub owner: ProcessId,
    /// The thread's id in the tracer's PID namespace.
    pub thread: u32,
    pub wait: Wait,
    /// A hash that is the same for the samples of one line of the program.
    pub line: u64,
    pub stack: RawStack,
    /// The id that the stack has been given.
    pub imported: OnceLock<Option<StackId>>,
}

/// Why a thread makes no CUDA call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    pub cause: Cause,
    /// It waits to be given something: on a queue, a condition or a socket, and not for a mutex or a disk.
    pub is_passive: bool,
    /// It is a passive wait of a library's own thread in a Python program, such as PyTorch's backward thread.
    pub is_pooled: bool,
    /// The futex that it sleeps on, or 0.
    pub futex: u64,
}

#[derive(Clone)]
pub struct Look {
    pub activity: Arc<Activity>,
    /// It is the activity's cause, unless a garbage collection is behind that.
    pub cause: Cause,
    /// The thread that had the GIL, if this one waited for it.
    pub holder: Option<Arc<Activity>>,
    pub at_ns: u64,
    /// The start of the time that this look stands for.
    pub from_ns: u64,
    /// No thread of the process was feeding the GPU.
    pub is_silent: bool,
    /// When the thread last returned from a CUDA call, if it feeds the GPU, or else 0.
    pub fed_ns: u64,
}

pub enum Message {
    /// A look that may help to explain a gap.
    Look(Look),
    /// A sample for `--profile`.
    Sample { process: ProcessId, look: Look, is_in_gap: bool },
    /// What the processor has counted in a thread since the last such message.
    Counted { process: ProcessId, thread: u32, instructions: u64, cycles: u64 },
    /// A gap that had not ended when the run did.
    OpenGap(Gap),
}
