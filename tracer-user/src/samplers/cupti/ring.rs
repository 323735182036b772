//! Reads the ring buffer of `helpers/ring.h`, which the CUPTI helper fills. The traced process can overwrite any of it
//! at any time, so nothing in it is trusted.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};

use crate::{samplers::socket::require_sealed, sys::memory::SharedWords};

const MAGIC: u64 = 0x3152_5447;
const SLOTS: u64 = 1 << 16;
const SLOT_BYTES: usize = size_of::<Record>();
/// The header takes the room of one slot.
const RING_BYTES: u64 = (1 + SLOTS) * SLOT_BYTES as u64;
const MAX_TEXT_BYTES: usize = 16 << 10;

pub mod kind {
    pub const STARTED: u16 = 1;
    pub const FAILED: u16 = 2;
    pub const NO_UNIFIED: u16 = 3;
    pub const NAME: u16 = 4;
    pub const CALL: u16 = 5;
    pub const KERNEL: u16 = 6;
    pub const COPY: u16 = 7;
    pub const MEMSET: u16 = 8;
    pub const MIGRATION: u16 = 9;
    pub const CPU_FAULT: u16 = 10;
    pub const GPU_FAULT: u16 = 11;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub kind: u16,
    pub direction: u8,
    pub pageable: u8,
    pub text_bytes: u32,
    pub correlation: u32,
    pub thread: u32,
    pub device: u32,
    pub stream: u32,
    pub start: u64,
    pub end: u64,
    pub queued: u64,
    pub submitted: u64,
    pub value: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u64,
}

/// The words of the ring's header, in the order of `helpers/ring.h`.
enum Word {
    Magic,
    Written,
    Read,
    Lost,
    Flushed,
    Closed,
}

pub struct Ring {
    file: File,
    header: SharedWords<6>,
    read: u64,
    lost: u64,
}

impl Ring {
    pub fn open(file: File) -> Result<Self> {
        require_sealed(&file, RING_BYTES)?;
        let ring = Self { header: SharedWords::map(&file)?, file, read: 0, lost: 0 };
        ensure!(ring.word(Word::Magic).load(Ordering::Acquire) == MAGIC, "it is of another version");
        Ok(ring)
    }

    fn word(&self, word: Word) -> &AtomicU64 {
        &self.header[word as usize]
    }

    /// Passes on each new record with its text. They are copied to `copy` first, where the target cannot change them.
    pub fn drain(&mut self, copy: &mut Vec<u8>, each: impl FnMut(&Record, &[u8])) -> Result<()> {
        let slots = self.word(Word::Written).load(Ordering::Acquire).wrapping_sub(self.read);
        ensure!(slots <= SLOTS, "it claims more records than it has room for");
        let first = self.read % SLOTS;
        copy.resize(slots as usize * SLOT_BYTES, 0);
        let (to_the_end, wrapped) = copy.split_at_mut(slots.min(SLOTS - first) as usize * SLOT_BYTES);
        self.file.read_exact_at(to_the_end, (1 + first) * SLOT_BYTES as u64)?;
        self.file.read_exact_at(wrapped, SLOT_BYTES as u64)?;
        self.read += slots;
        self.word(Word::Read).store(self.read, Ordering::Release);
        parse(copy, each)
    }

    /// Returns how many records the helper has lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let lost = self.word(Word::Lost).load(Ordering::Relaxed).max(self.lost);
        lost - std::mem::replace(&mut self.lost, lost)
    }

    /// Whether the helper has sent the last of CUPTI's records.
    pub fn is_flushed(&self) -> bool {
        self.word(Word::Flushed).load(Ordering::Acquire) != 0
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.word(Word::Closed).store(1, Ordering::Release);
    }
}

fn parse(mut bytes: &[u8], mut each: impl FnMut(&Record, &[u8])) -> Result<()> {
    while let Some((record, rest)) = bytes.split_at_checked(SLOT_BYTES) {
        let record: Record = bytemuck::pod_read_unaligned(record);
        ensure!((kind::STARTED..=kind::GPU_FAULT).contains(&record.kind), "a record is of no known kind");
        let length = record.text_bytes as usize;
        let split = rest.split_at_checked(length.next_multiple_of(SLOT_BYTES)).filter(|_| length <= MAX_TEXT_BYTES);
        let (text, rest) = split.context("a text is too long")?;
        each(&record, &text[..length]);
        bytes = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustix::fs::MemfdFlags;
    use rustix::fs::SealFlags;

    use super::*;

    fn memory(bytes: u64, seals: SealFlags) -> File {
        let file = File::from(rustix::fs::memfd_create("ring", MemfdFlags::ALLOW_SEALING).unwrap());
        file.set_len(bytes).unwrap();
        file.write_all_at(&MAGIC.to_ne_bytes(), 0).unwrap();
        rustix::fs::fcntl_add_seals(&file, seals).unwrap();
        file
    }

    #[test]
    fn only_memory_that_cannot_shrink_is_mapped() {
        let plain = tempfile::tempfile().unwrap();
        plain.set_len(RING_BYTES).unwrap();
        for file in [plain, memory(RING_BYTES, SealFlags::GROW), memory(8, SealFlags::SHRINK)] {
            assert!(Ring::open(file).is_err_and(|error| error.to_string().contains("not sealed memory")));
        }
    }

    #[test]
    fn a_text_is_read_across_the_end_and_an_impossible_count_is_refused() {
        let mut ring = Ring::open(memory(RING_BYTES, SealFlags::SHRINK)).unwrap();
        let text: Vec<u8> = (0..150).collect();
        let record = Record { kind: kind::NAME, text_bytes: 150, ..Record::default() };
        let tail = [bytemuck::bytes_of(&record), &text[..SLOT_BYTES]].concat();
        ring.file.write_all_at(&tail, RING_BYTES - tail.len() as u64).unwrap();
        ring.file.write_all_at(&text[SLOT_BYTES..], SLOT_BYTES as u64).unwrap();
        ring.read = SLOTS - 2;
        ring.word(Word::Written).store(SLOTS + 1, Ordering::Release);
        let mut texts = Vec::new();
        ring.drain(&mut Vec::new(), |_, text| texts.push(text.to_vec())).unwrap();
        assert_eq!(texts, [text]);
        for written in [SLOTS, 2 * SLOTS + 2, u64::MAX] {
            ring.word(Word::Written).store(written, Ordering::Release);
            assert!(ring.drain(&mut Vec::new(), |_, _| panic!("nothing is there")).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_record_reaches_past_what_was_written(
            slots in prop::collection::vec((0..13u16, prop_oneof![Just(0), 0..400u32, any::<u32>()]), 0..12)
        ) {
            let records: Vec<_> =
                slots.iter().map(|&(kind, text_bytes)| Record { kind, text_bytes, ..Record::default() }).collect();
            let mut used = 0;
            let parsed = parse(bytemuck::cast_slice(&records), |_, text| used += 1 + text.len().div_ceil(SLOT_BYTES));
            prop_assert!(used <= records.len());
            prop_assert_eq!(parsed.is_ok(), used == records.len());
        }
    }
}
