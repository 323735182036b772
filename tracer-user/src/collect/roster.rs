//! Keeps the list of traced processes. Each gets an id and its probes here, and gives both back after it has ended.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};

use super::{
    Sink,
    detacher::Detacher,
    now_ns,
    tracee::{Arrival, Tracee},
};
use crate::{
    probes::{CALIBRATION, LinkKind, Links, Tracer, holder},
    target::{Pid, Process, ProcessId},
};

/// The probes of ended processes are detached once there has been no fork for this long, or once there are
/// [`MAX_ENDED`] such processes. Removing a probe clears the breakpoints that a child inherited, so we could no longer
/// tell whether it hit one before it was attached.
const QUIET_NS: u64 = 1_000_000_000;
const MAX_ENDED: usize = 128;

pub(super) struct Roster {
    pub tracer: Tracer,
    /// Indexed by [`ProcessId`].
    pub tracees: Vec<Tracee>,
    pub detacher: Detacher,
    /// The time at which the last finished poll began.
    pub polled_ns: u64,
    /// The processes that have forked since breakpoints were last cleared from children.
    pub forked: BTreeSet<ProcessId>,
    pub last_fork_ns: u64,
    /// The first listed process that a signal has ended since this was last taken, with that signal.
    pub killed: Option<(Pid, i32)>,
    /// Whether the run is ending, so that no further process gets probes.
    pub stopped: bool,
}

impl Roster {
    pub fn new(tracer: Tracer) -> Self {
        let ((tracees, forked), detacher) = (Default::default(), Detacher::new(tracer.programs.link_kind()));
        Self { tracer, tracees, detacher, polled_ns: now_ns(), forked, last_fork_ns: 0, killed: None, stopped: false }
    }

    /// Gives a process an id, and attaches its probes.
    pub fn admit(&mut self, process: Arc<Process>, arrival: Arrival, sink: &mut impl Sink) -> Result<ProcessId> {
        // An id is reused only after a poll has seen its process ended. Until then, the kernel's counts of lost calls
        // and its open calls may still refer to it.
        let was_polled = |tracee: &Tracee| tracee.ended_ns.is_some_and(|time| time < self.polled_ns);
        let is_free = |tracee: &Tracee| tracee.is_retired && !tracee.introduced && was_polled(tracee);
        let number = self.tracees.iter().position(is_free).unwrap_or(self.tracees.len());
        let id = ProcessId(number as u16);
        ensure!(id < CALIBRATION, "one run can trace at most {} processes", CALIBRATION.0);
        let mut tracee = Tracee::new(id, process, arrival, self.tracer.maps.renew(id));
        let started = tracee.start(&mut self.tracer, sink);
        if started.is_err() {
            tracee.ended(&mut self.tracer);
        }
        match self.tracees.get_mut(number) {
            Some(slot) => *slot = tracee,
            None => self.tracees.push(tracee),
        }
        started.map(|()| id)
    }

    pub fn running(&self, pid: Pid) -> Option<ProcessId> {
        let is_it = |tracee: &&Tracee| tracee.process.pid() == pid && !tracee.process.has_exited();
        self.tracees.iter().filter(|tracee| tracee.ended_ns.is_none()).find(is_it).map(|tracee| tracee.id)
    }

    /// Whether the child that had this PID at `time_ns` still has it. The BPF programs drop a child's entry when it
    /// exits, so an entry of that time or earlier belongs to this very process.
    pub fn still_runs(&self, pid: Pid, time_ns: u64) -> bool {
        self.tracer.maps.born_ns(pid).is_some_and(|born_ns| born_ns <= time_ns)
    }

    /// Lists the processes that still run, and that were chosen or have something to trace.
    pub fn busy(&self) -> impl Iterator<Item = Pid> {
        let matters = |tracee: &&Tracee| tracee.introduced || !tracee.description.libraries.is_empty();
        let busy = self.tracees.iter().filter(|tracee| tracee.ended_ns.is_none()).filter(matters);
        busy.filter(|tracee| !tracee.process.has_exited()).map(|tracee| tracee.process.pid())
    }

    /// Checks each process for changes that no record reports, or whose record may have been lost.
    pub fn poll(&mut self, notices_lost: bool, sink: &mut impl Sink) {
        self.detacher.look_for_others();
        self.detacher.detach(Links::unpark());
        for tracee in self.tracees.iter_mut().filter(|tracee| !tracee.is_retired) {
            tracee.learn_host_pid(&self.tracer, sink);
            if tracee.process.has_exited() {
                tracee.ended(&mut self.tracer);
                continue;
            }
            if notices_lost {
                tracee.resynchronise(self.polled_ns, &mut self.tracer, sink);
            }
            tracee.follow_debugger(&mut self.tracer, !self.detacher.is_idle(), sink);
            tracee.check_confinement(&mut self.tracer, sink);
            tracee.follow_foreign_returns(&mut self.tracer, sink);
        }
    }

    /// Stops recording new calls of the given process, or of all.
    pub fn stop(&mut self, only: Option<ProcessId>) {
        self.stopped |= only.is_none();
        if only.is_none() {
            holder::note_debuggers();
        }
        for tracee in self.tracees.iter_mut().filter(|tracee| only.is_none_or(|only| only == tracee.id)) {
            tracee.stop(&mut self.tracer);
        }
    }

    /// Detaches the probes of processes that ended before `complete_to_ns`, and clears untraced children of breakpoints.
    pub fn tidy(&mut self, complete_to_ns: u64) {
        let is_due = |tracee: &Tracee| !tracee.is_retired && tracee.ended_ns.is_some_and(|time| time < complete_to_ns);
        let due = self.tracees.iter().filter(|tracee| is_due(tracee)).count();
        let retires = due >= MAX_ENDED || (due != 0 && now_ns() > self.last_fork_ns + QUIET_NS);
        // On perf links the kernel removes an inherited breakpoint when the child hits it. See `uprobe_perf_func` in
        // <https://github.com/torvalds/linux/blob/v6.12/kernel/trace/trace_uprobe.c>.
        let sweeps = !self.forked.is_empty() && self.tracer.programs.link_kind() == LinkKind::Multi;
        if !(retires || sweeps) || !self.detacher.is_idle() {
            return;
        }
        let mut links = Links::default();
        for id in std::mem::take(&mut self.forked) {
            links.append(self.tracees[usize::from(id.0)].coverage.decoys(&mut self.tracer));
        }
        self.tracees.iter_mut().filter(|tracee| is_due(tracee)).for_each(|tracee| links.append(tracee.retire()));
        self.detacher.detach(links);
    }
}
