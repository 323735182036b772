//! Applies each delta to the recording and saves it, on a thread of its own, so that collection waits for neither.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use crate::{
    capture::{self, Saver, Writer},
    model::{Delta, Note, Recording},
    mutex::lock,
};

pub struct CaptureWriter {
    recording: Arc<Mutex<Recording>>,
    deltas: mpsc::Sender<Delta>,
    failures: mpsc::Receiver<Note>,
    thread: thread::JoinHandle<Result<(), capture::Error>>,
}

impl CaptureWriter {
    pub fn start(writer: Writer) -> io::Result<Self> {
        let recording = Arc::new(Mutex::default());
        let ((deltas, received), (failed, failures)) = (mpsc::channel(), mpsc::channel());
        let (shared, saver) = (recording.clone(), Saver::start(writer)?);
        let thread = thread::Builder::new()
            .name("capture".into())
            .spawn(move || apply_and_save(saver, &received, &shared, &failed))?;
        Ok(Self { recording, deltas, failures, thread })
    }

    pub fn recording(&self) -> Arc<Mutex<Recording>> {
        self.recording.clone()
    }

    pub fn add(&self, delta: Delta) {
        // The thread ends only in `finish`, which reports a panic.
        let _ = self.deltas.send(delta);
    }

    /// Returns a note on the first failure to save, once.
    pub fn failure(&self) -> Option<Note> {
        self.failures.try_recv().ok()
    }

    /// Waits for the thread. Returns the whole recording, and whether all of it was saved.
    pub fn finish(self) -> (Recording, Result<(), capture::Error>) {
        drop(self.deltas);
        let saved = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (std::mem::take(&mut lock(&self.recording)), saved)
    }
}

fn apply_and_save(
    mut saver: Saver,
    deltas: &mpsc::Receiver<Delta>,
    recording: &Mutex<Recording>,
    failed: &mpsc::Sender<Note>,
) -> Result<(), capture::Error> {
    let mut failed = Some(failed);
    for delta in deltas {
        saver.append(&delta);
        let mut recording = lock(recording);
        recording.apply(delta);
        // The last delta is followed by a compaction of its own.
        if saver.wants_compaction() && recording.meta.run.ending.is_none() {
            saver.compact(&recording);
        }
        if let Some(text) = saver.trouble()
            && let Some(failed) = failed.take()
        {
            let _ = failed.send(Note { text: text.into(), missed_calls: false });
        }
    }
    saver.finish(&lock(recording))
}
