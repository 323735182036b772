//! Holds what the perf links of one attachment share, until the last of them is closed.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
};

use super::{turns::Work, urgency};
use crate::{symbols::FileId, sys::perf, target::Pid};

pub(super) struct Group {
    /// Whenever a thread is given a processor, the kernel visits each of its events that is not in another's group, even a
    /// disabled one. A thousand would add 18 µs to every wake-up of the main thread. See `visit_groups_merge` in
    /// <https://github.com/gregkh/linux/blob/v6.1.176/kernel/events/core.c>.
    leader: File,
    /// It tells every gputrace that the file has return probes.
    announcement: Option<File>,
}

impl Group {
    /// `returns_in` is the probed file, if these are return probes.
    pub fn new(pid: Pid, returns_in: Option<FileId>) -> io::Result<Self> {
        let announcement = returns_in.and_then(|file| Work::ProbingReturns(file).announce());
        let group = Self { leader: perf::open_leader(pid.0)?, announcement };
        group.descriptors().for_each(|fd| urgency::note_shared(fd, true));
        Ok(group)
    }

    pub fn leader(&self) -> BorrowedFd<'_> {
        self.leader.as_fd()
    }

    fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.announcement.iter().chain([&self.leader]).map(File::as_raw_fd)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.descriptors().for_each(|fd| urgency::note_shared(fd, false));
    }
}
