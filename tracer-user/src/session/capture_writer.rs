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

enum Job {
    Apply(Box<Delta>),
    /// Does something once the deltas before it have been applied.
    Run(Box<dyn FnOnce() + Send>),
}

pub struct CaptureWriter {
    recording: Arc<Mutex<Recording>>,
    jobs: mpsc::Sender<Job>,
    /// Whether there is a file. Without one, the recording belongs to whoever asked for it.
    has_file: bool,
    failures: mpsc::Receiver<Note>,
    thread: thread::JoinHandle<Result<(), capture::Error>>,
}

impl CaptureWriter {
    pub fn start(writer: Writer) -> io::Result<Self> {
        Self::spawn(Arc::default(), Some(Saver::start(writer)?))
    }

    /// Keeps `recording` up to date, and saves nothing.
    pub fn in_memory(recording: Arc<Mutex<Recording>>) -> io::Result<Self> {
        Self::spawn(recording, None)
    }

    fn spawn(recording: Arc<Mutex<Recording>>, saver: Option<Saver>) -> io::Result<Self> {
        let ((jobs, received), (failed, failures)) = (mpsc::channel(), mpsc::channel());
        let (shared, has_file) = (recording.clone(), saver.is_some());
        let thread = thread::Builder::new()
            .name("capture".into())
            .spawn(move || apply_and_save(saver, &received, &shared, &failed))?;
        Ok(Self { recording, jobs, has_file, failures, thread })
    }

    pub fn recording(&self) -> Arc<Mutex<Recording>> {
        self.recording.clone()
    }

    pub fn add(&self, delta: Delta) {
        // The thread ends only in `finish`, which reports a panic.
        let _ = self.jobs.send(Job::Apply(Box::new(delta)));
    }

    /// Has `work` done on the writer's thread, once the recording has every delta that was added before.
    pub fn then(&self, work: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send(Job::Run(Box::new(work)));
    }

    /// Returns a note on the first failure to save, once.
    pub fn failure(&self) -> Option<Note> {
        self.failures.try_recv().ok()
    }

    /// Waits for the thread. Returns the whole recording, and whether all of it was saved.
    pub fn finish(self) -> (Recording, Result<(), capture::Error>) {
        drop(self.jobs);
        let saved = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (if self.has_file { std::mem::take(&mut lock(&self.recording)) } else { Recording::default() }, saved)
    }
}

fn apply_and_save(
    mut saver: Option<Saver>,
    jobs: &mpsc::Receiver<Job>,
    recording: &Mutex<Recording>,
    failed: &mpsc::Sender<Note>,
) -> Result<(), capture::Error> {
    let mut failed = Some(failed);
    for job in jobs {
        let delta = match job {
            Job::Apply(delta) => *delta,
            Job::Run(work) => {
                work();
                continue;
            }
        };
        saver.iter_mut().for_each(|saver| saver.append(&delta));
        let mut recording = lock(recording);
        recording.apply(delta);
        let Some(saver) = &mut saver else { continue };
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
    saver.map_or(Ok(()), |saver| saver.finish(&lock(recording)))
}
