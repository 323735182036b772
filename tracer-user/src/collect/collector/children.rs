//! Follows forks, execs and exits. A child does not inherit its parent's probes, so it is given its own, unless
//! it is a [worker](super::workers). The time from its fork until it has probes is its [`Gap`].

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use gputrace_ebpf::record::{Kin, kind};

use super::{
    roster::Roster,
    workers::{Ancestor, Worker, Workers},
};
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
    pub workers: Workers,
    summary: event::Children,
    summary_sent: event::Children,
}

impl Children {
    /// Traces the descendants that the traced processes have by now.
    pub fn attach_descendants(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        let mut tried = Vec::new();
        loop {
            let is_new = |(pid, parent): &(Pid, Pid)| {
                (roster.running(*parent).is_some() || self.workers.live.contains_key(parent))
                    && roster.running(*pid).is_none()
                    && !self.workers.live.contains_key(pid)
                    && !self.newborn.contains_key(pid)
                    && !tried.contains(pid)
            };
            let found: Vec<_> = find::with_parents().into_iter().filter(is_new).collect();
            let followed = |this: &Self| this.summary.probed + this.workers.listed;
            let followed_before = followed(self);
            for (pid, parent) in found {
                tried.push(pid);
                let process = Process::open(pid).ok().filter(|process| process.parent() == Some(parent));
                // Word of its fork is on the way.
                let Some(process) = process.filter(|_| roster.tracer.maps.born_ns(pid).is_none()) else { continue };
                self.summary.count += 1;
                if !roster.tracer.options.children {
                    self.summary.untraced.add(pid);
                } else if let Some(process) = self.workers.add_found(process, parent, roster, sink) {
                    self.adopt(process, Arrival::Found { parent }, roster, sink);
                }
            }
            // Only a process that was adopted just now can have children of which no word comes. A job that keeps
            // forking has new ones at every look.
            if followed(self) == followed_before {
                return;
            }
        }
    }

    /// Takes the record of a fork, an exec or an exit.
    pub fn record(&mut self, kin: &Kin, roster: &mut Roster, sink: &mut impl Sink) {
        let pid = Pid(kin.pid);
        // What a child did after it was sighted is no part of its gap.
        if self.newborn.get(&pid).and_then(|child| child.sighting).is_some_and(|seen| seen.time_ns < kin.time_ns) {
            self.close_gap(pid, roster);
        }
        match kin.header.kind {
            kind::FORK => self.forked(kin, roster, sink),
            kind::EXEC => self.execed(kin, roster, sink),
            _ => {
                if let Some(tracee) = roster.tracees.get_mut(usize::from(kin.header.process)) {
                    tracee.program_over(&mut roster.tracer, &mut roster.files, sink);
                    tracee.learn_host_pid(&roster.tracer, sink);
                    tracee.ended(&mut roster.tracer);
                    sink(Event::Exit(tracee.id));
                }
                self.end_gap(pid, kin.time_ns, Kin::trapped(kin.header.flags), roster);
                self.workers.end(pid, sink);
            }
        }
    }

    fn forked(&mut self, kin: &Kin, roster: &mut Roster, sink: &mut impl Sink) {
        let (pid, parent) = (Pid(kin.pid), Pid(kin.parent));
        let tracee = roster.tracees.get(usize::from(kin.header.process));
        let worker = self.workers.made_by(kin, roster);
        holder::note_fork(parent, pid);
        roster.last_fork_ns = kin.time_ns;
        self.summary.count += 1;
        if !roster.tracer.options.children {
            roster.tracer.maps.forget_newborn(pid);
            roster.forked.extend(tracee.filter(|_| worker.is_none()).map(|tracee| tracee.id));
            return self.summary.untraced.add(pid);
        }
        if let Some(worker) = worker {
            return self.workers.add(pid, worker, roster, sink);
        }
        let (armed, relative) = match (self.newborn.get(&parent), tracee) {
            (Some(Newborn { gap, relative, sighting: None, .. }), _) => {
                let could_call = |program| unseen::could_call(program, relative, &mut roster.tracer, &mut roster.files);
                (gap.program.as_deref().map_or(gap.birth.armed, could_call), relative.clone())
            }
            (Some(Newborn { relative, sighting: Some(seen), .. }), None) => (seen.armed, relative.clone()),
            (_, Some(tracee)) => (tracee.is_armed(), tracee.process.clone()),
            // Its parent could not be probed.
            (None, None) => (true, roster.tracees[0].process.clone()),
        };
        let birth = Birth {
            time_ns: kin.time_ns,
            shares_memory: kin.header.flags & Kin::SHARES_MEMORY != 0,
            armed,
            has_breakpoints: tracee.is_some_and(|tracee| tracee.live_ns < kin.time_ns),
        };
        let mut gap = Gap::new(birth);
        gap.copy_of = match self.newborn.get(&parent) {
            Some(Newborn { gap, .. }) => gap.program.clone().or_else(|| gap.copy_of.clone()),
            None => tracee.and_then(|tracee| tracee.program.clone()),
        };
        self.newborn.insert(pid, Newborn { gap, parent, relative, process: None, id: None, sighting: None });
    }

