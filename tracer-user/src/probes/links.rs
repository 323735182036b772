//! Owns the BPF links of attached probes, and closes them: multi links side by side, and perf links from one queue.

use std::{
    os::fd::{AsRawFd, OwnedFd},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use gputrace_ebpf::control::Cookie;

use super::{
    group::Group,
    holder,
    turns::{self, Work},
    urgency::{self, Urgency},
};
use crate::{mutex::lock, sys::shield, target::Pid};

/// Closing a multi link waits for an RCU grace period, and several threads can wait for the same one. See
/// `uprobe_unregister_sync` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.
const DETACH_THREADS: usize = 32;

/// The links that were dropped while a debugger was attached. If gputrace exits first, the holder closes them.
static PARKED: Mutex<Vec<Link>> = Mutex::new(Vec::new());

/// The perf links that are being closed. The kernel closes one at a time, so more than one thread would gain little,
/// and would upset the order. If gputrace exits first, the holder closes the rest.
static QUEUE: Mutex<Queue> = Mutex::new(Queue { links: Vec::new(), has_closer: false });

struct Queue {
    /// The most urgent is the last.
    links: Vec<Queued>,
    has_closer: bool,
}

struct Queued {
    link: Link,
    /// The target is in danger until it is closed.
    is_hazard: bool,
    urgency: Urgency,
    /// If a thread waits for this link, it waits for this to be dropped.
    waiter: Option<mpsc::Sender<()>>,
}

impl Queued {
    /// The lowest is closed first. Most hazards are those of return probes, even an ended process's.
    fn rank(&self) -> impl Ord + use<> {
        let danger = [self.is_hazard, self.is_hazard && self.link.on_return].map(std::cmp::Reverse);
        (danger, self.urgency.is_gone, self.waiter.is_none(), self.urgency)
    }
}

impl Queue {
    fn add(links: Vec<Link>, is_hazard: bool, waiter: Option<mpsc::Sender<()>>) {
        if links.is_empty() {
            return;
        }
        let queued =
            |link: Link| Queued { is_hazard, urgency: Urgency::of(link.fd.as_raw_fd()), link, waiter: waiter.clone() };
        let mut queue = lock(&QUEUE);
        queue.links.extend(links.into_iter().map(queued));
        queue.links.sort_by_key(|it| std::cmp::Reverse(it.rank()));
        let needs_closer = !std::mem::replace(&mut queue.has_closer, true);
        drop(queue);
        if needs_closer && thread::Builder::new().name("detach".into()).spawn(Self::close_all).is_err() {
            Self::close_all();
        }
    }

    fn close_all() {
        let _announcement = Work::Closing.announce();
        while let Some(Queued { link, waiter, .. }) = Self::next() {
            turns::give_way();
            link.close();
            drop(waiter);
        }
    }

    fn next() -> Option<Queued> {
        let mut queue = lock(&QUEUE);
        let next = queue.links.pop();
        queue.has_closer = next.is_some();
        next
    }
}

/// A set of attached probes. Dropping it detaches them, and so does gputrace's death, unless a debugger is attached:
/// see `holder.rs`.
#[derive(Default)]
pub struct Links(Vec<Link>);

struct Link {
    fd: OwnedFd,
    /// Only a perf link has one.
    group: Option<Arc<Group>>,
    pid: Pid,
    /// A return probe shares its breakpoint with an entry probe, so it can go at any time.
    on_return: bool,
}

impl Link {
    fn is_perf(&self) -> bool {
        self.group.is_some()
    }

    fn must_stay(&self) -> bool {
        !self.on_return && holder::ptracer(Some(self.pid)).is_some()
    }

    fn close(self) {
        if self.must_stay() {
            lock(&PARKED).push(self);
        } else {
            shield::close(self.fd);
        }
    }
}

impl Links {
    pub(super) fn push_multi(&mut self, fd: OwnedFd, pid: Pid, on_return: bool) {
        self.0.push(Link { fd, group: None, pid, on_return });
    }

    /// `fd` is a perf event, or a BPF link that holds one.
    pub(super) fn push_perf(&mut self, fd: OwnedFd, group: Arc<Group>, pid: Pid, cookie: Cookie, on_return: bool) {
        urgency::note_link(fd.as_raw_fd(), pid, cookie, on_return);
        self.0.push(Link { fd, group: Some(group), pid, on_return });
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of perf links, each of which takes tens of milliseconds to close.
    pub fn slow(&self) -> usize {
        self.0.iter().filter(|link| link.is_perf()).count()
    }

    /// As dropping them, but it does not wait for the perf links.
    pub(crate) fn detach_in_background(mut self) {
        Queue::add(self.take_slow(), false, None);
    }

    /// As dropping them, but ahead of all other perf links, and with the return probes first.
    pub(crate) fn detach_hazardous(mut self) {
        self.close_all(true);
    }

    fn close_all(&mut self, is_hazard: bool) {
        let (waiter, closed) = mpsc::channel();
        Queue::add(self.take_slow(), is_hazard, Some(waiter));
        let helpers = self.0.len().min(DETACH_THREADS).saturating_sub(1);
        let links = Mutex::new(std::mem::take(&mut self.0));
        let close_all = || std::iter::from_fn(|| lock(&links).pop()).for_each(Link::close);
        thread::scope(|scope| {
            // If no thread can be started, this one closes them all.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, close_all)));
            close_all();
        });
        let _ = closed.recv();
    }

    fn take_slow(&mut self) -> Vec<Link> {
        self.0.extract_if(.., |link| link.is_perf()).collect()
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
        self.close_all(false);
    }
}
