//! Follows workers: the forks of a process that has used CUDA, such as a data loader's.
//!
//! A worker cannot use CUDA until it execs, so it gets no probes. It keeps the breakpoints that it inherited, and the
//! kernel runs no program for it at those. Setting or removing a probe would hold up every fork on the machine, because
//! both take `dup_mmap_sem`. See `register_for_each_vma` in
//! <https://github.com/torvalds/linux/blob/v6.12/kernel/events/uprobes.c>.

use std::{collections::BTreeMap, sync::Arc};

use gputrace_ebpf::{control::UNPROBED, record::Kin};

use super::worker_rows::WorkerRows;
use crate::{
    collect::{
        Sink,
        event::{self, Event},
        roster::Roster,
    },
    target::{Pid, Process, ProcessId},
};

/// A fork is listed once it is this old, or has exited. One that execs before that was never a worker.
const LISTING_AGE_NS: u64 = 20_000_000;

/// The probed process that a worker descends from.
#[derive(Clone)]
pub(super) struct Ancestor {
    pub id: ProcessId,
    pub process: Arc<Process>,
    /// The description that its workers share, as it was at the fork.
    description: Arc<event::Process>,
}

impl Ancestor {
    /// Tells from `/proc` whether a child is a worker of the probed process `id`. This serves where no call has shown
    /// it: for forks from before the attach, and without return probes.
    pub fn by_proc(child: &Process, id: ProcessId, roster: &mut Roster) -> Option<Self> {
        let ancestor = Self::of(id, roster).filter(|ancestor| child.inherited_driver_from(&ancestor.process))?;
        roster.tracees[usize::from(id.0)].look_for_cuda_use(&roster.tracer).then_some(ancestor)
    }

    /// Returns `None` if the forks of this process need probes even when they cannot use CUDA.
    fn of(id: ProcessId, roster: &Roster) -> Option<Self> {
        let tracee = Some(&roster.tracees[usize::from(id.0)]).filter(|it| !it.forks_need_probes(&roster.tracer))?;
        let event::Process { command, rank, hostname, visible_devices, .. } = &tracee.description;
        let description = event::Process {
            command: command.clone(),
            rank: *rank,
            hostname: hostname.clone(),
            visible_devices: visible_devices.clone(),
            // It has no CUDA blocks, known or unknown.
            from_start: true,
            worker: true,
            ..event::Process::default()
        };
        Some(Self { id, process: tracee.process.clone(), description: Arc::new(description) })
    }
}

pub(super) struct Worker {
    pub parent: Pid,
    pub ancestor: Ancestor,
    /// The process is opened when the worker is listed, unless it has exited by then.
    pub process: Option<Arc<Process>>,
    born_ns: u64,
    awaits_listing: bool,
    row: Option<ProcessId>,
}

impl Worker {
    pub fn new(parent: Pid, ancestor: Ancestor, born_ns: u64) -> Self {
        Self { parent, ancestor, process: None, born_ns, awaits_listing: true, row: None }
    }
}

#[derive(Default)]
pub(super) struct Workers {
    pub live: BTreeMap<Pid, Worker>,
    rows: WorkerRows,
    /// The workers that have been listed, and not yet handed to the `/proc` sampler.
    pub unsampled: Vec<(ProcessId, Arc<Process>)>,
    /// How many workers have been listed in all.
    pub listed: u64,
}

impl Workers {
    /// Lists the workers whose processes are open, each with its row.
    pub fn opened(&self) -> impl Iterator<Item = (&Worker, Option<ProcessId>, &Arc<Process>)> {
        self.live.values().filter_map(|worker| Some((worker, worker.row, worker.process.as_ref()?)))
    }

    /// Returns the worker that a fork has made, if the child is known to be one.
    pub fn made_by(&self, fork: &Kin, roster: &Roster) -> Option<Worker> {
        let (parent, shares_memory) = (Pid(fork.parent), fork.header.flags & Kin::SHARES_MEMORY != 0);
        let ancestor = match roster.tracees.get(usize::from(fork.header.process)) {
            // A child that shares the memory shares the driver's state too, and is no copy of it.
            Some(tracee) if shares_memory || !tracee.had_used_cuda(fork.generation, fork.time_ns) => return None,
            Some(tracee) => Ancestor::of(tracee.id, roster)?,
            None => self.live.get(&parent)?.ancestor.clone(),
        };
        Some(Worker { awaits_listing: !shares_memory, ..Worker::new(parent, ancestor, fork.time_ns) })
    }

