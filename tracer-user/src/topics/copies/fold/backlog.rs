//! Follows which of a process's streams may still have work to do, which a blocking copy would wait for first.

use crate::{
    collect::event::{Action, Call, GraphCall, ThreadId},
    model::Devices,
    probes::api::{GraphOp, Layer},
};

/// The most busy streams that are followed. With more, any stream is taken to be busy.
const MAX_BUSY: usize = 64;
/// The null stream, the legacy one and the per-thread one are not told apart.
const LAST_DEFAULT_STREAM: u64 = 2;

#[derive(Default)]
pub struct Backlog {
    /// The devices and streams that were given work, and have not been waited for since.
    busy: Vec<(Option<u32>, u64)>,
    /// Work may have been queued unseen since the last wait, as before the attach.
    is_unsure: bool,
    /// Work is queued unseen all the time, since some launches have no probe.
    misses_launches: bool,
    /// The thread and stream of the latest call, if it was a launch. Another like it changes nothing.
    latest: Option<(ThreadId, u64)>,
}

impl Backlog {
    pub fn new(from_start: bool) -> Self {
        Self { is_unsure: !from_start, ..Self::default() }
    }

    pub fn exec(&mut self) {
        *self = Self { misses_launches: self.misses_launches, ..Self::new(true) };
    }

    pub fn mark_uncertain(&mut self) {
        self.is_unsure = true;
    }

    pub fn miss_launches(&mut self) {
        self.misses_launches = true;
    }

    /// Records an outermost call that ran and did not fail. A copy must go to [`Self::copy`] as well.
    #[inline]
    pub fn call(&mut self, call: &Call, devices: &Devices) {
        match call.action {
            _ if call.row.layer == Layer::Host => {}
            Action::Launch { .. }
            | Action::Fill { .. }
            | Action::Graph(GraphCall { op: GraphOp::Launch | GraphOp::WaitEvent, .. }) => {
                let place = Some((call.thread, stream_of(call)));
                if std::mem::replace(&mut self.latest, place) != place {
                    self.add(call, devices);
                }
            }
            Action::None if (self.is_unsure || !self.busy.is_empty()) && call.row.synchronises() => {
                self.synchronize(call, devices)
            }
            Action::None => {}
            _ => self.latest = None,
        }
    }

    /// Returns whether earlier work may have held up a copy that the host waits for.
    pub fn may_delay(&self, call: &Call, devices: &Devices) -> bool {
        let (device, stream) = (devices.current(call.thread).device, stream_of(call));
        // The default stream and the others wait for each other, unless a flag that is not read says otherwise.
        let delays = |(on, busy): &(Option<u32>, u64)| *on == device && (*busy == stream || *busy == 0 || stream == 0);
        self.misses_launches || self.is_unsure || self.busy.iter().any(delays)
    }

    /// Records a copy. One that `blocks` has waited for its stream's earlier work, and any other adds to that work.
    pub fn copy(&mut self, call: &Call, blocks: bool, devices: &Devices) {
        self.latest = None;
        if blocks {
            let own = (devices.current(call.thread).device, stream_of(call));
            self.busy.retain(|busy| *busy != own);
            self.is_unsure = false;
        } else {
            self.add(call, devices);
        }
    }

    fn add(&mut self, call: &Call, devices: &Devices) {
        let own = (devices.current(call.thread).device, stream_of(call));
        if self.busy.len() == MAX_BUSY {
            self.mark_uncertain();
        } else if !self.busy.contains(&own) {
            self.busy.push(own);
        }
    }

    fn synchronize(&mut self, call: &Call, devices: &Devices) {
        // An event says nothing of the work after it.
        if call.row.waits_for_events() {
            return;
        }
        let device = devices.current(call.thread).device;
        match call.queue.stream().map(|_| stream_of(call)) {
            None => self.busy.retain(|(on, _)| *on != device),
            Some(0) => self.busy.retain(|busy| *busy != (device, 0)),
            Some(stream) => self.busy.retain(|(_, busy)| *busy != stream),
        }
        (self.is_unsure, self.latest) = (false, None);
    }
}

fn stream_of(call: &Call) -> u64 {
    call.queue.stream().filter(|stream| *stream > LAST_DEFAULT_STREAM).unwrap_or(0)
}