    /// A worker that execs can use CUDA again. Its gap begins here, since it could make no call before.
    fn worker_execed(&mut self, kin: &Kin) {
        let Some(Worker { parent, ancestor, process, .. }) = self.workers.remove(Pid(kin.pid)) else { return };
        let gap = Gap::new(Birth { time_ns: kin.time_ns, ..Birth::default() });
        let child = Newborn { gap, parent, relative: ancestor.process, process, id: None, sighting: None };
        self.newborn.insert(Pid(kin.pid), child);
    }

    fn execed(&mut self, kin: &Kin, roster: &mut Roster, sink: &mut impl Sink) {
        let path = CStr::from_bytes_until_nul(&kin.path).unwrap_or_default().to_bytes();
        let program = PathBuf::from(OsStr::from_bytes(path));
        self.worker_execed(kin);
        let (tracer, files) = (&mut roster.tracer, &mut roster.files);
        if let Some(Newborn { gap, relative, .. }) = self.newborn.get_mut(&Pid(kin.pid)) {
            gap.exec(program.clone(), |before| unseen::could_call(before, relative, tracer, files));
        }
        let Some(tracee) = roster.tracees.get_mut(usize::from(kin.header.process)) else { return };
        tracee.exec(kin, &program, tracer, files, sink);
        // From here on it answers for its own blind intervals.
        if let Some(child) = self.newborn.get_mut(&Pid(kin.pid)) {
            child.sighting = Some(Sighting { time_ns: kin.time_ns, armed: false, trapped: None });
        }
    }

    /// Probes the children that wait for it, and closes the gaps of which all is known by `complete_to_ns`.
    pub fn advance(&mut self, complete_to_ns: u64, roster: &mut Roster, sink: &mut impl Sink) {
        self.workers.list_due(complete_to_ns, roster, sink);
        for pid in self.newborn.keys().copied().collect::<Vec<_>>() {
            let child = &self.newborn[&pid];
            let age_ns = complete_to_ns.saturating_sub(child.gap.birth.time_ns);
            let is_about_to_exec = child.gap.birth.shares_memory && child.gap.program.is_none();
            match child.sighting {
                Some(seen) if seen.time_ns < complete_to_ns => self.close_gap(pid, roster),
                None if child.id.is_none() && !roster.stopped && (!is_about_to_exec || age_ns > EXEC_PATIENCE_NS) => {
                    self.probe_newborn(pid, age_ns, roster, sink);
                }
                _ => {}
            }
        }
    }

