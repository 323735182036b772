//! Follows forks, execs and exits. A child does not inherit its parent's probes, so it is given its own, unless
//! it is a [worker](super::workers).

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use gputrace_ebpf::record::{Kin, kind};

use super::{Collector, workers::Worker};
use crate::{
    collect::{
        Sink,
        event::{self, Event, Note},
        gap::{Birth, Gap, Sighting},
        now_ns,
        tracee::Arrival,
        unseen,
    },
    probes::holder,
    target::{Pid, Process, ProcessId, find},
};

/// A child that shares its parent's memory is probed when it execs, or after this long.
const EXEC_PATIENCE_NS: u64 = 20_000_000;
/// A child that cannot be opened is waited for this long, to hear of its exit.
const EXIT_PATIENCE_NS: u64 = 1_000_000_000;

/// A child whose gap is not closed yet.
struct Newborn {
    gap: Gap,
    parent: Pid,
    /// Its nearest ancestor with probes, through which its files are found.
    relative: Arc<Process>,
    /// Itself, if it was opened while it was a worker.
    process: Option<Arc<Process>>,
    id: Option<ProcessId>,
    sighting: Option<Sighting>,
}

#[derive(Default)]
pub(super) struct Children {
    newborn: BTreeMap<Pid, Newborn>,
    pub summary: event::Children,
    summary_sent: event::Children,
    pub last_fork_ns: u64,
}

impl Collector {
    /// Traces the descendants that the traced processes have by now.
    pub fn attach_descendants(&mut self, sink: &mut impl Sink) {
        let mut tried = Vec::new();
        loop {
            let is_new = |(pid, parent): &(Pid, Pid)| {
                (self.running(*parent).is_some() || self.workers.live.contains_key(parent))
                    && self.running(*pid).is_none()
                    && !self.workers.live.contains_key(pid)
                    && !self.children.newborn.contains_key(pid)
                    && !tried.contains(pid)
            };
            let found: Vec<_> = find::with_parents().into_iter().filter(is_new).collect();
            let followed = |this: &Self| this.children.summary.probed + this.children.summary.workers;
            let followed_before = followed(self);
            for (pid, parent) in found {
                tried.push(pid);
                let process = Process::open(pid).ok().filter(|process| process.parent() == Some(parent));
                // Word of its fork is on the way.
                let Some(process) = process.filter(|_| self.tracer.maps.born_ns(pid).is_none()) else { continue };
                self.children.summary.count += 1;
                if !self.tracer.options.children {
                    self.children.summary.untraced.add(pid);
                } else if let Some(process) = self.add_found_worker(process, parent, sink) {
                    self.adopt(process, Arrival::Found { parent }, sink);
                }
            }
            // Only a process that was adopted just now can have children of which no word comes. A job that keeps
            // forking has new ones at every look.
            if followed(self) == followed_before {
                return;
            }
        }
    }

    pub(super) fn kin(&mut self, kin: &Kin, sink: &mut impl Sink) {
        let pid = Pid(kin.pid);
        // What a child did after it was sighted is no part of its gap.
        if self
            .children
            .newborn
            .get(&pid)
            .and_then(|child| child.sighting)
            .is_some_and(|seen| seen.time_ns < kin.time_ns)
        {
            self.close_gap(pid);
        }
        match kin.header.kind {
            kind::FORK => self.forked(kin, sink),
            kind::EXEC => self.execed(kin, sink),
            _ => {
                if let Some(tracee) = self.tracees.get_mut(usize::from(kin.header.process)) {
                    tracee.program_over(&mut self.tracer, &mut self.files, sink);
                    tracee.learn_host_pid(&self.tracer, sink);
                    tracee.ended(&mut self.tracer);
                    sink(Event::Exit(tracee.id));
                }
                self.end_gap(pid, kin.time_ns, Kin::trapped(kin.header.flags));
                self.end_worker(pid, sink);
            }
        }
    }

