//! A delta or a whole recording, compressed and ready to be written. Making one needs no disk, and writing one needs no
//! recording, so a disk that hangs holds up nothing that reads the recording.

use std::io;

use super::{
    block::{Block, Compressed, Emit, TARGET_BYTES},
    split::Contents,
};
use crate::model::{Delta, Meta, Recording};

pub(crate) struct Encoded {
    blocks: io::Result<Vec<Compressed>>,
    /// The deltas that follow the blocks. Single calls can take gigabytes and are shared with the recording, so they
    /// are compressed only as they are written.
    tail: Vec<Delta>,
}

impl Encoded {
    pub fn of_delta(delta: &Delta) -> Self {
        if delta.meta.as_ref().is_some_and(|meta| meta.run.ending.is_some()) {
            return Self::in_parts(Contents::of(delta));
        }
        let blocks = compress(|emit| Block::encode(delta, TARGET_BYTES, false, emit));
        Self { blocks, tail: Vec::new() }
    }

    pub fn of_recording(recording: &Recording) -> Self {
        let Recording { meta, tables, intervals, total: _, gpu_spans, calls } = recording;
        let intervals = intervals.iter().map(AsRef::as_ref).collect();
        Self::in_parts(Contents { meta: Some(meta), tables, intervals, calls: &calls.to_runs(), gpu_spans })
    }

    /// Begins a block for the totals, the single calls and the end of the run, in that order. So a file that has lost
    /// its tail has lost what matters least.
    fn in_parts(contents: Contents<'_>) -> Self {
        let (calls, gpu_spans) = (contents.calls.to_vec(), contents.gpu_spans.to_vec());
        let mut tail = vec![Delta { calls, gpu_spans, ..Delta::default() }];
        let mut meta: Option<Meta> = contents.meta.cloned();
        if meta.as_mut().and_then(|meta| meta.run.ending.take()).is_some() {
            tail.push(Delta { meta: contents.meta.cloned(), ..Delta::default() });
        }
        let totals = Contents { meta: meta.as_ref(), calls: &[], gpu_spans: &[], ..contents };
        Self { blocks: compress(|emit| Block::encode_pieces(&totals, TARGET_BYTES, true, emit)), tail }
    }

    /// Returns the memory that its blocks take.
    pub fn bytes(&self) -> usize {
        self.blocks.iter().flatten().map(Compressed::stored_bytes).sum()
    }

    /// Hands `write` each block in turn.
    pub(super) fn write(self, mut write: impl FnMut(Compressed) -> io::Result<()>) -> io::Result<()> {
        self.blocks?.into_iter().try_for_each(&mut write)?;
        for (at, delta) in self.tail.iter().enumerate() {
            Block::encode(delta, TARGET_BYTES, at + 1 < self.tail.len(), &mut |block| write(block.compress()?))?;
        }
        Ok(())
    }
}

fn compress(encode: impl FnOnce(Emit) -> io::Result<()>) -> io::Result<Vec<Compressed>> {
    let mut blocks = Vec::new();
    encode(&mut |block| block.compress().map(|block| blocks.push(block)))?;
    Ok(blocks)
}
