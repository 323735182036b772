//! `--scan`: brings the ledgers up to the moment of a pause, and has their blocks classed.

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
    /// The process's ledger ends with this pause.
    Last,
}

#[derive(Default)]
pub struct Scans {
    /// Of the command of `run`.
    launched: Option<(Pid, PtraceController)>,
    /// The processes that have had their last scan.
    finished: Vec<ProcessId>,
}

impl Session {
    /// [`Waiting::start`], in such a way that [`Self::release`] can arrange a scan at the command's exit.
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
        let mut summary = ScanSummary {
            process: id,
            at_ns: now_ns(),
            pause_ns: 0,
            bytes_read: 0,
            skipped: Vec::new(),
            failure: None,
        };
        let mut own_controller = None;
        let paused = match &self.scans.launched {
            Some((launched, controller)) if *launched == pid => controller.pause().await,
            // Its PID may be another's by now.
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
                summary.at_ns = now_ns();
                let reading = self.read(id, process, &pause).await;
                let (lasted, held) = pause.end().await;
                (lasted, held.and(reading))
            }
            Err(Unpaused { lasted, failure }) => (lasted, Err(failure)),
        };
        drop(own_controller);
        self.scans.launched.take_if(|(launched, _)| *launched == pid && kind == ScanKind::Last);
        summary.pause_ns = lasted.as_nanos() as u64;
        match reading {
            Ok(mut reading) => {
                for caveat in &reading.caveats {
                    self.note(Note { text: caveat.to_string(), missed_calls: false });
                }
                (summary.bytes_read, summary.skipped) = (reading.bytes_read, std::mem::take(&mut reading.skipped));
                self.fold.scanned(summary, reading.verdicts());
            }
            Err(failure) => {
                summary.failure = Some(failure.to_string());
                self.fold.scanned(summary, std::iter::empty());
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
        Reading::take(
            process,
            pause,
            self.fold.snapshot(id),
            self.fold.may_have_missed_calls() || self.collector.is_moving_a_block(id),
        )
    }
}