    fn forked(&mut self, kin: &Kin, sink: &mut impl Sink) {
        let (pid, parent) = (Pid(kin.pid), Pid(kin.parent));
        let tracee = self.tracees.get(usize::from(kin.header.process));
        let worker = self.worker_of(kin);
        holder::note_fork(parent, pid);
        self.children.last_fork_ns = kin.time_ns;
        self.children.summary.count += 1;
        if !self.tracer.options.children {
            self.tracer.maps.forget_newborn(pid);
            self.forked.extend(tracee.filter(|_| worker.is_none()).map(|tracee| tracee.id));
            return self.children.summary.untraced.add(pid);
        }
        if let Some(worker) = worker {
            return self.add_worker(pid, worker, sink);
        }
        let (armed, relative) = match (self.children.newborn.get(&parent), tracee) {
            (Some(Newborn { gap, relative, sighting: None, .. }), _) => {
                let could_call = |program| unseen::could_call(program, relative, &mut self.tracer, &mut self.files);
                (gap.program.as_deref().map_or(gap.birth.armed, could_call), relative.clone())
            }
            (Some(Newborn { relative, sighting: Some(seen), .. }), None) => (seen.armed, relative.clone()),
            (_, Some(tracee)) => (tracee.is_armed(), tracee.process.clone()),
            // Its parent could not be probed.
            (None, None) => (true, self.tracees[0].process.clone()),
        };
        let birth = Birth {
            time_ns: kin.time_ns,
            shares_memory: kin.header.flags & Kin::SHARES_MEMORY != 0,
            armed,
            has_breakpoints: tracee.is_some_and(|tracee| tracee.live_ns < kin.time_ns),
        };
        let mut gap = Gap::new(birth);
        gap.copy_of = match self.children.newborn.get(&parent) {
            Some(Newborn { gap, .. }) => gap.program.clone().or_else(|| gap.copy_of.clone()),
            None => tracee.and_then(|tracee| tracee.program.clone()),
        };
        self.children.newborn.insert(pid, Newborn { gap, parent, relative, process: None, id: None, sighting: None });
    }

    /// A worker that execs can use CUDA again. Its gap begins here, since it could make no call before.
    fn worker_execed(&mut self, kin: &Kin) {
        let Some(Worker { parent, ancestor, process, .. }) = self.remove_worker(Pid(kin.pid)) else { return };
        let gap = Gap::new(Birth { time_ns: kin.time_ns, ..Birth::default() });
        let child = Newborn { gap, parent, relative: ancestor.process, process, id: None, sighting: None };
        self.children.newborn.insert(Pid(kin.pid), child);
    }

    fn execed(&mut self, kin: &Kin, sink: &mut impl Sink) {
        let path = CStr::from_bytes_until_nul(&kin.path).unwrap_or_default().to_bytes();
        let program = PathBuf::from(OsStr::from_bytes(path));
        self.worker_execed(kin);
        let (tracer, files) = (&mut self.tracer, &mut self.files);
        if let Some(Newborn { gap, relative, .. }) = self.children.newborn.get_mut(&Pid(kin.pid)) {
            gap.exec(program.clone(), |before| unseen::could_call(before, relative, tracer, files));
        }
        let Some(tracee) = self.tracees.get_mut(usize::from(kin.header.process)) else { return };
        tracee.exec(kin, &program, tracer, files, sink);
        // From here on it answers for its own blind intervals.
        if let Some(child) = self.children.newborn.get_mut(&Pid(kin.pid)) {
            child.sighting = Some(Sighting { time_ns: kin.time_ns, armed: false, trapped: None });
        }
    }

    /// Probes the children that wait for it, and closes the gaps of which all is known by `complete_to_ns`.
    pub(super) fn tend_children(&mut self, complete_to_ns: u64, sink: &mut impl Sink) {
        self.tend_workers(complete_to_ns, sink);
        for pid in self.children.newborn.keys().copied().collect::<Vec<_>>() {
            let child = &self.children.newborn[&pid];
            let age_ns = complete_to_ns.saturating_sub(child.gap.birth.time_ns);
            let is_about_to_exec = child.gap.birth.shares_memory && child.gap.program.is_none();
            match child.sighting {
                Some(seen) if seen.time_ns < complete_to_ns => self.close_gap(pid),
                None if child.id.is_none() && !self.stopped && (!is_about_to_exec || age_ns > EXEC_PATIENCE_NS) => {
                    self.probe_newborn(pid, age_ns, sink);
                }
                _ => {}
            }
        }
    }

