//! Owns the BPF links of attached probes, and closes them in parallel.

use std::{os::fd::OwnedFd, sync::Mutex, thread};

use super::holder;
use crate::{mutex::lock, target::Pid};

/// Closing a link waits for an RCU grace period, and several threads can wait for the same one. See
/// `uprobe_unregister_sync` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
const DETACH_THREADS: usize = 32;

/// The links that were dropped while a debugger was attached. If gputrace exits first, the holder closes them.
static PARKED: Mutex<Vec<Link>> = Mutex::new(Vec::new());

/// A set of attached probes. Dropping it detaches them, and so does gputrace's death, unless a debugger is attached:
/// see `holder.rs`.
#[derive(Default)]
pub struct Links(Vec<Link>);

struct Link {
    handle: Handle,
    pid: Pid,
    /// A return probe shares its breakpoint with an entry probe, so it can go at any time.
    on_return: bool,
}

#[expect(dead_code, reason = "held to be dropped")]
pub(super) enum Handle {
    Multi(OwnedFd),
    Perf(OwnedFd),
}

impl Link {
    fn must_stay(&self) -> bool {
        !self.on_return && holder::ptracer(Some(self.pid)).is_some()
    }

    fn close(self) {
        if self.must_stay() {
            lock(&PARKED).push(self);
        }
    }
}

impl Links {
    pub(super) fn push(&mut self, handle: Handle, pid: Pid, on_return: bool) {
        self.0.push(Link { handle, pid, on_return });
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of perf links, each of which takes tens of milliseconds to close.
    pub fn slow(&self) -> usize {
        self.0.iter().filter(|link| matches!(link.handle, Handle::Perf(_))).count()
    }

    /// The links that were kept for a debugger which has since left.
    pub(crate) fn unpark() -> Self {
        let mut parked = lock(&PARKED);
        parked.sort_by_key(|link| link.pid);
        let mut pids: Vec<_> = parked.iter().map(|link| link.pid).collect();
        pids.dedup();
        pids.retain(|pid| holder::ptracer(Some(*pid)).is_none());
        Self(parked.extract_if(.., |link| pids.contains(&link.pid)).collect())
    }

    /// Whether any links are being kept for a debugger, of the given process or of any.
    pub(crate) fn are_parked(pid: Option<Pid>) -> bool {
        lock(&PARKED).iter().any(|link| pid.is_none_or(|pid| pid == link.pid))
    }
}

impl FromIterator<Self> for Links {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        Self(parts.into_iter().flat_map(|mut part| std::mem::take(&mut part.0)).collect())
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let helpers = self.0.len().min(DETACH_THREADS).saturating_sub(1);
        let links = Mutex::new(std::mem::take(&mut self.0));
        let close_all = || std::iter::from_fn(|| lock(&links).pop()).for_each(Link::close);
        thread::scope(|scope| {
            // If no thread can be started, this one closes them all.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, close_all)));
            close_all();
        });
    }
}
