//! Keeps probes in place for as long as a debugger may have copied their breakpoints.
//!
//! A debugger saves the byte under each of its own breakpoints, and puts it back later. Where a probe was there first,
//! that byte is the probe's `int3`. The kernel handles it while the probe exists, and once the probe is gone it ends
//! the process with SIGTRAP. gdb has such a breakpoint in the dynamic loader from the moment that it attaches, so there
//! is no time to remove the probes first. Instead, no probe is removed from a process while another traces it.
//!
//! That must outlast gputrace, even after `kill -9`. So a second process, the holder, shares gputrace's table of file
//! descriptors. When gputrace is gone it closes all but the probes, and closes those once no debugger is left.
//!
//! It also closes the perf links that gputrace has not waited for.

use std::{
    fs, io,
    os::fd::RawFd,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{
    turns::{self, Work},
    urgency::{self, Urgency},
};
use crate::{
    mutex::lock,
    sys::{
        fork::{OneThread, start_survivor},
        limits, memory,
    },
    target::{Pid, Ptracer, find, proc_file},
};

/// The size of each list. It allows several entries for each process that a run can trace.
const MAX_ENTRIES: usize = 1 << 15;
/// How often the holder looks whether the debuggers have left.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The carriers, which are the processes that have our breakpoints in their memory, whether set there or inherited.
static CARRIERS: SharedList = SharedList(OnceLock::new());
/// The carriers' debuggers, which are listed once gputrace no longer follows forks. A debugger that follows a fork
/// takes the bytes that it has saved along to the child.
static DEBUGGERS: SharedList = SharedList(OnceLock::new());

/// A list of processes, in memory that gputrace shares with the holder. The high half of an entry is its owner, which
/// is the PID that the probes were attached for. The list ends at the first 0.
struct SharedList(OnceLock<&'static [AtomicU64]>);

impl SharedList {
    fn map(&self) -> io::Result<()> {
        let table = memory::share_with_children(MAX_ENTRIES)?;
        self.0.get_or_init(|| table);
        Ok(())
    }

    /// The entries, each with its owner and its process.
    fn entries(&self) -> impl Iterator<Item = (&'static AtomicU64, Pid, Pid)> {
        let entries = self.0.get().copied().unwrap_or_default().iter().map(|slot| (slot, slot.load(Relaxed)));
        entries
            .take_while(|(_, entry)| *entry != 0)
            .map(|(slot, entry)| (slot, Pid((entry >> 32) as u32), Pid(entry as u32)))
    }

    /// The processes of one owner, or of all.
    fn of(&self, owner: Option<Pid>) -> impl Iterator<Item = Pid> {
        self.entries().filter(move |(_, its, _)| owner.is_none_or(|owner| owner == *its)).map(|(.., pid)| pid)
    }

    fn add(&self, owner: Pid, pid: Pid) {
        /// The holder adds only once gputrace is gone, so the two need no lock in common.
        static ADDING: Mutex<()> = Mutex::new(());
        let _adding = lock(&ADDING);
        if self.of(Some(owner)).any(|known| known == pid) {
            return;
        }
        let reusable = self.entries().find(|(.., pid)| pid.is_gone()).map(|(slot, ..)| slot);
        if let Some(slot) = reusable.or_else(|| self.0.get()?.get(self.entries().count())) {
            slot.store(u64::from(owner.0) << 32 | u64::from(pid.0), Relaxed);
        }
    }
}

/// Notes that `carrier` has the breakpoints of the probes that were set for `owner`.
pub(super) fn add_carrier(owner: Pid, carrier: Pid) {
    CARRIERS.add(owner, carrier);
}

/// A forked child inherits every breakpoint that its parent carries.
pub(crate) fn note_fork(parent: Pid, child: Pid) {
    let owners: Vec<_> = CARRIERS.entries().filter(|(.., pid)| *pid == parent).map(|(_, owner, _)| owner).collect();
    owners.into_iter().for_each(|owner| add_carrier(owner, child));
}

/// Lists the carriers' debuggers, for when forks are no longer followed. From here on, any process that they trace
/// counts as a carrier.
pub(crate) fn note_debuggers() {
    for (_, owner, carrier) in CARRIERS.entries() {
        Ptracer::of(carrier).into_iter().for_each(|debugger| DEBUGGERS.add(owner, debugger.pid));
    }
}

/// Finds a debugger that may have copied the breakpoints of `owner`'s probes, or of any if that is `None`. Returns it
/// with the process that it traces.
pub(crate) fn ptracer(owner: Option<Pid>) -> Option<(Ptracer, Pid)> {
    let with_ptracer = |pid: Pid| Some((Ptracer::of(pid)?, pid));
    CARRIERS.of(owner).find_map(with_ptracer).or_else(|| {
        let debuggers: Vec<_> = DEBUGGERS.of(owner).filter(|pid| !pid.is_gone()).collect();
        let processes = if debuggers.is_empty() { Vec::new() } else { find::with_parents() };
        let mut traced = processes.into_iter().filter_map(|(pid, _)| with_ptracer(pid));
        traced.find(|(ptracer, _)| debuggers.contains(&ptracer.pid))
    })
}

/// Starts the holder. Without it, probes are removed whoever traces their process.
pub(crate) fn start(one_thread: OneThread) -> io::Result<()> {
    CARRIERS.map()?;
    DEBUGGERS.map()?;
    urgency::share()?;
    start_survivor(one_thread, c"probe-holder", hold)
}

/// Runs in the holder once gputrace is gone, and closes the descriptors that it left.
fn hold(close: fn(RawFd)) {
    // gputrace raised its limit after the fork, and may have taken every descriptor below the holder's.
    limits::raise_open_files();
    note_debuggers();
    let listed = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors: Vec<RawFd> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let mut descriptors: Vec<_> = descriptors.into_iter().map(|fd| (Descriptor::of(fd), fd)).collect();
    descriptors.sort_unstable();
    let mut announcement = None;
    for (descriptor, fd) in descriptors {
        let is_perf = matches!(descriptor, Descriptor::Perf(_));
        if is_perf {
            turns::give_way();
        }
        while descriptor >= Descriptor::Multi && ptracer(None).is_some() {
            announcement = None;
            note_debuggers();
            thread::sleep(POLL_INTERVAL);
        }
        if is_perf && announcement.is_none() {
            announcement = Work::Closing.announce();
        }
        close(fd);
    }
}

/// The kinds of descriptor, in the order in which they are closed. A link takes tens of milliseconds, so pipes, locks
/// and ports go first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Descriptor {
    Plain,
    Tracepoint,
    /// A link that does not say what it is counts as this, since it may be a probe.
    Multi,
    /// A perf event, or from Linux 5.15 a link that holds one.
    Perf(Urgency),
    /// What a group of perf links shares.
    Shared,
}

impl Descriptor {
    fn of(fd: RawFd) -> Self {
        let info = || fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
        match fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default().to_str() {
            _ if urgency::is_shared(fd) => Self::Shared,
            Some("anon_inode:[perf_event]") => Self::Perf(Urgency::of(fd)),
            Some("anon_inode:bpf_link" | "anon_inode:bpf-link") => match proc_file::field(&info(), "link_type") {
                Some("raw_tracepoint") => Self::Tracepoint,
                Some("perf") => Self::Perf(Urgency::of(fd)),
                _ => Self::Multi,
            },
            _ => Self::Plain,
        }
    }
}
