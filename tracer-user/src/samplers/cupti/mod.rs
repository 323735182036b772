//! Receives, validates and decodes the CUPTI records that the helper of `run --gpu-timing` sends from each process.

mod ring;

use std::{collections::BTreeSet, io};

use self::ring::{Record, Ring, kind};
use super::socket::Socket;
use crate::{
    probes::api::Direction,
    target::{Pid, ProcessId},
};

/// The variable that tells the helper where to connect.
pub const SOCKET_VARIABLE: &str = "GPUTRACE_TIMING_SOCKET";
/// The variable that tells it which CUPTI to load.
pub const LIBRARY_VARIABLE: &str = "GPUTRACE_CUPTI_LIB";

/// The most helpers that are read at one time.
const MAX_HELPERS: usize = 1024;
/// The longest reason that a helper can give.
const MAX_REASON_BYTES: usize = 512;
const PIDS_NAMED: usize = 8;

#[derive(Debug)]
pub enum Timing<'a> {
    /// CUPTI is recording.
    Started,
    /// A kernel's mangled name, and the number that stands for it from now on.
    Name(u64, &'a [u8]),
    /// The thread was inside the call of this correlation id at that time. It comes before the call's work.
    Call {
        correlation: u32,
        thread: u32,
        at_ns: u64,
    },
    Work(Activity),
    Lost(u64),
    Note(String),
}

/// One activity record of CUPTI's. Its times are on the events' clock, and have not been validated.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub kind: ActivityKind,
    pub correlation: u32,
    pub device: u32,
    pub stream: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// This and `submitted_ns` are 0 if they are unknown.
    pub queued_ns: u64,
    pub submitted_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum ActivityKind {
    Kernel { name: u64, grid: [u32; 3], block: [u32; 3], dynamic_shared_bytes: u64 },
    Copy { direction: Direction, pageable: bool, bytes: u64 },
    Memset { bytes: u64 },
    Migration { direction: Direction, bytes: u64 },
    CpuFault,
    GpuFaults(u64),
}

pub struct Helpers {
    socket: Socket,
    helpers: Vec<Helper>,
    any_heard: bool,
    copy: Vec<u8>,
}

struct Helper {
    pid: Pid,
    process: ProcessId,
    ring: Ring,
    started: bool,
}

impl Helpers {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { socket: Socket::bind()?, helpers: Vec::new(), any_heard: false, copy: Vec::new() })
    }

    /// The value of [`SOCKET_VARIABLE`].
    pub fn address(&self) -> &str {
        &self.socket.name
    }

    /// Starts reading the helpers that have connected since the last call, and returns notes on those that were
    /// refused. `traced` gives the id of a traced process.
    pub fn accept(&mut self, traced: impl Fn(Pid) -> Option<ProcessId>) -> Vec<String> {
        let mut notes = Vec::new();
        for (pid, process, file) in self.socket.receive(traced) {
            self.any_heard = true;
            match Ring::open(file) {
                Ok(_) if self.helpers.len() == MAX_HELPERS => {
                    notes.push(format!("PID {pid} has no GPU timing: {MAX_HELPERS} processes have it already."));
                }
                Ok(ring) => self.helpers.push(Helper { pid, process, ring, started: false }),
                Err(error) => notes.push(format!("PID {pid} has no GPU timing: its buffer was refused, as {error}.")),
            }
        }
        notes
    }

    /// Passes on what has been sent since the last call. `last` says that there will be no further call.
    pub fn drain(&mut self, last: bool, mut sink: impl FnMut(ProcessId, Timing)) {
        self.helpers.retain_mut(|helper| {
            let process = helper.process;
            helper.drain(last, &mut self.copy, &mut |timing| sink(process, timing))
        });
    }

    /// Returns the note for the end of a run on the helpers that were never read, if one is needed.
    pub fn silence(&self) -> Option<String> {
        let untraced: Vec<_> = self.socket.waiting().collect::<BTreeSet<_>>().iter().map(Pid::to_string).collect();
        if let Some(named) = untraced.chunks(PIDS_NAMED).next() {
            let more = if untraced.len() > PIDS_NAMED { " and more" } else { "" };
            return Some(format!(
                "PID {}{more} has no GPU timing: it was not traced, or made no traced call.",
                named.join(", ")
            ));
        }
        let text = "There is no GPU timing: no process was heard from. The driver loads the helper in cuInit. A process \
                    cannot reach gputrace if it has lost its environment, or has a network namespace of its own.";
        (!self.any_heard).then(|| text.into())
    }
}

impl Helper {
    /// Passes on the helper's new records. Returns whether more can come.
    fn drain(&mut self, last: bool, copy: &mut Vec<u8>, sink: &mut impl FnMut(Timing)) -> bool {
        let pid = self.pid;
        // The flag is read before the records, so that all that was written before the flush is read.
        let (flushed, mut failed) = (self.ring.is_flushed(), false);
        let over = last || flushed || is_gone(pid);
        let drained = self.ring.drain(copy, |record, text| {
            let reason = || String::from_utf8_lossy(&text[..text.len().min(MAX_REASON_BYTES)]);
            self.started |= record.kind == kind::STARTED;
            failed |= record.kind == kind::FAILED;
            sink(match record.kind {
                kind::STARTED => Timing::Started,
                kind::FAILED => Timing::Note(format!("PID {pid} has no GPU timing: {}.", reason())),
                kind::NO_UNIFIED => Timing::Note(format!(
                    "Unified-memory faults and migrations of PID {pid} are unknown: {}.",
                    reason()
                )),
                kind::NAME => Timing::Name(record.value, text),
                kind::CALL => {
                    Timing::Call { correlation: record.correlation, thread: record.thread, at_ns: record.start }
                }
                _ => Timing::Work(activity(record)),
            });
        });
        if let lost @ 1.. = self.ring.take_lost() {
            sink(Timing::Lost(lost));
        }
        match &drained {
            Err(error) => {
                sink(Timing::Note(format!("GPU timing of PID {pid} ends early: its buffer is damaged: {error}.")))
            }
            Ok(()) if !over || flushed || failed => {}
            Ok(()) if self.started => sink(Timing::Note(format!(
                "The last GPU work of PID {pid} may be missing: tracing ended first, or the process did without its \
                 exit handlers."
            ))),
            Ok(()) => sink(Timing::Note(format!("PID {pid} has no GPU timing: the helper did not finish starting."))),
        }
        drained.is_ok() && !over && !failed
    }
}

fn is_gone(pid: Pid) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.0 as i32);
    pid.is_none_or(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

fn activity(record: &Record) -> Activity {
    let direction = match record.direction {
        1 => Direction::HtoD,
        2 => Direction::DtoH,
        3 => Direction::DtoD,
        4 => Direction::HtoH,
        5 => Direction::PtoP,
        _ => Direction::Unknown,
    };
    let Record { value, grid, block, .. } = *record;
    Activity {
        kind: match record.kind {
            kind::KERNEL => {
                ActivityKind::Kernel { name: value, grid, block, dynamic_shared_bytes: record.dynamic_shared }
            }
            kind::COPY => ActivityKind::Copy { direction, pageable: record.pageable != 0, bytes: value },
            kind::MEMSET => ActivityKind::Memset { bytes: value },
            kind::MIGRATION => ActivityKind::Migration { direction, bytes: value },
            kind::CPU_FAULT => ActivityKind::CpuFault,
            _ => ActivityKind::GpuFaults(value),
        },
        correlation: record.correlation,
        device: record.device,
        stream: record.stream,
        start_ns: record.start,
        end_ns: record.end,
        queued_ns: record.queued,
        submitted_ns: record.submitted,
    }
}
