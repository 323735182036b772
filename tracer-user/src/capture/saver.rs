//! Feeds a [`Writer`] on a thread of its own, with a bound on what waits for the disk.
//!
//! While the disk hangs, deltas past that bound are not queued. The recording has them, and once the disk answers, a
//! compaction writes them all.

use std::{io, sync::mpsc, thread};

use super::{Error, Writer, encoded::Encoded};
use crate::model::{Delta, Recording};

/// The compressed bytes that may wait for the disk.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

enum Job {
    Append(Encoded),
    /// Deltas were left out here.
    Skip,
    Compact(Encoded),
}

/// How one job went.
struct Reply {
    bytes: usize,
    was_compaction: bool,
    result: Result<(), Error>,
    wants_compaction: bool,
}

pub(crate) struct Saver {
    queue: Queue,
    thread: thread::JoinHandle<Writer>,
}

/// The side of a [`Saver`] that never waits for the disk.
struct Queue {
    jobs: mpsc::Sender<Job>,
    replies: mpsc::Receiver<Reply>,
    max_bytes: usize,
    /// The size of the jobs that have had no reply.
    bytes: usize,
    is_skipping: bool,
    is_compacting: bool,
    wants_compaction: bool,
    /// Whether the file is up to date, as of the latest reply.
    saved: Result<(), Error>,
    /// The first failure, as a sentence.
    trouble: Option<String>,
}

impl Saver {
    pub fn start(writer: Writer) -> io::Result<Self> {
        let (queue, work) = Queue::new(writer, MAX_BACKLOG_BYTES);
        Ok(Self { queue, thread: thread::Builder::new().name("capture-disk".into()).spawn(work)? })
    }

    pub fn append(&mut self, delta: &Delta) {
        self.queue.append(delta);
    }

    /// Returns whether [`Self::compact`] is due.
    pub fn wants_compaction(&self) -> bool {
        self.queue.wants_compaction && !self.queue.is_compacting && !self.queue.is_skipping
    }

    /// Has the file rewritten from `recording`, which must hold exactly the deltas that were appended.
    pub fn compact(&mut self, recording: &Recording) {
        self.queue.is_compacting = true;
        self.queue.send(Job::Compact(Encoded::of_recording(recording)));
    }

    /// Returns a sentence on the first thing that kept a delta from being saved.
    pub fn trouble(&self) -> Option<&str> {
        self.queue.trouble.as_deref()
    }

    /// Waits for the disk, and returns whether all of the recording is saved.
    pub fn finish(mut self, recording: &Recording) -> Result<(), Error> {
        // Dropping the sender ends the thread.
        self.queue.jobs = mpsc::channel().0;
        let mut writer = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.queue.read_replies();
        if !writer.wants_last_compaction() {
            return self.queue.saved;
        }
        writer.compact_encoded(Encoded::of_recording(recording)).or_else(|error| self.queue.saved.map_err(|_| error))
    }
}

impl Queue {
    /// Returns the queue, and the closure that the disk's thread must run.
    fn new(mut writer: Writer, max_bytes: usize) -> (Self, impl FnOnce() -> Writer) {
        let ((jobs, received), (reply, replies)) = (mpsc::channel::<Job>(), mpsc::channel());
        let work = move || {
            for job in received {
                let (bytes, was_compaction) = (job.bytes(), matches!(job, Job::Compact(_)));
                let result = match job {
                    Job::Append(delta) => writer.append_encoded(delta),
                    Job::Skip => Err(writer.fall_behind()),
                    Job::Compact(whole) => writer.compact_encoded(whole),
                };
                let _ =
                    reply.send(Reply { bytes, was_compaction, result, wants_compaction: writer.wants_compaction() });
            }
            writer
        };
        let queue = Self {
            jobs,
            replies,
            max_bytes,
            bytes: 0,
            is_skipping: false,
            is_compacting: false,
            wants_compaction: false,
            saved: Ok(()),
            trouble: None,
        };
        (queue, work)
    }

    fn append(&mut self, delta: &Delta) {
        self.read_replies();
        self.is_skipping &= self.bytes != 0;
        if self.is_skipping {
            return;
        }
        if self.bytes <= self.max_bytes {
            return self.send(Job::Append(Encoded::of_delta(delta)));
        }
        self.is_skipping = true;
        self.trouble.get_or_insert_with(|| "The disk did not keep up, so saving waited until it answered.".into());
        self.send(Job::Skip);
    }

    fn send(&mut self, job: Job) {
        self.bytes += job.bytes();
        // The thread ends only in `finish`, which reports a panic.
        let _ = self.jobs.send(job);
    }

    fn read_replies(&mut self) {
        for Reply { bytes, was_compaction, result, wants_compaction } in self.replies.try_iter() {
            (self.bytes, self.wants_compaction) = (self.bytes - bytes, wants_compaction);
            self.is_compacting &= !was_compaction;
            // Without room for a second file, the first just goes on growing.
            if was_compaction && result.is_err() {
                continue;
            }
            if let Err(error) = &result {
                self.trouble.get_or_insert_with(|| format!("Saving failed, and is tried again: {error}"));
            }
            self.saved = result;
        }
    }
}

impl Job {
    /// Returns the job's part of the backlog. A compaction has none: there is one at a time, and a large one would
    /// otherwise make the next one necessary.
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Append(delta) = self { delta.bytes() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{fixtures::*, read},
        *,
    };

    const MAX_BYTES: usize = 4096;

    #[test]
    fn while_the_disk_hangs_the_queue_is_bounded_and_afterwards_nothing_is_missing() {
        let deltas = run(&vec![vec![5, 6, 7]; 300]);
        // The disk answers again either during the run, or only at its end.
        for hanging in [100, deltas.len()] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("run.gtrace");
            let (queue, work) = Queue::new(Writer::create(&path, false, None).unwrap(), MAX_BYTES);
            let (answer, answered) = mpsc::channel();
            let mut saver = Saver { queue, thread: thread::spawn(move || answered.recv().map(|()| work()).unwrap()) };
            for delta in &deltas[..hanging] {
                saver.append(delta);
                assert!(saver.queue.bytes < 2 * MAX_BYTES && !saver.wants_compaction());
            }
            assert!(saver.trouble().unwrap().contains("did not keep up"));
            answer.send(()).unwrap();

            for (at, delta) in deltas.iter().enumerate().skip(hanging) {
                while saver.queue.bytes != 0 {
                    thread::sleep(std::time::Duration::from_micros(100));
                    saver.queue.read_replies();
                }
                if at == hanging + 2 {
                    assert!(read(&path).unwrap().total == recording(&deltas[..at]).total, "it has caught up");
                }
                saver.append(delta);
                if saver.wants_compaction() {
                    saver.compact(&recording(&deltas[..=at]));
                }
            }
            saver.finish(&recording(&deltas)).unwrap();
            assert!(read(&path).unwrap() == recording(&deltas));
        }
    }
}
