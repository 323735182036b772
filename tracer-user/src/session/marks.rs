//! Sets a mark, a record of the blocks outstanding at one moment, on SIGUSR1 or when the UI asks for one.

use std::{io, thread};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{Input, Session, capture_writer::CaptureWriter};
use crate::{collect::now_ns, target::signals::early_marks, text};

/// Turns each SIGUSR1 into a request for a mark, including those that came before. A signal handler that was already
/// installed still runs.
pub(super) fn listen(send: mpsc::UnboundedSender<Input>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { signal(SignalKind::user_defined1()) })?;
    (0..early_marks()).for_each(|_| drop(send.send(Input::Mark)));
    let pass_on = async move { while signals.recv().await.is_some() && send.send(Input::Mark).is_ok() {} };
    thread::Builder::new().name("marks".into()).spawn(move || runtime.block_on(pass_on)).map(drop)
}

impl Session {
    /// Sets a mark behind every call that had returned when it was asked for.
    pub(super) async fn mark(&mut self, capture: &CaptureWriter, is_headless: bool) {
        let asked_ns = now_ns();
        self.reader.hurry();
        while let Some(batch) = self.reader.next().await {
            self.fold_batch(&batch);
            // A target that outruns the reader never leaves the buffer empty.
            if batch.complete_to_ns >= asked_ns || batch.until_ns > asked_ns + super::TICK_NS {
                break;
            }
        }
        self.poll_collector();
        let delta = self.fold.mark(now_ns());
        let said = match delta.tables.regions.marks.first_key_value() {
            Some((number, mark)) => format!("mark {number} at {}", text::duration(mark.at_ns)),
            None => "no mark was set: the run has room for no more".into(),
        };
        capture.add(delta);
        if is_headless {
            super::say(said);
        }
    }
}
