//! Views of a recording that grows, at a pace that keeps their cost small.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{
    state::State,
    view::{Origin, Request, Scope, View},
};
use crate::{
    model::{FilterError, Recording},
    mutex::lock,
    report::{StackCache, Suppressions},
};

/// The next view waits for this many times the CPU time of the last: while the target makes calls, and while it
/// makes none. Only with thousands of leak sites does that slow the screen.
const BUSY_PACE: u32 = 10;
const IDLE_PACE: u32 = 300;
/// While it makes none, every second interval is enough.
const IDLE_WAIT: Duration = Duration::from_millis(750);
const MAX_WAIT: Duration = Duration::from_secs(10);

pub struct Feed {
    recording: Arc<Mutex<Recording>>,
    origin: Origin,
    /// The recording as it was when the user paused.
    paused: Option<Recording>,
    stacks: StackCache,
    last: Option<Built>,
}

#[derive(Clone, Copy)]
pub(super) struct Built {
    pub elapsed_ns: u64,
    pub calls: u64,
    pub cost: Duration,
}

impl Built {
    pub fn is_outdated(&self, elapsed_ns: u64, calls: u64) -> bool {
        let wait = if calls == self.calls { IDLE_WAIT.max(self.cost * IDLE_PACE) } else { self.cost * BUSY_PACE };
        Duration::from_nanos(elapsed_ns.abs_diff(self.elapsed_ns)) > wait.min(MAX_WAIT)
    }
}

impl Feed {
    pub fn new(recording: Arc<Mutex<Recording>>, origin: Origin, suppressions: Suppressions) -> Self {
        Self { recording, origin, paused: None, stacks: StackCache::new(suppressions), last: None }
    }

    /// Gives `state` a new view if the user has asked for something that its own lacks.
    pub fn serve(&mut self, state: &mut State) {
        let toggles = state.paused != self.paused.is_some();
        if toggles {
            self.paused = state.paused.then(|| lock(&self.recording).clone());
        }
        if toggles || !state.view.serves(state.request()) {
            state.refresh(self.view(state.request()));
        }
    }

    pub fn has_news(&self) -> bool {
        let (elapsed_ns, calls) = progress(&lock(&self.recording));
        self.paused.is_none() && self.last.is_none_or(|last| last.is_outdated(elapsed_ns, calls))
    }

    /// The recording is locked only during this call.
    pub fn view(&mut self, request: Request) -> View {
        let live = self.paused.is_none().then(|| lock(&self.recording));
        let recording = live.as_deref().or(self.paused.as_ref()).expect("it is paused or it is not");
        let (elapsed_ns, calls) = progress(recording);
        self.last = Some(Built { elapsed_ns, calls, cost: Duration::ZERO });
        View::new(recording, request, self.origin, &mut self.stacks)
    }

    /// Says what the last view cost, its sorting and first drawing included.
    pub fn charge(&mut self, cost: Duration) {
        self.last.iter_mut().for_each(|last| last.cost = cost);
    }

    /// A copy of the chosen part, to export.
    pub fn copy(&self, scope: Scope) -> Result<Recording, FilterError> {
        let mut copy = match &self.paused {
            Some(paused) => scope.of(paused)?.into_owned(),
            None => scope.of(&lock(&self.recording))?.into_owned(),
        };
        if self.origin == Origin::Live {
            copy.meta.run.ending.get_or_insert_with(|| "it was exported here, while tracing went on".into());
        }
        Ok(copy)
    }
}

fn progress(recording: &Recording) -> (u64, u64) {
    (recording.elapsed_ns(), recording.total.calls.values().map(|stats| stats.count).fold(0, u64::wrapping_add))
}
