//! Reports of a recording that grows, at a pace that keeps their cost small.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    model::Recording,
    report::{Report, StackCache, Suppressions},
};

/// The next report waits for this many times the CPU time of the last: while the target makes calls, and while it
/// makes none. Only with thousands of leak sites is that longer than an interval.
const BUSY_PACE: u32 = 10;
const IDLE_PACE: u32 = 300;
const MAX_WAIT: Duration = Duration::from_secs(10);

pub struct Feed {
    recording: Arc<Mutex<Recording>>,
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
        let wait = self.cost * if calls == self.calls { IDLE_PACE } else { BUSY_PACE };
        Duration::from_nanos(elapsed_ns.abs_diff(self.elapsed_ns)) > wait.min(MAX_WAIT)
    }
}

impl Feed {
    /// With its first report.
    pub fn new(recording: Arc<Mutex<Recording>>, suppressions: Suppressions) -> (Self, Report) {
        let mut feed = Self { recording, stacks: StackCache::new(suppressions), last: None };
        let report = feed.newer().expect("the first report waits for nothing");
        (feed, report)
    }

    /// The recording is locked only during this call.
    pub fn newer(&mut self) -> Option<Report> {
        let recording = self.recording.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed_ns = recording.elapsed_ns();
        let calls = recording.total.calls.values().map(|stats| stats.count).fold(0, u64::wrapping_add);
        if self.last.is_some_and(|last| !last.is_outdated(elapsed_ns, calls)) {
            return None;
        }
        let start = cpu_time();
        let report = Report::live(&recording, &mut self.stacks);
        self.last = Some(Built { elapsed_ns, calls, cost: cpu_time().saturating_sub(start) });
        Some(report)
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
