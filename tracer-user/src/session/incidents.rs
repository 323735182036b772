//! Notices what a job of `attach --all` is worth a capture for, and takes a dump to go with it.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    sync::Arc,
    time::Duration,
};

use super::{Session, capture_writer::CaptureWriter};
use crate::{collect::now_ns, target::Pid};

/// The least time between two captures of one job for the same kind of incident. A job may search for its batch size by
/// running out of memory, and when one rank is killed the others follow.
const REPEAT_NS: u64 = 600_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Incident {
    OutOfMemory,
    /// The job has done no work, and a call has not returned in that time.
    Blocked,
    /// The job has done no work. It hangs only if the dump shows that its ranks wait for each other.
    Silent,
    Killed {
        pid: Pid,
        signal: i32,
    },
    /// gputrace has received SIGUSR1.
    Requested,
}

pub(super) struct Incidents {
    hang_ns: u64,
    keep: Arc<dyn Fn(Incident) + Send + Sync>,
    /// Those whose dump is being taken.
    pending: Vec<Incident>,
    /// When each kind last began.
    began_ns: HashMap<Discriminant<Incident>, u64>,
    /// The start of the latest call, and of the latest silence, that has been taken for a hang.
    blocked_ns: Option<u64>,
    silent_ns: Option<u64>,
}

impl Incidents {
    pub fn new(hang_after: Duration, keep: Arc<dyn Fn(Incident) + Send + Sync>) -> Self {
        let (hang_ns, pending, began_ns) = (hang_after.as_nanos() as u64, Vec::new(), HashMap::new());
        Self { hang_ns, keep, pending, began_ns, blocked_ns: None, silent_ns: None }
    }

    /// Returns whether the incident is to have a capture.
    fn begin(&mut self, incident: Incident, now_ns: u64) -> bool {
        let is_limited = !matches!(incident, Incident::Requested | Incident::Silent);
        let is_repeat = self.began_ns.get(&discriminant(&incident)).is_some_and(|ns| ns + REPEAT_NS > now_ns);
        if (is_limited && is_repeat) || self.pending.contains(&incident) {
            return false;
        }
        self.began_ns.insert(discriminant(&incident), now_ns);
        self.pending.push(incident);
        true
    }

    /// Begins the incident of a hang, if there is one that has had no capture. `silent_ns` is when the job last worked, and
    /// `blocked_ns` is when its latest open call began. Each is `None` unless that was `--hang-after` ago.
    fn begin_hang(&mut self, silent_ns: Option<u64>, blocked_ns: Option<u64>, now_ns: u64) -> Option<Incident> {
        // One thread may wait for any time while others work.
        silent_ns?;
        let is_new_silence = silent_ns > self.silent_ns;
        self.silent_ns = self.silent_ns.max(silent_ns);
        if blocked_ns.is_none() {
            return (is_new_silence && self.begin(Incident::Silent, now_ns)).then_some(Incident::Silent);
        }
        // A hang that comes too soon after another has its capture later, if it lasts.
        (blocked_ns > self.blocked_ns && self.begin(Incident::Blocked, now_ns)).then(|| {
            self.blocked_ns = blocked_ns;
            Incident::Blocked
        })
    }

    fn hand_over(&mut self, capture: &CaptureWriter) {
        for incident in self.pending.drain(..) {
            let keep = self.keep.clone();
            capture.then(move || keep(incident));
        }
    }
}

impl Session {
    pub(super) fn begin_incident(&mut self, incident: Incident) {
        if self.supervision.as_mut().is_some_and(|it| it.incidents.begin(incident, now_ns())) {
            self.dump_for(incident);
        }
    }

    fn dump_for(&mut self, incident: Incident) {
        match incident {
            // A server falls silent often, and a census is too much for that.
            Incident::Silent => self.dumps.are_threads_wanted = true,
            _ => self.dumps.is_wanted = true,
        }
        self.poll_collector();
        self.tend_dumps();
    }

    /// Call it after each batch. A process that has run out of memory is about to exit, so its dump cannot wait.
    pub(super) fn notice_incidents(&mut self) {
        if std::mem::take(&mut self.fold.ran_out_of_memory) {
            self.begin_incident(Incident::OutOfMemory);
        }
        if let Some((pid, signal)) = self.collector.take_killed() {
            self.begin_incident(Incident::Killed { pid, signal });
        }
    }

    /// Has the incidents saved whose dump is in the recording, and looks for a hang. Call it just after an interval has
    /// ended.
    pub(super) fn tend_incidents(&mut self, capture: &CaptureWriter) {
        let Some(incidents) = self.supervision.as_mut().map(|it| &mut it.incidents) else { return };
        if !self.dumps.is_awaited() {
            incidents.hand_over(capture);
        }
        let since_ns = now_ns().saturating_sub(incidents.hang_ns);
        let blocked_ns = self.fold.latest_call_open_since(since_ns);
        let silent_ns = Some(self.fold.worked_ns().unwrap_or(0)).filter(|ns| *ns < self.fold.run_ns(since_ns));
        if let Some(incident) = incidents.begin_hang(silent_ns, blocked_ns, now_ns()) {
            self.dump_for(incident);
        }
    }

    /// Has the incidents saved that are left when the session ends.
    pub(super) fn finish_incidents(&mut self, capture: &CaptureWriter) {
        if let Some(supervision) = self.supervision.as_mut().filter(|it| !it.incidents.pending.is_empty()) {
            capture.add(self.fold.tick(now_ns()));
            supervision.incidents.hand_over(capture);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_of_incident_has_one_capture_in_ten_minutes_unless_it_was_asked_for() {
        let mut incidents = Incidents::new(Duration::ZERO, Arc::new(drop));
        let mut begins = |incident, at_ns| {
            incidents.pending.clear();
            incidents.begin(incident, at_ns)
        };
        let killed = |pid| Incident::Killed { pid: Pid(pid), signal: 9 };
        assert!(begins(killed(1), 0) && begins(Incident::OutOfMemory, 1));
        assert!(!begins(killed(2), REPEAT_NS - 1));
        assert!(begins(killed(3), REPEAT_NS));
        assert!(begins(Incident::Requested, 0) && begins(Incident::Requested, 1));
    }

    #[test]
    fn a_hang_is_not_lost_behind_an_earlier_incident_and_has_one_capture() {
        let (mut incidents, blocked) = (Incidents::new(Duration::ZERO, Arc::new(drop)), Some(Incident::Blocked));
        assert!(incidents.begin(Incident::OutOfMemory, 0));
        assert_eq!(incidents.begin_hang(Some(1), Some(1), 2), blocked);
        assert_eq!(std::mem::take(&mut incidents.pending), [Incident::OutOfMemory, Incident::Blocked]);
        // The job goes on, and then hangs for good.
        assert_eq!(incidents.begin_hang(Some(3), Some(3), 4), None);
        assert_eq!(incidents.begin_hang(Some(3), Some(3), 2 + REPEAT_NS), blocked);
        incidents.pending.clear();
        assert_eq!(incidents.begin_hang(Some(3), Some(3), 3 * REPEAT_NS), None);
    }

    #[test]
    fn a_long_call_is_a_hang_only_once_the_rest_of_the_job_has_stopped_too() {
        let mut incidents = Incidents::new(Duration::ZERO, Arc::new(drop));
        assert_eq!(incidents.begin_hang(None, Some(1), 2), None);
        assert_eq!(incidents.begin_hang(Some(3), Some(1), 4), Some(Incident::Blocked));
    }
}
