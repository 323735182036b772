//! Raises gputrace's own resource limits. The command of `run` is forked before that, and keeps those that it was given.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The kernel's default for `fs.nr_open`, above which not even root can raise the limit on open files.
const MOST_FILES: u64 = 1 << 20;

/// A run holds every library of its processes open, and on perf links some 2,000 descriptors for each process of PyTorch.
/// The kernel's default for the hard limit is 4,096.
pub fn raise_open_files() {
    raise(Resource::Nofile, getrlimit(Resource::Nofile).maximum.map(|hard| hard.max(MOST_FILES)));
}

/// Before Linux 5.11, BPF maps and programs count against the limit on locked memory, over all of a user's processes. So
/// even the small ones that test for features can fail.
pub fn raise_locked_memory() {
    raise(Resource::Memlock, None);
}

/// Without `CAP_SYS_RESOURCE`, a limit rises only as far as the hard one.
fn raise(resource: Resource, wanted: Option<u64>) {
    let set = |limit| setrlimit(resource, Rlimit { current: limit, maximum: limit });
    let _ = set(wanted).or_else(|_| set(getrlimit(resource).maximum));
}
