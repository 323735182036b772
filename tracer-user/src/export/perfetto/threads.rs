//! The tracks of processes and threads, each made when it is first needed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    schema::{ProcessDescriptor, ThreadDescriptor, TrackDescriptor},
    trace::{Trace, Track},
};
use crate::{model::Recording, target::ProcessId, text};

/// Linux gives out no id this high. See `PID_MAX_LIMIT` in
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/threads.h>.
const PID_LIMIT: u32 = 1 << 22;

pub struct Threads<'a> {
    recording: &'a Recording,
    /// Each process's track, and the PID that the trace gives it.
    processes: FxHashMap<ProcessId, (Track, u32)>,
    pids: FxHashSet<u32>,
    threads: FxHashMap<(ProcessId, u32), Track>,
}

impl<'a> Threads<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { recording, processes: FxHashMap::default(), pids: FxHashSet::default(), threads: FxHashMap::default() }
    }

    pub fn process(&mut self, trace: &mut Trace<'_>, id: ProcessId) -> Track {
        self.numbered(trace, id).0
    }

    fn numbered(&mut self, trace: &mut Trace<'_>, id: ProcessId) -> (Track, u32) {
        *self.processes.entry(id).or_insert_with(|| {
            let process = self.recording.meta.processes.get(&id);
            let command = process.map_or("(unknown process)".into(), |process| text::printable(&process.command));
            // Perfetto would take two processes with one PID, as on two machines, for one.
            let (pid, process_name) = match process.map(|process| process.pid.0) {
                Some(pid @ 1..PID_LIMIT) if self.pids.insert(pid) => (pid, command.into_owned()),
                Some(pid) => (PID_LIMIT + u32::from(id.0), format!("{command} (really pid {pid})")),
                None => (PID_LIMIT + u32::from(id.0), command.into_owned()),
            };
            let process = Some(ProcessDescriptor { pid, process_name });
            (trace.track(TrackDescriptor { process, ..TrackDescriptor::default() }), pid)
        })
    }

    pub fn thread(&mut self, trace: &mut Trace<'_>, process: ProcessId, tid: u32) -> Track {
        if let Some(known) = self.threads.get(&(process, tid)) {
            return *known;
        }
        let (_, pid) = self.numbered(trace, process);
        let thread = Some(ThreadDescriptor { pid, tid });
        let track = trace.track(TrackDescriptor { thread, ..TrackDescriptor::default() });
        self.threads.insert((process, tid), track);
        track
    }
}
