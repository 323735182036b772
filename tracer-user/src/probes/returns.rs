//! Tracks the return probes of all processes, so that they can all be removed at once.
//!
//! The kernel replaces a return address wherever a breakpoint is hit on an instruction that has a return probe, even if
//! that probe is for another process. So a process that must have none is safe only if no other has any. See
//! `handler_chain` in <https://github.com/gregkh/linux/blob/v6.12.122/kernel/events/uprobes.c>.

use std::sync::{Arc, Mutex, Weak};

use super::Links;
use crate::mutex::lock;

/// One process's return probes, which [`Returns::give_up`] may take.
#[derive(Default)]
pub(super) struct Revocable(Arc<Mutex<Links>>);

impl Revocable {
    /// Holds links that [`Returns::give_up`] leaves alone.
    pub fn unlisted(links: Links) -> Self {
        Self(Arc::new(Mutex::new(links)))
    }

    pub fn take(&self) -> Links {
        std::mem::take(&mut lock(&self.0))
    }
}

#[derive(Default)]
pub struct Returns {
    all: Vec<Weak<Mutex<Links>>>,
    given_up: bool,
}

impl Returns {
    pub(super) fn keep(&mut self, links: Links) -> Revocable {
        let links = Arc::new(Mutex::new(links));
        self.all.retain(|links| links.strong_count() != 0);
        self.all.push(Arc::downgrade(&links));
        Revocable(links)
    }

    pub fn give_up(&mut self) -> Links {
        self.given_up = true;
        self.all.drain(..).filter_map(|links| Some(Revocable(links.upgrade()?).take())).collect()
    }

    pub fn are_given_up(&self) -> bool {
        self.given_up
    }
}