    fn probe_newborn(&mut self, pid: Pid, age_ns: u64, sink: &mut impl Sink) {
        let child = &self.children.newborn[&pid];
        let (born_ns, parent) = (child.gap.birth.time_ns, child.parent);
        let is_alive = |this: &Self| match &child.process {
            Some(process) => !process.has_exited(),
            None => this.still_runs(pid, born_ns),
        };
        let process = match Process::open(pid) {
            Ok(process) if is_alive(self) => process,
            _ if age_ns > EXIT_PATIENCE_NS && is_alive(self) => return self.give_up(pid),
            _ => return,
        };
        let Birth { armed, shares_memory, .. } = child.gap.birth;
        let may_be_worker = armed && !shares_memory && child.gap.program.is_none() && self.running(pid).is_none();
        let relative = self.running(child.relative.pid()).filter(|_| may_be_worker);
        if let Some(ancestor) = relative.and_then(|id| self.ancestor_by_proc(&process, id)) {
            self.children.newborn.remove(&pid);
            return self.add_worker(pid, Worker::new(parent, ancestor, born_ns), sink);
        }
        let id = self.running(pid).or_else(|| self.adopt(process, Arrival::Forked { parent, born_ns }, sink));
        let Some(id) = id else { return drop(self.children.newborn.remove(&pid)) };
        let undisturbed = self.detacher.was_idle_since(born_ns);
        let trapped = self.tracer.programs.has_trapped(pid).filter(|trapped| *trapped || undisturbed);
        log::debug!("child {pid} has probes; trapped before: {trapped:?}");
        let tracee = &self.tracees[usize::from(id.0)];
        if let Some(child) = self.children.newborn.get_mut(&pid) {
            child.id = Some(id);
            child.sighting = tracee.was_read.then(|| Sighting { time_ns: now_ns(), armed: tracee.is_armed(), trapped });
        }
        let summary = &mut self.children.summary;
        summary.longest_gap_ns = summary.longest_gap_ns.max(Some(tracee.live_ns.saturating_sub(born_ns)));
    }

    /// Whether the child that had this PID at `time_ns` still has it. The kernel drops a child's entry when it exits, so
    /// an older one that is still there is of this very process.
    pub(super) fn still_runs(&self, pid: Pid, time_ns: u64) -> bool {
        self.tracer.maps.born_ns(pid).is_some_and(|born_ns| born_ns <= time_ns)
    }

    fn adopt(&mut self, process: Process, arrival: Arrival, sink: &mut impl Sink) -> Option<ProcessId> {
        let pid = process.pid();
        let adopted = self.admit(Arc::new(process), arrival, sink);
        if let Err(error) = &adopted {
            sink(Event::Note(Note { text: format!("A child is not traced: {error:#}."), missed_calls: false }));
            self.give_up(pid);
        }
        self.children.summary.probed += u64::from(adopted.is_ok());
        adopted.ok()
    }

    fn give_up(&mut self, pid: Pid) {
        self.children.newborn.remove(&pid);
        self.tracer.maps.forget_newborn(pid);
        self.children.summary.doubtful.add(pid);
    }

    fn close_gap(&mut self, pid: Pid) {
        self.tracer.maps.forget_newborn(pid);
        if let Some(Newborn { gap, sighting: Some(sighting), .. }) = self.children.newborn.remove(&pid)
            && gap.close(sighting)
        {
            self.children.summary.doubtful.add(pid);
        }
    }

    fn end_gap(&mut self, pid: Pid, time_ns: u64, trapped: Option<bool>) {
        let Some(Newborn { gap, relative, .. }) = self.children.newborn.remove(&pid) else { return };
        let trapped = trapped.filter(|trapped| *trapped || self.detacher.was_idle_since(gap.birth.time_ns));
        let could_call = |program: &Path| unseen::could_call(program, &relative, &mut self.tracer, &mut self.files);
        if gap.end(time_ns, trapped, could_call) {
            self.children.summary.doubtful.add(pid);
        }
    }

    /// Catches up after notices were lost.
    pub(super) fn find_children_again(&mut self, sink: &mut impl Sink) {
        // Word of their exit may be among what was lost, and they would be waited for until the end of the run.
        let unsighted = self.children.newborn.iter().filter(|(_, child)| child.sighting.is_none()).map(|(pid, _)| *pid);
        let gone: Vec<_> = unsighted.filter(|pid| self.tracer.maps.born_ns(*pid).is_none()).collect();
        gone.into_iter().for_each(|pid| self.give_up(pid));
        self.check_workers(sink);
        let is_followed = |pid| self.children.newborn.contains_key(&pid) || self.workers.live.contains_key(&pid);
        self.tracer.maps.forget_newborn_but(is_followed);
        if self.tracer.options.children && !self.stopped {
            self.attach_descendants(sink);
        }
    }

    /// With `last`, the gaps that are still open end now.
    pub(super) fn report_children(&mut self, last: bool, sink: &mut impl Sink) {
        if last {
            self.tend_workers(u64::MAX, sink);
        }
        while last && let Some((pid, child)) = self.children.newborn.first_key_value() {
            match (*pid, child.sighting) {
                (pid, Some(_)) => self.close_gap(pid),
                (pid, None) => self.end_gap(pid, now_ns(), None),
            }
        }
        let Children { summary, summary_sent, .. } = &mut self.children;
        if summary != summary_sent {
            summary_sent.clone_from(summary);
            sink(Event::Children(summary.clone()));
        }
    }
}
