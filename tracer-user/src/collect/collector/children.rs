//! Follows forks, execs and exits. A child does not inherit its parent's probes, so it is given its own, unless
//! it is a [worker](super::workers). The time from its fork until it has probes is its [`BlindWindow`].

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
};

use gputrace_ebpf::{
    control::UNPROBED,
    record::{Kin, kind},
};

use super::{
    blind_window::{AtAttach, AtFork, BlindWindow},
    workers::{Ancestor, Worker, Workers},
};
use crate::{
    collect::{
        Notes, Sink,
        event::{self, Event},
        now_ns,
        ownership::Ownership,
        roster::Roster,
        tracee::Arrival,
        unseen,
    },
    probes::holder,
    target::{Pid, Process, ProcessId, find},
};

/// A child that shares its parent's memory is probed when it execs, or after this long.
const EXEC_TIMEOUT_NS: u64 = 20_000_000;
/// If a child cannot be opened, the record of its exit is awaited for this long.
const EXIT_TIMEOUT_NS: u64 = 1_000_000_000;
/// These are the ordinary ways to ask a program to stop, so a process that one of them ends does not count as killed.
const STOP_SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGPIPE];

/// A child whose blind window is still open.
struct PendingChild {
    window: BlindWindow,
    parent: Pid,
    /// Its nearest ancestor with probes, through which its files are found.
    relative: Arc<Process>,
    /// The child's own process, if that was opened while it was a worker.
    process: Option<Arc<Process>>,
    id: Option<ProcessId>,
    at_attach: Option<AtAttach>,
}

