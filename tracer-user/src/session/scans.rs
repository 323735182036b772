//! Carries out `--scan`: pauses a process, folds its calls up to that moment, and has its live blocks classified.

use std::time::Duration;

use anyhow::Result;

use super::{Input, Session};
use crate::{
    collect::{event::Note, now_ns},
    model::ScanSummary,
    scan::{Failure, Pause, PtraceController, Reading, Unpaused},
    target::{
        Pid, Process, ProcessId,
        launch::{Hold, Started, Waiting},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanKind {
    Requested,
    /// Tracing of the process ends with this pause.
    Last,
}

#[derive(Default)]
pub struct Scans {
    /// The controller that follows the command of `run` to its exit.
    launched: Option<(Pid, PtraceController)>,
    /// The processes that have had their last scan.
    finished: Vec<ProcessId>,
}

impl Session {
    /// Starts the command as [`Waiting::start`] does. With `--scan`, [`Self::release`] can then arrange a scan at its
    /// exit.
    pub fn launch(&mut self, waiting: Waiting) -> Result<Started> {
        self.launched = true;
        let Some(timeout) = self.settings.scan else { return waiting.start() };
        let pid = waiting.child().pid();
        let controller = PtraceController::start(pid, timeout)?;
        let started = controller.launch(waiting)?;
        self.scans.launched = matches!(started, Started::Held(_)).then_some((pid, controller));
        Ok(started)
    }

    /// Lets the launched command run.
    pub fn release(&mut self, hold: Hold) {
        if let Some((pid, controller)) = &self.scans.launched {
            let (pid, send) = (*pid, self.send.clone());
            controller.follow(hold, move || drop(send.send(Input::Exiting(pid))));
        }
    }

    /// Scans the given process or all, one after the other. Without `--scan` it does nothing.
    pub(super) async fn scan(&mut self, only: Option<Pid>, kind: ScanKind) {
        let Some(timeout) = self.settings.scan else { return };
        let processes: Vec<_> = self.collector.processes().map(|(id, process)| (id, process.clone())).collect();
        for (id, process) in processes {
            if only.is_none_or(|only| only == process.pid()) && !self.scans.finished.contains(&id) {
                self.scan_one(id, &process, timeout, kind).await;
            }
        }
    }

    async fn scan_one(&mut self, id: ProcessId, process: &Process, timeout: Duration, kind: ScanKind) {
        let pid = process.pid();
        let mut at_ns = now_ns();
        let mut own_controller = None;
        let paused = match &self.scans.launched {
            Some((launched, controller)) if *launched == pid => controller.pause().await,
            // Its PID may belong to another process by now.
            _ if process.has_exited() => Err(Failure::Exited.into()),
            _ => match PtraceController::start(pid, timeout) {
                Ok(controller) => own_controller.insert(controller).pause().await,
                Err(error) => Err(Failure::Io(error).into()),
            },
        };
        if kind == ScanKind::Last {
            self.collector.stop(Some(id));
            self.scans.finished.push(id);
        }
        let (lasted, reading) = match paused {
            Ok(pause) => {
                at_ns = now_ns();
                let reading = self.read(id, process, &pause).await;
                let (lasted, held) = pause.end().await;
                (lasted, held.and(reading))
            }
            Err(Unpaused { lasted, failure }) => (lasted, Err(failure)),
        };
        drop(own_controller);
        self.scans.launched.take_if(|(launched, _)| *launched == pid && kind == ScanKind::Last);
        let pause_ns = lasted.as_nanos() as u64;
        let summary = ScanSummary { process: id, at_ns, pause_ns, bytes_read: 0, skipped: Vec::new(), failure: None };
        match reading {
            Ok(mut reading) => {
                for caveat in &reading.caveats {
                    self.note(Note { text: caveat.to_string(), missed_calls: false });
                }
                let (bytes_read, skipped) = (reading.bytes_read, std::mem::take(&mut reading.skipped));
                self.fold.scanned(ScanSummary { bytes_read, skipped, ..summary }, reading.verdicts());
            }
            Err(why) => {
                self.fold.scanned(ScanSummary { failure: Some(why.to_string()), ..summary }, std::iter::empty())
            }
        }
    }

    async fn read(&mut self, id: ProcessId, process: &Process, pause: &Pause) -> Result<Reading, Failure> {
        let paused_ns = now_ns();
        self.reader.hurry();
        loop {
            pause.deadline.check()?;
            let batch = self.reader.next().await.ok_or_else(|| std::io::Error::other("the reader of events failed"))?;
            self.fold_batch(&batch);
            if batch.complete_to_ns >= paused_ns {
                break;
            }
        }
        self.poll_collector();
        let calls_missed = self.fold.may_have_missed_calls()
            || self.collector.is_moving_a_block(id)
            || self.collector.misses_heap_calls(id);
        Reading::take(process, pause, self.fold.snapshot(id), calls_missed)
    }
}
