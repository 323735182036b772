//! Records which job traces each process, so that none is traced twice or in the wrong job.
//!
//! A process reaches a job in two ways: the scout finds it, or the job's session follows it as a child. Both ask here.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use super::identity::Identity;
use crate::{
    collect::Ownership,
    mutex::lock,
    target::{Pid, Process, find},
};

#[derive(Clone, Default)]
pub struct Owners(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    claims: BTreeMap<Pid, Claim>,
    returned: Vec<Returned>,
}

struct Claim {
    job: Identity,
    made: Instant,
    /// Whether the scout has found CUDA in it. A job also follows children that have none.
    has_cuda: bool,
}

/// A process that a job has given back, and that the scout must look at again.
pub struct Returned {
    pub pid: Pid,
    /// Whether it has loaded CUDA, and could not be traced.
    pub has_failed: bool,
}

impl Table {
    /// Returns the claim on a process. It is the given job's, unless another came first.
    fn claim(&mut self, pid: Pid, job: &Identity) -> &mut Claim {
        self.claims.entry(pid).or_insert_with(|| Claim { job: job.clone(), made: Instant::now(), has_cuda: false })
    }

    /// Gives a process back, unless another job has it.
    fn release(&mut self, pid: Pid, job: &Identity, has_failed: bool) {
        if self.claims.get(&pid).is_none_or(|claim| claim.job == *job) {
            let has_cuda = self.claims.remove(&pid).is_some_and(|claim| claim.has_cuda);
            self.returned.push(Returned { pid, has_failed: has_failed && has_cuda });
        }
    }
}

impl Owners {
    /// Returns the job that has the process. Failing that, it is the job of its nearest traced ancestor if it may belong
    /// to that, and else one of its own identity.
    pub fn job_for(&self, process: &Process) -> Identity {
        let owner = |pid| lock(&self.0).claims.get(&pid).map(|claim| claim.job.clone());
        owner(process.pid()).unwrap_or_else(|| {
            let own = Identity::of(process);
            find::lineage(process.pid()).find_map(owner).filter(|job| job.admits(&own)).unwrap_or(own)
        })
    }

    /// Records that a process with CUDA is being handed to a job.
    pub fn assign(&self, pid: Pid, job: &Identity) {
        lock(&self.0).claim(pid, job).has_cuda = true;
    }

    /// Returns what the session of a job claims its processes through.
    pub fn ownership(&self, job: &Identity) -> Arc<dyn Ownership> {
        Arc::new(Owner { owners: self.clone(), job: job.clone() })
    }

    /// Gives back every process of a job whose session has ended.
    pub fn release_all(&self, job: &Identity, has_failed: bool) {
        let mut table = lock(&self.0);
        let pids: Vec<_> = table.claims.keys().copied().collect();
        pids.into_iter().for_each(|pid| table.release(pid, job, has_failed));
    }

    pub fn take_returned(&self) -> Vec<Returned> {
        std::mem::take(&mut lock(&self.0).returned)
    }

    /// Forgets the processes that a listing from `listed` lacks, except those that may have been born since.
    pub fn forget_ended(&self, listed: Instant, is_listed: impl Fn(Pid) -> bool) {
        lock(&self.0).claims.retain(|pid, claim| is_listed(*pid) || claim.made >= listed);
    }
}

struct Owner {
    owners: Owners,
    job: Identity,
}

impl Ownership for Owner {
    fn claim(&self, process: &Process) -> bool {
        let (pid, belongs) = (process.pid(), self.job.admits(&Identity::of(process)));
        let mut table = lock(&self.owners.0);
        if !belongs {
            table.release(pid, &self.job, false);
        }
        belongs && table.claim(pid, &self.job).job == self.job
    }

    fn give_up(&self, pid: Pid) {
        lock(&self.owners.0).release(pid, &self.job, true);
    }
}
