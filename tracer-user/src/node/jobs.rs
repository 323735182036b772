//! Gives each process that is found to the session of its job, and starts and ends those sessions.

use std::{
    collections::BTreeMap,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    archive::Archive,
    board::Board,
    identity::{Identity, describe},
    owners::{Owners, Returned},
    scout::Scout,
};
use crate::{
    mutex::lock,
    session::{Remote, Status, Supervisor, say},
    target::{Pid, Process},
};

/// Each job has programs, maps and threads of its own, so that nothing of it outlasts it.
const MAX_JOBS: usize = 64;
/// A job without processes is kept for this long, for a last scrape and for the next process of a script.
const LINGER: Duration = Duration::from_secs(10);
/// A job's session begins anew once this many of its processes have ended, since it remembers each.
const MAX_ENDED: usize = 256;
/// A process that could not be traced is tried again after a time that doubles, from the first of these to the second.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(600);
/// How long a process waits for whose job there was no room.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

struct Job {
    name: String,
    remote: Remote,
    thread: JoinHandle<()>,
    adoptions: u64,
    busy: Instant,
    /// Whether its session has been asked to stop.
    is_ending: bool,
}

pub struct Jobs {
    supervisor: Supervisor,
    board: Arc<Board>,
    archive: Arc<Archive>,
    scout: Scout,
    owners: Owners,
    jobs: BTreeMap<Identity, Job>,
    started: u64,
    /// The processes that have loaded CUDA and are not traced, each with how often an attempt to trace it has failed.
    left_out: BTreeMap<Pid, u32>,
}

impl Jobs {
    pub fn new(supervisor: Supervisor, board: Arc<Board>, archive: Arc<Archive>) -> Self {
        let (scout, owners, jobs, left_out) = Default::default();
        Self { supervisor, board, archive, scout, owners, jobs, started: 0, left_out }
    }

    /// Counts the processes for whose job there is no room, or that could not be traced.
    pub fn left_out(&self) -> usize {
        self.left_out.len()
    }

    pub fn tend(&mut self) {
        for job in self.jobs.values_mut() {
            let status = lock(&job.remote.status).clone();
            self.left_out.retain(|pid, _| !status.followed.contains(pid));
            job.tend(&status);
        }
        for (identity, job) in self.jobs.extract_if(.., |_, job| job.thread.is_finished()) {
            // A session that ends without having been asked to has failed.
            self.owners.release_all(&identity, !job.is_ending);
        }
        for Returned { pid, has_failed } in self.owners.take_returned() {
            if has_failed { self.back_off(pid) } else { self.scout.retry(pid, Duration::ZERO) }
        }
        let (listed, found) = (Instant::now(), self.scout.search());
        self.owners.forget_ended(listed, |pid| self.scout.knows(pid));
        self.left_out.retain(|pid, _| self.scout.knows(*pid));
        found.into_iter().for_each(|process| self.place(process));
    }

    fn place(&mut self, process: Process) {
        let (pid, identity) = (process.pid(), self.owners.job_for(&process));
        if !self.jobs.contains_key(&identity) {
            if self.jobs.len() == MAX_JOBS {
                return self.refuse(pid);
            }
            match self.start(&identity, pid) {
                Ok(job) => drop(self.jobs.insert(identity.clone(), job)),
                Err(error) => {
                    say(format_args!("PID {pid} is left out for now: {error}"));
                    return self.back_off(pid);
                }
            }
        }
        // A session that is ending takes no process, and the next one of its job will.
        let Some(job) = self.jobs.get_mut(&identity).filter(|job| !job.is_ending) else {
            return self.scout.retry(pid, Duration::ZERO);
        };
        self.owners.assign(pid, &identity);
        job.adoptions += 1;
        job.remote.adopt(process);
    }

    /// Leaves out a process for whose job there is no room.
    fn refuse(&mut self, pid: Pid) {
        if self.left_out.insert(pid, 0).is_none() {
            say(format_args!("PID {pid} is left out for now: {MAX_JOBS} jobs are being traced"));
        }
        self.scout.retry(pid, AFTER_REFUSAL);
    }

    /// Leaves out a process that could not be traced.
    fn back_off(&mut self, pid: Pid) {
        let failures = self.left_out.entry(pid).or_default();
        self.scout.retry(pid, (FIRST_RETRY * 2u32.saturating_pow(*failures)).min(LAST_RETRY));
        *failures += 1;
    }

    fn start(&mut self, identity: &Identity, pid: Pid) -> std::io::Result<Job> {
        self.started += 1;
        let (labels, number) = (identity.labels(), self.started);
        let (name, archive, board) = (describe(&labels), self.archive.clone(), self.board.clone());
        let (kept, own) = (name.clone(), name.clone());
        let (remote, trace) =
            self.supervisor.job(name.clone(), self.owners.ownership(identity), move |recording, it| {
                archive.keep(&kept, recording, it)
            });
        self.board.add(number, labels, remote.clone());
        let work = move || {
            if let Err(error) = trace() {
                say(format_args!("{own}: cannot be traced: {error:#}"));
            }
            board.retire(number);
            crate::sys::memory::trim_heap();
        };
        let thread =
            thread::Builder::new().name("job".into()).spawn(work).inspect_err(|_| self.board.retire(number))?;
        say(format_args!("{name}: found PID {pid}"));
        Ok(Job { name, remote, thread, adoptions: 0, busy: Instant::now(), is_ending: false })
    }

    pub fn save_all(&self) {
        self.jobs.values().for_each(|job| job.remote.save());
    }

    /// Stops every job, and waits until their probes are gone, or on perf links switched off.
    pub fn finish(self, reason: &str) {
        self.jobs.values().for_each(|job| job.remote.stop(reason));
        self.jobs.into_values().for_each(|job| drop(job.thread.join()));
    }
}

impl Job {
    fn tend(&mut self, status: &Status) {
        if !status.followed.is_empty() || status.adoptions != self.adoptions {
            self.busy = Instant::now();
        }
        let reason = match self.is_ending {
            false if status.ended >= MAX_ENDED => "its record is begun anew",
            false if self.busy.elapsed() > LINGER => "its processes have ended",
            _ => return,
        };
        self.is_ending = true;
        self.remote.stop(reason);
        say(format_args!("{}: {reason}", self.name));
    }
}
