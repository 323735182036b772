//! Empties the ring buffer on a thread that does nothing else, so that slow work downstream loses no event.

use std::{io, sync::Arc, thread, time::Duration};

use gputrace_ebpf::record::{self, Call, OpenCall, kind};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{
    io::unix::AsyncFd,
    sync::{Notify, mpsc, oneshot},
};

pub use crate::sys::fd::readable;
use crate::{probes::Ring, sys::asm::prefetch, target::clock::now_ns};

/// The BPF programs wake the reader only when the buffer fills or something must be acted on. Otherwise it looks this
/// often.
const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(1);
const NICENESS: i32 = -10;
const BATCH_WORDS: usize = (120 << 10) / 8;
const PREFETCH_BYTES: usize = 1536;
const CALL_WORDS: usize = size_of::<Call>() / 8;
/// With `BATCH_WORDS`, about 30 MiB may queue up. Past that the reader waits, and the kernel counts what is lost.
const QUEUED_BATCHES: usize = 256;

/// Records copied out of the ring buffer. Each follows its length and is padded to whole words, and the last is
/// followed by room for a [`Call`].
pub struct Batch {
    words: Vec<u64>,
    /// The time at which the last record was read.
    pub until_ns: u64,
    /// Every record that was sent before this time is in this batch or an earlier one.
    pub complete_to_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    /// The record's start, read as a call without a copy. The slots that are not `present` hold whatever follows the
    /// record.
    pub call: &'a Call,
    words: &'a [u64],
}

impl<'a> Record<'a> {
    /// Returns the nested call of a `CALL_PAIR` record, likewise without a copy.
    pub fn inner_call(self) -> Option<&'a Call> {
        Some(bytemuck::cast_ref(self.words.get(size_of::<OpenCall>() / 8..)?.first_chunk::<CALL_WORDS>()?))
    }
}

impl Batch {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.words[..];
        std::iter::from_fn(move || {
            let (length, words) = rest.split_first()?;
            let call = bytemuck::cast_ref(words.first_chunk::<CALL_WORDS>()?);
            rest = &words[(*length as usize).div_ceil(8)..];
            Some(Record { bytes: &bytemuck::cast_slice(words)[..*length as usize], call, words })
        })
    }
}

/// Where [`take_records`] stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reached {
    BatchFull,
    /// Every record that was sent before `began_ns` has been taken.
    End,
    /// A record that is still being written may hide older ones behind it. See `BPF_RINGBUF_BUSY_BIT` in
    /// <https://github.com/torvalds/linux/blob/v6.12/kernel/bpf/ringbuf.c>.
    Unfinished,
}

fn take_records(ring: &mut Ring, words: &mut Vec<u64>, began_ns: u64) -> Reached {
    let mut last = None;
    while words.len() < BATCH_WORDS
        && let Some(record) = ring.next()
    {
        if words.is_empty() {
            words.reserve(BATCH_WORDS + 2 * (1 + CALL_WORDS));
        }
        // Each record says where the next begins, so the processor would wait for memory once per record.
        prefetch(record.as_ptr().wrapping_add(PREFETCH_BYTES));
        prefetch(words.as_ptr_range().end.cast::<u8>().wrapping_add(PREFETCH_BYTES));
        last = Some(words.len() + 1);
        push_record(&record, words);
    }
    let is_full = words.len() >= BATCH_WORDS;
    words.extend([0; CALL_WORDS]);
    let last = last.map(|at| record::read::<Call>(bytemuck::cast_slice(&words[at..])));
    let is_past =
        last.is_some_and(|call| matches!(call.header.kind, kind::CALL | kind::CALL_PAIR) && call.end_ns >= began_ns);
    let is_empty =
        || poll(&mut [PollFd::new(ring, PollFlags::IN)], Some(&Default::default())).is_ok_and(|ready| ready == 0);
    if is_full {
        Reached::BatchFull
    } else if is_past || is_empty() {
        Reached::End
    } else {
        Reached::Unfinished
    }
}

#[inline]
fn push_record(record: &[u8], words: &mut Vec<u64>) {
    let (whole, part) = record.as_chunks();
    words.push(record.len() as u64);
    words.extend(whole.iter().map(|word| u64::from_ne_bytes(*word)));
    if !part.is_empty() {
        words.push(record::read(part));
    }
}

pub struct Reader {
    batches: mpsc::Receiver<Batch>,
    hurry: Arc<Notify>,
    stop: Option<oneshot::Sender<()>>,
}

impl Reader {
    pub fn start(ring: Ring) -> io::Result<Self> {
        let (send, batches) = mpsc::channel(QUEUED_BATCHES);
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // The descriptor is edge-triggered, so records that were sent without a wake-up do not wake the reader.
        let ring = runtime.block_on(async { readable(ring) })?;
        let hurry = Arc::new(Notify::new());
        let reading = read(ring, send, hurry.clone(), stopped);
        thread::Builder::new().name("reader".into()).spawn(move || {
            // It does little, and the buffer fills while it waits for a processor. Without the right, it waits longer.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
            runtime.block_on(reading);
        })?;
        Ok(Self { batches, hurry, stop: Some(stop) })
    }

    /// Waits for the next batch. One comes at least every tenth of a second, if only an empty one. `None` follows the
    /// last.
    pub async fn next(&mut self) -> Option<Batch> {
        self.batches.recv().await
    }

    /// Asks the reader to empty the buffer now.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Asks the reader to empty the buffer one last time, and to end.
    pub fn stop(&mut self) {
        self.stop = None;
    }
}

async fn read(mut ring: AsyncFd<Ring>, send: mpsc::Sender<Batch>, hurry: Arc<Notify>, mut stop: oneshot::Receiver<()>) {
    let (mut stopping, mut complete_to_ns, mut reached, mut began_ns) = (false, 0, Reached::End, 0);
    while !stopping || reached != Reached::End {
        tokio::select! {
            Ok(mut ready) = ring.readable() => ready.clear_ready(),
            () = tokio::time::sleep(if reached == Reached::End { POLL } else { RETRY }) => {}
            () = hurry.notified(), if reached == Reached::End => {}
            _ = &mut stop, if !stopping => stopping = true,
        }
        if reached == Reached::End {
            began_ns = now_ns();
        }
        loop {
            let mut words = Vec::new();
            reached = take_records(ring.get_mut(), &mut words, began_ns);
            if reached == Reached::End {
                complete_to_ns = began_ns;
            }
            let batch = Batch { words, until_ns: now_ns(), complete_to_ns };
            if send.send(batch).await.is_err() {
                return;
            }
            if reached != Reached::BatchFull {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn records_of_any_length_come_back(records in prop::collection::vec(prop::collection::vec(any::<u8>(), 8..200), 0..6)) {
            let mut words = Vec::new();
            records.iter().for_each(|record| push_record(record, &mut words));
            words.extend([0; CALL_WORDS]);
            let batch = Batch { words, until_ns: 0, complete_to_ns: 0 };
            prop_assert!(batch.records().map(|record| record.bytes).eq(records.iter().map(Vec::as_slice)));
            prop_assert!(batch.records().all(|record| record.bytes.starts_with(bytemuck::bytes_of(&record.call.header))));
        }
    }
}