#[derive(Default)]
pub(super) struct Children {
    pending: BTreeMap<Pid, PendingChild>,
    pub workers: Workers,
    /// Only a job of `attach --all` has this. Without it, every descendant is this collector's to trace.
    pub ownership: Option<Arc<dyn Ownership>>,
    /// The processes that have been left to another collector, and may still have records on the way.
    pub released: Vec<ProcessId>,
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
                    && !self.pending.contains_key(pid)
                    && !tried.contains(pid)
            };
            let found: Vec<_> = find::with_parents().into_iter().filter(is_new).collect();
            let followed = |this: &Self| this.summary.probed + this.workers.listed;
            let followed_before = followed(self);
            for (pid, parent) in found {
                tried.push(pid);
                let process = Process::open(pid).ok().filter(|process| process.parent() == Some(parent));
                // A child that the BPF programs know is left to the record of its fork, which is on the way.
                let Some(process) = process.filter(|_| roster.tracer.maps.born_ns(pid).is_none()) else { continue };
                if !self.claim(&process, roster, sink) {
                    continue;
                }
                self.summary.count += 1;
                if !roster.tracer.options.children {
                    self.summary.untraced.add(pid);
                } else if let Some(process) = self.workers.add_found(process, parent, roster, sink) {
                    self.adopt(process, Arrival::Found { parent }, roster, sink);
                }
            }
            // Only a process that was adopted just now can have children that no record reports. Searching until
            // nothing is new would never end in a job that keeps forking.
            if followed(self) == followed_before {
                return;
            }
        }
    }

    /// Returns whether a process is this collector's to trace, and stops following it if it is not.
    pub fn claim(&mut self, process: &Process, roster: &mut Roster, sink: &mut impl Sink) -> bool {
        if self.ownership.as_ref().is_none_or(|ownership| ownership.claim(process)) {
            return true;
        }
        let pid = process.pid();
        self.pending.remove(&pid);
        roster.tracer.maps.forget_newborn(pid);
        if self.workers.remove(pid).is_some() {
            roster.tracer.maps.unwatch(pid, ProcessId(UNPROBED));
        }
        if let Some(id) = roster.running(pid) {
            roster.tracees[usize::from(id.0)].ended(&mut roster.tracer);
            sink(Event::Exit(id));
            self.released.push(id);
        }
        false
    }

    /// Lists the children that have no probes, or none yet.
    pub fn unprobed(&self) -> impl Iterator<Item = Pid> {
        self.pending.keys().chain(self.workers.live.keys()).copied()
    }

    /// Takes the record of a fork, an exec or an exit.
    pub fn record(&mut self, kin: &Kin, roster: &mut Roster, sink: &mut impl Sink) {
        let pid = Pid(kin.pid);
        // What a child did after it got its probes is no part of its blind window.
        if self.pending.get(&pid).and_then(|child| child.at_attach).is_some_and(|seen| seen.time_ns < kin.time_ns) {
            self.close_window(pid, roster);
        }
        match kin.header.kind {
            kind::FORK => self.forked(kin, roster, sink),
            kind::EXEC => self.execed(kin, roster, sink),
            _ => {
                if let Some(tracee) = roster.tracees.get_mut(usize::from(kin.header.process)) {
                    tracee.program_over(&mut roster.tracer, sink);
                    tracee.learn_host_pid(&roster.tracer, sink);
                    tracee.ended(&mut roster.tracer);
                    sink(Event::Exit(tracee.id));
                    let signal = ExitStatus::from_raw(kin.parent as i32).signal();
                    let signal = signal.filter(|it| tracee.introduced && !STOP_SIGNALS.contains(it));
                    roster.killed = roster.killed.or(signal.map(|signal| (pid, signal)));
                }
                self.end_window(pid, kin.time_ns, Kin::trapped(kin.header.flags), roster);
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
        let (has_traced_code, relative) = match (self.pending.get(&parent), tracee) {
            (Some(PendingChild { window, relative, at_attach: None, .. }), _) => {
                let could_call = |program| unseen::could_call(program, relative, &mut roster.tracer);
                (window.program.as_deref().map_or(window.at_fork.has_traced_code, could_call), relative.clone())
            }
            (Some(PendingChild { relative, at_attach: Some(seen), .. }), None) => {
                (seen.has_traced_code, relative.clone())
            }
            (_, Some(tracee)) => (tracee.has_traced_code, tracee.process.clone()),
            // Its parent could not be probed.
            (None, None) => (true, roster.tracees[0].process.clone()),
        };
        let at_fork = AtFork {
            time_ns: kin.time_ns,
            shares_memory: kin.header.flags & Kin::SHARES_MEMORY != 0,
            has_traced_code,
            has_breakpoints: tracee.is_some_and(|tracee| tracee.live_ns < kin.time_ns),
        };
        let mut window = BlindWindow::new(at_fork);
        window.copy_of = match self.pending.get(&parent) {
            Some(PendingChild { window, .. }) => window.program.clone().or_else(|| window.copy_of.clone()),
            None => tracee.and_then(|tracee| tracee.program.clone()),
        };
        self.pending.insert(pid, PendingChild { window, parent, relative, process: None, id: None, at_attach: None });
    }

    /// A worker that execs can use CUDA again. Its window begins here, since it could make no call before.
    fn worker_execed(&mut self, kin: &Kin) {
        let Some(Worker { parent, ancestor, process, .. }) = self.workers.remove(Pid(kin.pid)) else { return };
        let window = BlindWindow::new(AtFork { time_ns: kin.time_ns, ..AtFork::default() });
        let child = PendingChild { window, parent, relative: ancestor.process, process, id: None, at_attach: None };
        self.pending.insert(Pid(kin.pid), child);
    }

    fn execed(&mut self, kin: &Kin, roster: &mut Roster, sink: &mut impl Sink) {
        let path = CStr::from_bytes_until_nul(&kin.path).unwrap_or_default().to_bytes();
        let program = PathBuf::from(OsStr::from_bytes(path));
        self.worker_execed(kin);
        // A launcher such as `slurmd` moves a child into its job, or gives it that job's variables, and then has it exec.
        let probed = roster.tracees.get(usize::from(kin.header.process)).map(|tracee| tracee.process.clone());
        if probed.is_some_and(|process| !self.claim(&process, roster, sink)) {
            return;
        }
        let tracer = &mut roster.tracer;
        if let Some(PendingChild { window, relative, .. }) = self.pending.get_mut(&Pid(kin.pid)) {
            window.exec(program.clone(), |before| unseen::could_call(before, relative, tracer));
        }
        let Some(tracee) = roster.tracees.get_mut(usize::from(kin.header.process)) else { return };
        tracee.exec(kin, &program, tracer, sink);
        // From here on, the tracee itself reports any time in which it lacks probes.
        if let Some(child) = self.pending.get_mut(&Pid(kin.pid)) {
            child.at_attach = Some(AtAttach { time_ns: kin.time_ns, has_traced_code: false, trapped: None });
        }
    }

    /// Probes the children that wait for it, and closes the windows whose records have all come by `complete_to_ns`.
    pub fn advance(&mut self, complete_to_ns: u64, roster: &mut Roster, sink: &mut impl Sink) {
        self.workers.list_due(complete_to_ns, roster, sink);
        for pid in self.pending.keys().copied().collect::<Vec<_>>() {
            let child = &self.pending[&pid];
            let age_ns = complete_to_ns.saturating_sub(child.window.at_fork.time_ns);
            let is_about_to_exec = child.window.at_fork.shares_memory && child.window.program.is_none();
            match child.at_attach {
                Some(seen) if seen.time_ns < complete_to_ns => self.close_window(pid, roster),
                None if child.id.is_none() && !roster.stopped && (!is_about_to_exec || age_ns > EXEC_TIMEOUT_NS) => {
                    self.probe_pending(pid, age_ns, roster, sink);
                }
                _ => {}
            }
        }
    }

    fn probe_pending(&mut self, pid: Pid, age_ns: u64, roster: &mut Roster, sink: &mut impl Sink) {
        let child = &self.pending[&pid];
        let (born_ns, parent) = (child.window.at_fork.time_ns, child.parent);
        let is_alive = || match &child.process {
            Some(process) => !process.has_exited(),
            None => roster.still_runs(pid, born_ns),
        };
        let process = match Process::open(pid) {
            Ok(process) if is_alive() => process,
            _ if age_ns > EXIT_TIMEOUT_NS && is_alive() => return self.give_up(pid, roster),
            _ => return,
        };
        if !self.claim(&process, roster, sink) {
            return;
        }
        let child = &self.pending[&pid];
        let AtFork { has_traced_code, shares_memory, .. } = child.window.at_fork;
        let may_be_worker =
            has_traced_code && !shares_memory && child.window.program.is_none() && roster.running(pid).is_none();
        let relative = roster.running(child.relative.pid()).filter(|_| may_be_worker);
        if let Some(ancestor) = relative.and_then(|id| Ancestor::by_proc(&process, id, roster)) {
            self.pending.remove(&pid);
            return self.workers.add(pid, Worker::new(parent, ancestor, born_ns), roster, sink);
        }
        let id = roster.running(pid).or_else(|| self.adopt(process, Arrival::Forked { parent, born_ns }, roster, sink));
        let Some(id) = id else { return drop(self.pending.remove(&pid)) };
        let undisturbed = roster.detacher.was_idle_since(born_ns);
        let trapped = roster.tracer.programs.has_trapped(pid).filter(|trapped| *trapped || undisturbed);
        log::debug!("child {pid} has probes; trapped before: {trapped:?}");
        let tracee = &roster.tracees[usize::from(id.0)];
        if let Some(child) = self.pending.get_mut(&pid) {
            child.id = Some(id);
            let at_attach = AtAttach { time_ns: now_ns(), has_traced_code: tracee.has_traced_code, trapped };
            child.at_attach = tracee.was_read.then_some(at_attach);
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
            sink.note(format!("A child is not traced: {error:#}."));
            self.give_up(pid, roster);
        }
        self.summary.probed += u64::from(adopted.is_ok());
        adopted.ok()
    }

    fn give_up(&mut self, pid: Pid, roster: &mut Roster) {
        self.pending.remove(&pid);
        roster.tracer.maps.forget_newborn(pid);
        self.summary.doubtful.add(pid);
        self.ownership.iter().for_each(|ownership| ownership.give_up(pid));
    }

    fn close_window(&mut self, pid: Pid, roster: &mut Roster) {
        roster.tracer.maps.forget_newborn(pid);
        if let Some(PendingChild { window, at_attach: Some(at_attach), .. }) = self.pending.remove(&pid)
            && window.close(at_attach)
        {
            self.summary.doubtful.add(pid);
        }
    }

    fn end_window(&mut self, pid: Pid, time_ns: u64, trapped: Option<bool>, roster: &mut Roster) {
        let Some(PendingChild { window, relative, .. }) = self.pending.remove(&pid) else { return };
        let trapped = trapped.filter(|trapped| *trapped || roster.detacher.was_idle_since(window.at_fork.time_ns));
        let could_call = |program: &Path| unseen::could_call(program, &relative, &mut roster.tracer);
        if window.end(time_ns, trapped, could_call) {
            self.summary.doubtful.add(pid);
        }
    }

    /// Catches up after records of forks, execs or exits were lost.
    pub fn find_again(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        // The record of a child's exit may be among those lost, and it would then be waited for until the end of the
        // run.
        let unprobed = self.pending.iter().filter(|(_, child)| child.at_attach.is_none()).map(|(pid, _)| *pid);
        let gone: Vec<_> = unprobed.filter(|pid| roster.tracer.maps.born_ns(*pid).is_none()).collect();
        gone.into_iter().for_each(|pid| self.give_up(pid, roster));
        self.workers.check(roster, sink);
        let is_followed = |pid| self.pending.contains_key(&pid) || self.workers.live.contains_key(&pid);
        roster.tracer.maps.forget_newborn_but(is_followed);
        if roster.tracer.options.children && !roster.stopped {
            self.attach_descendants(roster, sink);
        }
    }

    /// Ends the windows that are still open, and reports for the last time.
    pub fn finish(&mut self, roster: &mut Roster, sink: &mut impl Sink) {
        self.workers.list_due(u64::MAX, roster, sink);
        while let Some((pid, child)) = self.pending.first_key_value() {
            match (*pid, child.at_attach) {
                (pid, Some(_)) => self.close_window(pid, roster),
                (pid, None) => self.end_window(pid, now_ns(), None, roster),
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