    pub fn add(&mut self, pid: Pid, worker: Worker, roster: &mut Roster, sink: &mut impl Sink) {
        // The ancestor is listed with its worker, so its id is never reused.
        roster.tracees[usize::from(worker.ancestor.id.0)].introduce(sink);
        self.end(pid, sink);
        self.live.insert(pid, worker);
    }

    /// Adds a child that existed before the attach, if it is a worker. Otherwise the child is given back.
    pub fn add_found(
        &mut self,
        child: Process,
        parent: Pid,
        roster: &mut Roster,
        sink: &mut impl Sink,
    ) -> Option<Process> {
        let pid = child.pid();
        let id = roster.running(parent).or_else(|| Some(self.live.get(&parent)?.ancestor.id));
        let Some(ancestor) = id.and_then(|id| Ancestor::by_proc(&child, id, roster)) else { return Some(child) };
        // An exec is reported from now on, and the second look finds one that came just before.
        if roster.tracer.maps.watch(pid, ProcessId(UNPROBED)).is_err() || !child.is_plain_fork() {
            roster.tracer.maps.unwatch(pid, ProcessId(UNPROBED));
            return Some(child);
        }
        self.add(pid, Worker { process: Some(Arc::new(child)), ..Worker::new(parent, ancestor, 0) }, roster, sink);
        self.list(pid, sink);
        None
    }

    /// Lists the workers that had not exec'd by `complete_to_ns`, and are old enough.
    pub fn list_due(&mut self, complete_to_ns: u64, roster: &Roster, sink: &mut impl Sink) {
        let is_due = |worker: &Worker| worker.awaits_listing && worker.born_ns + LISTING_AGE_NS < complete_to_ns;
        let due: Vec<_> = self.live.iter().filter(|(_, worker)| is_due(worker)).map(|(pid, _)| *pid).collect();
        for pid in due {
            let process = self.open(pid, roster);
            self.live.entry(pid).and_modify(|worker| worker.process = process);
            self.list(pid, sink);
        }
    }

    /// Opens a worker's process. Returns `None` if it exited before that.
    fn open(&self, pid: Pid, roster: &Roster) -> Option<Arc<Process>> {
        let worker = self.live.get(&pid)?;
        let is_it = |_: &Process| roster.still_runs(pid, worker.born_ns);
        worker.process.clone().or_else(|| Process::open(pid).ok().filter(is_it).map(Arc::new))
    }

    fn list(&mut self, pid: Pid, sink: &mut impl Sink) {
        let Self { live, rows, unsampled, listed } = self;
        let Some(worker) = live.get_mut(&pid).filter(|worker| worker.awaits_listing) else { return };
        worker.awaits_listing = false;
        *listed += 1;
        let Some((id, earlier_workers)) = rows.take(worker.ancestor.id) else { return };
        worker.row = Some(id);
        let common = event::Process::clone(&worker.ancestor.description);
        let mut description = event::Process { pid, parent: Some(worker.parent), earlier_workers, ..common };
        if let Some(process) = &worker.process {
            description.namespace_pid = process.namespace_pid();
            unsampled.push((id, process.clone()));
        }
        sink(Event::Process(id, description));
    }

    /// Removes a worker that has exited. It is listed first, even if it was too brief to be sampled.
    pub fn end(&mut self, pid: Pid, sink: &mut impl Sink) {
        self.list(pid, sink);
        self.remove(pid);
    }

    /// Removes a worker without listing it, as when it has exec'd and so is no worker any more.
    pub fn remove(&mut self, pid: Pid) -> Option<Worker> {
        let worker = self.live.remove(&pid)?;
        worker.row.into_iter().for_each(|id| self.rows.release(id));
        Some(worker)
    }

    /// Ends the workers that have exited or exec'd. Call it when the records of that may have been lost.
    pub fn check(&mut self, roster: &Roster, sink: &mut impl Sink) {
        let is_over = |pid: &Pid| !self.open(*pid, roster).is_some_and(|process| process.is_plain_fork());
        let over: Vec<_> = self.live.keys().copied().filter(is_over).collect();
        over.into_iter().for_each(|pid| self.end(pid, sink));
    }
}