    fn probe_newborn(&mut self, pid: Pid, age_ns: u64, roster: &mut Roster, sink: &mut impl Sink) {
        let child = &self.newborn[&pid];
        let (born_ns, parent) = (child.gap.birth.time_ns, child.parent);
        let is_alive = || match &child.process {
            Some(process) => !process.has_exited(),
            None => roster.still_runs(pid, born_ns),
        };
        let process = match Process::open(pid) {
            Ok(process) if is_alive() => process,
            _ if age_ns > EXIT_PATIENCE_NS && is_alive() => return self.give_up(pid, roster),
            _ => return,
        };
        let Birth { armed, shares_memory, .. } = child.gap.birth;
        let may_be_worker = armed && !shares_memory && child.gap.program.is_none() && roster.running(pid).is_none();
        let relative = roster.running(child.relative.pid()).filter(|_| may_be_worker);
        if let Some(ancestor) = relative.and_then(|id| Ancestor::by_proc(&process, id, roster)) {
            self.newborn.remove(&pid);
            return self.workers.add(pid, Worker::new(parent, ancestor, born_ns), roster, sink);
        }
        let id = roster.running(pid).or_else(|| self.adopt(process, Arrival::Forked { parent, born_ns }, roster, sink));
        let Some(id) = id else { return drop(self.newborn.remove(&pid)) };
        let undisturbed = roster.detacher.was_idle_since(born_ns);
        let trapped = roster.tracer.programs.has_trapped(pid).filter(|trapped| *trapped || undisturbed);
        log::debug!("child {pid} has probes; trapped before: {trapped:?}");
        let tracee = &roster.tracees[usize::from(id.0)];
        if let Some(child) = self.newborn.get_mut(&pid) {
            child.id = Some(id);
            child.sighting = tracee.was_read.then(|| Sighting { time_ns: now_ns(), armed: tracee.is_armed(), trapped });
        }
        let summary = &mut self.summary;
        summary.longest_gap_ns = summary.longest_gap_ns.max(Some(tracee.live_ns.saturating_sub(born_ns)));
    }

    fn adopt(
        &mut self,
        process: Process,
        arrival: Arrival,
        roster: &mut Roster,
        sink: &mut impl Sink,
    ) -> Option<ProcessId> {
        let pid = process.pid();
        let adopted = roster.admit(Arc::new(process), arrival, sink);
        if let Err(error) = &adopted {
            sink(Event::Note(Note { text: format!("A child is not traced: {error:#}."), missed_calls: false }));
            self.give_up(pid, roster);
        }
        self.summary.probed += u64::from(adopted.is_ok());
        adopted.ok()
    }

    fn give_up(&mut self, pid: Pid, roster: &mut Roster) {
        self.newborn.remove(&pid);
        roster.tracer.maps.forget_newborn(pid);
        self.summary.doubtful.add(pid);
    }

    fn close_gap(&mut self, pid: Pid, roster: &mut Roster) {
        roster.tracer.maps.forget_newborn(pid);
        if let Some(Newborn { gap, sighting: Some(sighting), .. }) = self.newborn.remove(&pid)
            && gap.close(sighting)
        {
            self.summary.doubtful.add(pid);
        }
    }

    fn end_gap(&mut self, pid: Pid, time_ns: u64, trapped: Option<bool>, roster: &mut Roster) {
        let Some(Newborn { gap, relative, .. }) = self.newborn.remove(&pid) else { return };
        let trapped = trapped.filter(|trapped| *trapped || roster.detacher.was_idle_since(gap.birth.time_ns));
        let could_call = |program: &Path| unseen::could_call(program, &relative, &mut roster.tracer, &mut roster.files);
        if gap.end(time_ns, trapped, could_call) {
            self.summary.doubtful.add(pid);
        }
    }

    /// Catches up after notices were lost.
    pub fn find_again(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        // Word of their exit may be among what was lost, and they would be waited for until the end of the run.
        let unsighted = self.newborn.iter().filter(|(_, child)| child.sighting.is_none()).map(|(pid, _)| *pid);
        let gone: Vec<_> = unsighted.filter(|pid| roster.tracer.maps.born_ns(*pid).is_none()).collect();
        gone.into_iter().for_each(|pid| self.give_up(pid, roster));
        self.workers.check(roster, sink);
        let is_followed = |pid| self.newborn.contains_key(&pid) || self.workers.live.contains_key(&pid);
        roster.tracer.maps.forget_newborn_but(is_followed);
        if roster.tracer.options.children && !roster.stopped {
            self.attach_descendants(roster, sink);
        }
    }

    /// Ends the gaps that are still open, and reports for the last time.
    pub fn finish(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        self.workers.list_due(u64::MAX, roster, sink);
        while let Some((pid, child)) = self.newborn.first_key_value() {
            match (*pid, child.sighting) {
                (pid, Some(_)) => self.close_gap(pid, roster),
                (pid, None) => self.end_gap(pid, now_ns(), None, roster),
            }
        }
        self.report(sink);
    }

    /// Sends the summary, if it has changed.
    pub fn report(&mut self, sink: &mut impl Sink) {
        self.summary.workers = self.workers.listed;
        if self.summary != self.summary_sent {
            self.summary_sent.clone_from(&self.summary);
            sink(Event::Children(self.summary.clone()));
        }
    }
}
