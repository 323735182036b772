//! Detaches probes during a run, and remembers when.
//!
//! Detaching a probe also clears its breakpoint from any child that has inherited it and has no probes yet. That child
//! can then make the call and leave no sign of it. See `register_for_each_vma` in
//! <https://github.com/torvalds/linux/blob/v6.12/kernel/events/uprobes.c>.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use super::now_ns;
use crate::probes::{LinkKind, Links, turns::Work};

/// When probes were last detached.
static DONE_NS: AtomicU64 = AtomicU64::new(0);

/// Detaches on this thread, for probes that must be gone before anything else is done.
pub fn detach_now(links: Links) {
    if !links.is_empty() {
        links.detach_hazardous();
        note_done();
    }
}

fn note_done() {
    DONE_NS.fetch_max(now_ns(), Relaxed);
}

#[derive(Default)]
pub struct Detacher {
    /// Each detaching thread holds a clone of this until it is done.
    at_work: Arc<()>,
    /// Whether anyone was closing perf links at the last look. It is `None` on multi links, which are soon closed.
    others_were_at_work: Option<bool>,
}

impl Detacher {
    pub fn new(links: LinkKind) -> Self {
        Self { others_were_at_work: (links == LinkKind::Perf).then_some(false), ..Self::default() }
    }

    /// Notices the closing of another run's perf links, which goes on for minutes after that run has ended. It may be of
    /// the same functions, so it counts as a detach until the first look that finds it over.
    pub fn look_for_others(&mut self) {
        if let Some(were_at_work) = &mut self.others_were_at_work {
            let are_at_work = Work::Closing.is_under_way();
            if std::mem::replace(were_at_work, are_at_work) || are_at_work {
                note_done();
            }
        }
    }

    pub fn is_idle(&mut self) -> bool {
        Arc::get_mut(&mut self.at_work).is_some()
    }

    pub fn was_idle_since(&mut self, time_ns: u64) -> bool {
        self.look_for_others();
        self.is_idle() && DONE_NS.load(Relaxed) < time_ns
    }

    /// Detaches on a new thread, since the kernel takes tens of milliseconds over it.
    pub fn detach(&mut self, links: Links) -> Option<JoinHandle<()>> {
        if links.is_empty() { None } else { self.start(move || drop(links)) }
    }

    fn start(&mut self, detach: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
        let at_work = self.at_work.clone();
        let work = move || {
            detach();
            note_done();
            drop(at_work);
        };
        // If there is no thread to be had, the closure is dropped here, and the links with it.
        thread::Builder::new().name("detach".into()).spawn(work).inspect_err(|_| note_done()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_undisturbed_only_if_born_after_every_detach_has_ended() {
        let (mut detacher, (finish, slow)) = (Detacher::default(), std::sync::mpsc::channel());
        let first = detacher.start(move || slow.recv().unwrap()).unwrap();
        detacher.start(|| ()).unwrap().join().unwrap();
        let born_ns = now_ns();
        assert!(!detacher.was_idle_since(born_ns));
        finish.send(()).unwrap();
        first.join().unwrap();
        assert!(!detacher.was_idle_since(born_ns) && detacher.was_idle_since(now_ns() + 1));
    }
}
