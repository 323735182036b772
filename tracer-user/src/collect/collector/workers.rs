//! Follows workers: the forks of a process that has used CUDA, such as a data loader's.
//!
//! A worker cannot use CUDA until it execs, so it gets no probes. Setting or removing one would hold up every fork on
//! the machine. It keeps the breakpoints that it inherited, and the kernel runs no program for it at those.

use std::{collections::BTreeMap, sync::Arc};

use gputrace_ebpf::{control::UNPROBED, record::Kin};

use super::Collector;
use crate::{
    collect::{
        Sink,
        event::{self, Event},
        worker_rows::WorkerRows,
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
    /// What its workers have in common, as it was at the fork.
    description: Arc<event::Process>,
}

pub(super) struct Worker {
    pub parent: Pid,
    pub ancestor: Ancestor,
    /// It is opened when it is listed, unless it has exited by then.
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
    /// Those that have been listed, and that the sampler has not been given.
    unsampled: Vec<(ProcessId, Arc<Process>)>,
}

impl Collector {
    /// The workers that have been listed since the last call, with their rows.
    pub(crate) fn new_workers(&mut self) -> impl Iterator<Item = (ProcessId, Arc<Process>)> {
        self.workers.unsampled.drain(..)
    }

    /// The worker that a fork has made, if it is known to have made one.
    pub(super) fn worker_of(&self, fork: &Kin) -> Option<Worker> {
        let (parent, shares_memory) = (Pid(fork.parent), fork.header.flags & Kin::SHARES_MEMORY != 0);
        let ancestor = match self.tracees.get(usize::from(fork.header.process)) {
            // A child that shares the memory shares the driver's state too, and is no copy of it.
            Some(tracee) if shares_memory || !tracee.had_used_cuda(fork.generation, fork.time_ns) => return None,
            Some(tracee) => self.as_ancestor(tracee.id)?,
            None => self.workers.live.get(&parent)?.ancestor.clone(),
        };
        Some(Worker { awaits_listing: !shares_memory, ..Worker::new(parent, ancestor, fork.time_ns) })
    }

    /// Tells from `/proc` whether a child is a worker of the probed process `id`. This serves where no call has shown
    /// it: for forks from before the attach, and without return probes.
    pub(super) fn ancestor_by_proc(&mut self, child: &Process, id: ProcessId) -> Option<Ancestor> {
        let ancestor = self.as_ancestor(id).filter(|ancestor| child.inherited_driver_from(&ancestor.process))?;
        self.tracees[usize::from(id.0)].look_for_cuda_use(&self.tracer).then_some(ancestor)
    }

    /// `None` if its forks need probes in any case.
    fn as_ancestor(&self, id: ProcessId) -> Option<Ancestor> {
        let tracee = Some(&self.tracees[usize::from(id.0)]).filter(|it| !it.forks_need_probes(&self.tracer))?;
        let event::Process { command, rank, hostname, visible_devices, .. } = tracee.description();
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
        Some(Ancestor { id, process: tracee.process.clone(), description: Arc::new(description) })
    }

    pub(super) fn add_worker(&mut self, pid: Pid, worker: Worker, sink: &mut impl Sink) {
        // Its ancestor is listed with it, and so keeps its number for good.
        self.tracees[usize::from(worker.ancestor.id.0)].introduce(sink);
        self.end_worker(pid, sink);
        self.workers.live.insert(pid, worker);
    }

    /// Takes on a child that was there before, if it is a worker. Otherwise the child is given back.
    pub(super) fn add_found_worker(&mut self, child: Process, parent: Pid, sink: &mut impl Sink) -> Option<Process> {
        let pid = child.pid();
        let id = self.running(parent).or_else(|| Some(self.workers.live.get(&parent)?.ancestor.id));
        let Some(ancestor) = id.and_then(|id| self.ancestor_by_proc(&child, id)) else { return Some(child) };
        // An exec is reported from now on, and the second look finds one that came just before.
        if self.tracer.maps.watch(pid, ProcessId(UNPROBED)).is_err() || !child.is_plain_fork() {
            self.tracer.maps.unwatch(pid, ProcessId(UNPROBED));
            return Some(child);
        }
        self.add_worker(pid, Worker { process: Some(Arc::new(child)), ..Worker::new(parent, ancestor, 0) }, sink);
        self.list_worker(pid, sink);
        None
    }

    /// Lists the workers that had not exec'd by `complete_to_ns`, and are old enough.
    pub(super) fn tend_workers(&mut self, complete_to_ns: u64, sink: &mut impl Sink) {
        let is_due = |worker: &Worker| worker.awaits_listing && worker.born_ns + LISTING_AGE_NS < complete_to_ns;
        let due: Vec<_> = self.workers.live.iter().filter(|(_, worker)| is_due(worker)).map(|(pid, _)| *pid).collect();
        for pid in due {
            let process = self.open_worker(pid);
            self.workers.live.entry(pid).and_modify(|worker| worker.process = process);
            self.list_worker(pid, sink);
        }
    }

    /// `None` if it exited before it could be opened.
    fn open_worker(&self, pid: Pid) -> Option<Arc<Process>> {
        let worker = self.workers.live.get(&pid)?;
        let is_it = |_: &Process| self.still_runs(pid, worker.born_ns);
        worker.process.clone().or_else(|| Process::open(pid).ok().filter(is_it).map(Arc::new))
    }

    fn list_worker(&mut self, pid: Pid, sink: &mut impl Sink) {
        let Workers { live, rows, unsampled } = &mut self.workers;
        let Some(worker) = live.get_mut(&pid).filter(|worker| worker.awaits_listing) else { return };
        worker.awaits_listing = false;
        self.children.summary.workers += 1;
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

    /// For one that has exited. It is listed even if it was too brief to be sampled.
    pub(super) fn end_worker(&mut self, pid: Pid, sink: &mut impl Sink) {
        self.list_worker(pid, sink);
        self.remove_worker(pid);
    }

    /// For one that has exec'd, and so is no worker any more.
    pub(super) fn remove_worker(&mut self, pid: Pid) -> Option<Worker> {
        let worker = self.workers.live.remove(&pid)?;
        worker.row.into_iter().for_each(|id| self.workers.rows.release(id));
        Some(worker)
    }

    /// Ends those whose exit or exec may have been among notices that were lost.
    pub(super) fn check_workers(&mut self, sink: &mut impl Sink) {
        let is_over = |pid: &Pid| !self.open_worker(*pid).is_some_and(|process| process.is_plain_fork());
        let over: Vec<_> = self.workers.live.keys().copied().filter(is_over).collect();
        over.into_iter().for_each(|pid| self.end_worker(pid, sink));
    }
}
