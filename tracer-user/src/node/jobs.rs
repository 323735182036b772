//! Gives each process that is found to the session of its job, and starts and ends those sessions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    archive::Archive,
    board::Board,
    identity::{Identity, describe},
    scout::Scout,
};
use crate::{
    mutex::lock,
    session::{Remote, Supervisor, say},
    target::{Pid, Process, find},
};

/// Each job has programs, maps and threads of its own, so that nothing of it outlasts it.
const MAX_JOBS: usize = 64;
/// A job without processes is kept for this long, for a last scrape and for the next process of a script.
const LINGER: Duration = Duration::from_secs(10);
/// A job's session begins anew once this many of its processes have ended, since it remembers each.
const MAX_ENDED: usize = 256;
/// How long a process waits that could not be traced, or for which there was no room.
const AFTER_FAILURE: Duration = Duration::from_secs(600);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

struct Job {
    name: String,
    remote: Remote,
    thread: JoinHandle<()>,
    /// The processes that it has been given or has followed, and that may still run.
    given: BTreeSet<Pid>,
    adoptions: u64,
    busy: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Tracing,
    Renewing,
    Ending,
}

pub struct Jobs {
    supervisor: Supervisor,
    board: Arc<Board>,
    archive: Arc<Archive>,
    scout: Scout,
    jobs: BTreeMap<Identity, Job>,
    started: u64,
    /// The processes for whose job there has been no room.
    pub left_out: BTreeSet<Pid>,
}

impl Jobs {
    pub fn new(supervisor: Supervisor, board: Arc<Board>, archive: Arc<Archive>) -> Self {
        let (scout, jobs, left_out) = Default::default();
        Self { supervisor, board, archive, scout, jobs, started: 0, left_out }
    }

    pub fn tend(&mut self) {
        self.jobs.values_mut().for_each(|job| job.tend(&self.scout));
        for (_, job) in self.jobs.extract_if(.., |_, job| job.thread.is_finished()) {
            let rest = if job.state == State::Renewing { Duration::ZERO } else { AFTER_FAILURE };
            job.given.into_iter().for_each(|pid| self.scout.retry(pid, rest));
        }
        self.scout.search().into_iter().for_each(|process| self.place(process));
        self.left_out.retain(|pid| self.scout.knows(*pid));
    }

    fn place(&mut self, process: Process) {
        let pid = process.pid();
        let owner =
            |pid| self.jobs.iter().find(|(_, job)| job.given.contains(&pid)).map(|(identity, _)| identity.clone());
        let identity = find::lineage(pid).find_map(owner).unwrap_or_else(|| Identity::of(&process));
        if !self.jobs.contains_key(&identity) {
            if self.jobs.len() == MAX_JOBS {
                if self.left_out.insert(pid) {
                    say(format_args!("PID {pid} is left out for now: {MAX_JOBS} jobs are being traced"));
                }
                return self.scout.retry(pid, AFTER_REFUSAL);
            }
            match self.start(&identity, pid) {
                Ok(job) => drop(self.jobs.insert(identity.clone(), job)),
                Err(error) => say(format_args!("PID {pid} is left out for now: {error}")),
            }
        }
        self.left_out.remove(&pid);
        let Some(job) = self.jobs.get_mut(&identity).filter(|job| job.state == State::Tracing) else {
            return self
                .scout
                .retry(pid, if self.jobs.contains_key(&identity) { Duration::ZERO } else { AFTER_FAILURE });
        };
        job.given.insert(pid);
        job.adoptions += 1;
        job.remote.adopt(process);
    }

    fn start(&mut self, identity: &Identity, pid: Pid) -> std::io::Result<Job> {
        self.started += 1;
        let (labels, number) = (identity.labels(), self.started);
        let (name, archive, board) = (describe(&labels), self.archive.clone(), self.board.clone());
        let (kept, own) = (name.clone(), name.clone());
        let (remote, trace) =
            self.supervisor.job(name.clone(), move |recording, it| archive.keep(&kept, recording, it));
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
        Ok(Job {
            name,
            remote,
            thread,
            given: BTreeSet::new(),
            adoptions: 0,
            busy: Instant::now(),
            state: State::Tracing,
        })
    }

    pub fn save_all(&self) {
        self.jobs.values().for_each(|job| job.remote.save());
    }

    /// Stops every job, and waits until their probes are gone.
    pub fn finish(self, reason: &str) {
        self.jobs.values().for_each(|job| job.remote.stop(reason));
        self.jobs.into_values().for_each(|job| drop(job.thread.join()));
    }
}

impl Job {
    fn tend(&mut self, scout: &Scout) {
        let status = lock(&self.remote.status).clone();
        self.given.retain(|pid| scout.knows(*pid));
        self.given.extend(&status.followed);
        if !status.followed.is_empty() || status.adoptions != self.adoptions {
            self.busy = Instant::now();
        }
        let (state, reason) = match self.state {
            State::Tracing if status.ended >= MAX_ENDED => (State::Renewing, "its record is begun anew"),
            State::Tracing if self.busy.elapsed() > LINGER => (State::Ending, "its processes have ended"),
            _ => return,
        };
        self.state = state;
        self.remote.stop(reason);
        say(format_args!("{}: {reason}", self.name));
    }
}
