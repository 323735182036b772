//! Looks at a process's threads again and again, to tell those that stand still from those that are only slow.

use std::collections::BTreeMap;

use super::{running, target::Target};
use crate::{
    collect::python::Interpreter,
    symbols::python::threads::{PythonThread, Runtime, state_of},
    target::ThreadStatus,
};

/// The most threads of one process that are dumped.
pub const MAX_THREADS: usize = 4096;
/// The most readings that one process's running threads get together, to restore their outer frames.
const MAX_MENDING_READINGS: usize = 4096;

/// One look at a thread.
#[derive(Clone)]
pub struct Look {
    pub status: ThreadStatus,
    pub python: Option<PythonThread>,
}

impl Target {
    pub fn runtime(&self) -> Option<Runtime> {
        self.python.as_ref().map(Interpreter::runtime)
    }

    /// Takes one look at each of `threads` that has not ended.
    pub fn look(&mut self, threads: impl IntoIterator<Item = u32>) -> BTreeMap<u32, Look> {
        let statuses = threads.into_iter().filter_map(|id| Some((id, self.process.thread_status(id)?)));
        let mut looks: BTreeMap<_, _> = statuses.map(|(id, status)| (id, Look { status, python: None })).collect();
        self.add_python(&mut looks);
        looks
    }

    /// Reads the Python frames of the threads afresh.
    pub fn add_python(&mut self, looks: &mut BTreeMap<u32, Look>) {
        self.memory.refresh();
        let states = self.runtime().map(|runtime| runtime.threads(&mut self.memory)).unwrap_or_default();
        looks.values_mut().for_each(|look| look.python = state_of(&states, look.status.own_id).cloned());
    }

    /// Restores the outer Python frames of the threads that may have called or returned while they were read.
    pub fn mend_python(&mut self, looks: &mut BTreeMap<u32, Look>) {
        let (Some(runtime), mut budget) = (self.runtime(), MAX_MENDING_READINGS) else { return };
        for Look { status, python } in looks.values_mut() {
            // Only the GIL's holder runs Python. Without a GIL, any thread that is on a processor may.
            if let Some(thread) = python.as_mut().filter(|it| it.holds_gil.unwrap_or(status.state == "running")) {
                running::mend(runtime, &mut self.memory, thread, &mut budget);
            }
        }
    }
}

/// The first look at each thread of a process, and those whose Python frames have not changed since.
pub struct Watch {
    pub first: BTreeMap<u32, Look>,
    pub still: Vec<u32>,
}

impl Watch {
    pub fn start(target: &mut Target) -> Self {
        let first = target.look(target.process.thread_ids().into_iter().take(MAX_THREADS));
        Self { still: first.keys().copied().collect(), first }
    }

    /// Looks at the Python frames alone, which is quick. A loop can come back to one line, but is rarely seen there
    /// every time.
    pub fn glance(&mut self, target: &mut Target) {
        let has_python = |look: &Look| look.python.as_ref().is_some_and(|it| !it.frames.is_empty());
        let still = self.still.iter().map(|id| (*id, &self.first[id])).filter(|(_, look)| has_python(look));
        let mut looks: BTreeMap<_, _> = still.map(|(id, look)| (id, look.clone())).collect();
        if !looks.is_empty() {
            target.add_python(&mut looks);
        }
        self.still.retain(|id| looks.get(id).is_none_or(|now| has_same_frames(&self.first[id], now)));
    }

    pub fn finish(&mut self, last: &BTreeMap<u32, Look>) {
        self.still.retain(|id| last.get(id).is_some_and(|last| has_same_frames(&self.first[id], last)));
    }
}

fn has_same_frames(one: &Look, other: &Look) -> bool {
    one.python.as_ref().map(|it| &it.frames) == other.python.as_ref().map(|it| &it.frames)
}
