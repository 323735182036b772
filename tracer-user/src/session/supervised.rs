//! Runs a session as one job of `attach --all`. It is given its processes as they are found, and keeps its recording in
//! memory.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use tokio::sync::mpsc;

use super::{
    Input, Session, Settings,
    capture_writer::CaptureWriter,
    incidents::{Incident, Incidents},
    say,
    sources::Nvml,
};
use crate::{
    collect::{Ownership, event::Event},
    model::Recording,
    mutex::lock,
    probes::{ProbeCost, TableSize},
    samplers::GpuEvent,
    target::{Pid, Process},
};

type Configure = dyn Fn(&mut Session) -> Result<()> + Send + Sync;

/// What every job's session is given.
#[derive(Clone)]
pub(crate) struct Supervisor {
    pub settings: Settings,
    /// Two sessions that measured this at once would each pay for the other's probes.
    pub probe_cost: ProbeCost,
    pub hang_after: Duration,
    /// Sets the switches that [`Settings`] lacks.
    pub configure: Arc<Configure>,
}

/// How a job stood at the end of its last interval.
#[derive(Clone, Default)]
pub(crate) struct Status {
    pub followed: BTreeSet<Pid>,
    /// How many calls of [`Remote::adopt`] have been acted on.
    pub adoptions: u64,
    /// How many of its processes have ended, and are still in its recording.
    pub ended: usize,
}

/// Controls a job's session from another thread.
#[derive(Clone)]
pub(crate) struct Remote {
    pub recording: Arc<Mutex<Recording>>,
    pub status: Arc<Mutex<Status>>,
    pub on_gpu_event: Arc<dyn Fn(GpuEvent) + Send + Sync>,
    send: mpsc::UnboundedSender<Input>,
}

impl Remote {
    pub fn adopt(&self, process: Process) {
        let _ = self.send.send(Input::Adopt(process));
    }

    pub fn save(&self) {
        let _ = self.send.send(Input::Save);
    }

    pub fn stop(&self, reason: &str) {
        let _ = self.send.send(Input::Stop(reason.into()));
    }
}

pub(super) struct Supervision {
    status: Arc<Mutex<Status>>,
    adoptions: u64,
    ownership: Arc<dyn Ownership>,
    pub incidents: Incidents,
}

impl Supervisor {
    /// Returns the remote control of a new job, and the closure that traces it until it is stopped. `keep` is called with
    /// the recording once it has an incident's dump.
    pub fn job<K: Fn(&Mutex<Recording>, Incident) + Send + Sync + 'static>(
        &self,
        label: String,
        ownership: Arc<dyn Ownership>,
        keep: K,
    ) -> (Remote, impl FnOnce() -> Result<()> + use<K>) {
        let ((send, inputs), (on_gpu_event, nvml)) = (mpsc::unbounded_channel(), Nvml::shared());
        let (recording, status) = Default::default();
        let remote = Remote { recording, status, on_gpu_event: Arc::new(on_gpu_event), send };
        let (Self { mut settings, probe_cost, hang_after, configure }, Remote { recording, status, send, .. }) =
            (self.clone(), remote.clone());
        settings.label = Some(settings.label.map_or(label.clone(), |own| format!("{own}; {label}")));
        let trace = move || {
            let mut session = Session::load(settings, TableSize::Full, Some(probe_cost), (send, inputs))?;
            session.tracer().has_neighbours = true;
            session.collector.share(ownership.clone());
            configure(&mut session)?;
            let capture = CaptureWriter::in_memory(recording.clone())?;
            let incidents = Incidents::new(hang_after, Arc::new(move |incident| keep(&recording, incident)));
            (session.sources.nvml, session.supervision) =
                (Some(nvml), Some(Supervision { status, adoptions: 0, ownership, incidents }));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(session.trace_into(capture, false)).map(|finished| finished.links.detach_in_background())
        };
        (remote, trace)
    }
}

impl Session {
    /// Traces a process and its descendants, unless it is followed already as somebody's child, or is another job's.
    pub(super) fn adopt(&mut self, process: Process) {
        let Some(Supervision { adoptions, ownership, .. }) = &mut self.supervision else { return };
        *adoptions += 1;
        let (pid, sink) = (process.pid(), &mut |event: Event| self.fold.event(event));
        if process.has_exited()
            || !self.collector.claim(&process, sink)
            || self.collector.followed().any(|it| it == pid)
        {
            return;
        }
        let has_children = process.may_have_children();
        match self.collector.attach(process, false, sink).map(drop) {
            Ok(()) if has_children => self.collector.attach_descendants(sink),
            Ok(()) => {}
            Err(error) => {
                // A process that has exited meanwhile is not worth a line.
                if Process::open(pid).is_ok() {
                    say(format_args!("PID {pid} is left out for now: {error:#}"));
                }
                ownership.give_up(pid);
            }
        }
    }

    /// Call it just after an interval has ended.
    pub(super) fn report_to_supervisor(&mut self, capture: &CaptureWriter) {
        self.tend_incidents(capture);
        let Some(Supervision { status, adoptions, .. }) = &self.supervision else { return };
        *lock(status) = Status {
            followed: self.collector.followed().collect(),
            adoptions: *adoptions,
            ended: self.collector.ended(),
        };
    }
}
