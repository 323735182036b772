//! Applies each delta to the recording and saves it, on a thread of its own: a slow disk must not hold up collection.

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use crate::{
    capture::{self, Writer},
    model::{Delta, Note, Recording},
    mutex::lock,
};

pub struct Keeper {
    recording: Arc<Mutex<Recording>>,
    deltas: mpsc::Sender<Delta>,
    failures: mpsc::Receiver<Note>,
    thread: thread::JoinHandle<Result<(), capture::Error>>,
}

impl Keeper {
    pub fn start(writer: Writer) -> io::Result<Self> {
        let recording = Arc::new(Mutex::default());
        let ((deltas, received), (failed, failures)) = (mpsc::channel(), mpsc::channel());
        let shared = recording.clone();
        let thread =
            thread::Builder::new().name("capture".into()).spawn(move || keep(writer, &received, &shared, &failed))?;
        Ok(Self { recording, deltas, failures, thread })
    }

    pub fn recording(&self) -> Arc<Mutex<Recording>> {
        self.recording.clone()
    }

    pub fn add(&self, delta: Delta) {
        // The thread ends only in `finish`, which reports a panic.
        let _ = self.deltas.send(delta);
    }

    /// Word of the first failure to save, once.
    pub fn failure(&self) -> Option<Note> {
        self.failures.try_recv().ok()
    }

    /// The whole recording, and whether all of it was saved.
    pub fn finish(self) -> (Recording, Result<(), capture::Error>) {
        drop(self.deltas);
        let saved = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (std::mem::take(&mut lock(&self.recording)), saved)
    }
}

fn keep(
    mut writer: Writer,
    deltas: &mpsc::Receiver<Delta>,
    recording: &Mutex<Recording>,
    failed: &mpsc::Sender<Note>,
) -> Result<(), capture::Error> {
    let compact = |writer: &mut Writer| {
        let whole = lock(recording).to_delta();
        writer.compact(whole)
    };
    let (mut saved, mut reported) = (Ok(()), false);
    for delta in deltas {
        saved = writer.append(&delta);
        lock(recording).apply(delta);
        if let (Err(error), false) = (&saved, reported) {
            reported = true;
            let _ =
                failed.send(Note { text: format!("Saving failed, and is tried again: {error}"), missed_calls: false });
        }
        // Without room for a second file, the first just goes on growing.
        if writer.wants_compaction() && compact(&mut writer).is_ok() {
            saved = Ok(());
        }
    }
    compact(&mut writer).or_else(|error| saved.map_err(|_| error))
}
