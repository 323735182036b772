//! Reads and writes the memory that `helpers/heap.h` lays out. The traced process can overwrite any of it at any time, so
//! nothing in it is trusted.

use std::{
    fs::File,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use anyhow::{Result, ensure};
use gputrace_ebpf::unwind::Rule;

use crate::{
    samplers::socket::require_sealed,
    sys::{asm::prefetch, memory::SharedWords},
};

const MAGIC: u64 = 0x3148_5447;
const RECORD_COUNT: u64 = 1 << 17;
const RECORD_WORDS: usize = 8;
const KEY_BUCKETS: u64 = 1 << 16;
const RULE_BITS: u32 = 15;
const WAYS: usize = 4;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// The bit of a rule that marks a frame of Python's evaluator.
const EVALUATES: u64 = 0x8000;
/// The bit of a key that stands for its stack only until the thread's next trap.
pub const ONCE: u64 = 1 << 63;
/// The functions that a record can be of, in the order of `enum function`.
pub const FUNCTIONS: [&str; 9] =
    ["malloc", "calloc", "realloc", "aligned_alloc", "memalign", "posix_memalign", "valloc", "pvalloc", "free"];
/// One in this many walks is timed.
pub const WALKS_PER_TIMING: u64 = 61;

// These are places in the memory, in words.
const BEGAN: usize = 1;
const RESERVED: usize = 8;
const READ: usize = 16;
const CLOSED: usize = 17;
const PROBES: usize = 18;
const WANTS_NO_STACKS: usize = 19;
const MOVING: usize = 24;
const LOST_NS: usize = 25;
const LOST: usize = 26;
const BYPASSED: usize = LOST + FUNCTIONS.len();
const MISSED_PC: usize = BYPASSED + 1;
const PYTHON: usize = 40;
const IMPORTER: usize = 51;
const KEYS: usize = 56;
const RULES: usize = KEYS + KEY_BUCKETS as usize * WAYS;
const RECORDS: usize = RULES + 2 * WAYS * (1 << RULE_BITS);
const WORDS: usize = RECORDS + RECORD_COUNT as usize * RECORD_WORDS;

/// One call. Its times are on the events' clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The id that the thread knows itself by.
    pub thread: u32,
    pub function: u8,
    pub error: u8,
    pub walk_ns: u16,
    pub start_ns: u64,
    pub end_ns: u64,
    pub key: u64,
    pub block: u64,
    pub old: u64,
    pub bytes: u64,
}

/// Dropping it switches the helper off.
pub struct Memory {
    words: SharedWords<WORDS>,
    /// How far the process's clock is ahead of the events'.
    offset_ns: i64,
    pub began_ns: u64,
    /// The number of the next record.
    next: u64,
    /// The earlier records that were not finished when their turn came, as when their thread was preempted. Their blocks
    /// have not changed hands yet, so no later record depends on them.
    unfinished: Vec<u64>,
    /// How many of those have been given up.
    abandoned: u64,
    lost: [u64; FUNCTIONS.len()],
}

impl Memory {
    pub fn open(file: &File, offset_ns: i64) -> Result<Self> {
        require_sealed(file, 8 * WORDS as u64)?;
        let words = SharedWords::map(file)?;
        ensure!(words[0].load(Acquire) == MAGIC, "it is of another version");
        let began_ns = words[BEGAN].load(Relaxed).wrapping_sub_signed(offset_ns);
        Ok(Self { words, offset_ns, began_ns, next: 0, unfinished: Vec::new(), abandoned: 0, lost: Default::default() })
    }

    #[inline]
    fn slot(&self, number: u64) -> &[AtomicU64] {
        &self.words[RECORDS + (number % RECORD_COUNT) as usize * RECORD_WORDS..][..RECORD_WORDS]
    }

    #[inline]
    fn record(&self, number: u64) -> Option<Record> {
        let slot = self.slot(number);
        if slot[0].load(Acquire) != number.wrapping_add(1) {
            return None;
        }
        let [head, start, end, key, block, old, bytes] = std::array::from_fn(|at| slot[at + 1].load(Relaxed));
        let start_ns = start.wrapping_sub_signed(self.offset_ns).max(self.began_ns);
        Some(Record {
            thread: head as u32,
            function: (head >> 32) as u8,
            error: (head >> 40) as u8,
            walk_ns: (head >> 48) as u16,
            start_ns,
            end_ns: end.wrapping_sub_signed(self.offset_ns).max(start_ns),
            key,
            block: !block,
            old: !old,
            bytes,
        })
    }

    /// Passes on the calls that ended before `until_ns`. A record's time is taken before its place, so those come first.
    pub fn drain(&mut self, until_ns: u64, mut each: impl FnMut(Record)) {
        const REPORT_EVERY: u64 = 1024;
        let end = self.words[RESERVED].load(Acquire).clamp(self.next, self.next.saturating_add(RECORD_COUNT));
        self.drain_unfinished(u64::MAX, until_ns, &mut each);
        while self.next < end {
            prefetch(self.slot(self.next.wrapping_add(16)).as_ptr().cast());
            match self.record(self.next) {
                Some(record) if record.end_ns >= until_ns => break,
                Some(record) => {
                    self.drain_unfinished(self.next, until_ns, &mut each);
                    each(record);
                }
                None if self.unfinished.len() < REPORT_EVERY as usize => self.unfinished.push(self.next),
                None => self.abandoned += 1,
            }
            self.next += 1;
            if self.next.is_multiple_of(REPORT_EVERY) {
                self.report_progress();
            }
        }
        self.report_progress();
    }

    /// Passes on those of the unfinished records before number `before` that are finished by now.
    #[inline]
    fn drain_unfinished(&mut self, before: u64, until_ns: u64, each: &mut impl FnMut(Record)) {
        if !self.unfinished.is_empty() {
            let mut unfinished = std::mem::take(&mut self.unfinished);
            let finished = |number: &u64| self.record(*number).filter(|it| *number < before && it.end_ns < until_ns);
            unfinished.retain(|number| finished(number).map(&mut *each).is_none());
            self.unfinished = unfinished;
        }
    }

    fn report_progress(&self) {
        let read = self.unfinished.first().copied().unwrap_or(self.next);
        if self.words[READ].load(Relaxed) != read {
            self.words[READ].store(read, Release);
        }
    }

    /// Whether a record that is not finished keeps half of the ring from being used again.
    pub fn is_clogged(&self) -> bool {
        self.unfinished.first().is_some_and(|first| self.next - first > RECORD_COUNT / 2)
    }

    /// Stops waiting for the oldest record that is not finished. Its thread may have jumped out of the helper.
    pub fn abandon_oldest(&mut self) {
        self.abandoned += self.unfinished.drain(..self.unfinished.len().min(1)).len() as u64;
        self.report_progress();
    }

    /// Returns how many records have been given up since the last call.
    pub fn take_abandoned(&mut self) -> u64 {
        std::mem::take(&mut self.abandoned)
    }

    /// Returns how many calls of each function the helper has dropped since the last call, and when it last dropped one.
    pub fn take_lost(&mut self) -> ([u64; FUNCTIONS.len()], u64) {
        let newly = std::array::from_fn(|at| {
            let lost = self.words[LOST + at].load(Acquire).clamp(self.lost[at], u64::MAX >> 16);
            lost - std::mem::replace(&mut self.lost[at], lost)
        });
        (newly, self.words[LOST_NS].load(Relaxed).wrapping_sub_signed(self.offset_ns))
    }

    /// Whether a block may be somewhere else than the records say.
    pub fn is_moving_a_block(&self) -> bool {
        self.words[MOVING].load(Acquire) != 0
    }

    /// Whether the program has asked for a library whose calls do not come to the helper.
    pub fn is_bypassed(&self) -> bool {
        self.words[BYPASSED].load(Acquire) != 0
    }

    /// Has each thread trap at its next call, which tells its id to the BPF programs.
    pub fn have_threads_introduced(&self) {
        self.words[PROBES].fetch_add(1, Release);
    }

    pub fn forgo_stacks(&self) {
        self.words[WANTS_NO_STACKS].store(1, Release);
    }

    pub fn close(&self) {
        self.words[CLOSED].store(1, Release);
    }

    /// Lets the helper use a key without a trap. In a full bucket it takes the place of another.
    pub fn acknowledge(&self, key: u64, chance: usize) {
        let bucket = &self.words[KEYS + (key % KEY_BUCKETS) as usize * WAYS..][..WAYS];
        let way = bucket.iter().position(|it| [0, key].contains(&it.load(Relaxed)));
        bucket[way.unwrap_or(chance % WAYS)].store(key, Release);
    }

    /// Adds the rule of an address, which holds at a count of unloads.
    pub fn share_rule(&self, unloads: u64, pc: u64, rule: Rule, evaluates: bool) {
        let hash = (unloads.wrapping_add(1).wrapping_mul(GOLDEN) ^ pc).wrapping_mul(GOLDEN);
        let bucket = &self.words[RULES + (hash >> (64 - RULE_BITS)) as usize * 2 * WAYS..][..2 * WAYS];
        let rule = rule.bits() | if evaluates { EVALUATES } else { 0 };
        // The newest comes first, so the rules of earlier counts are the ones that fall out.
        (2..2 * WAYS).rev().for_each(|at| bucket[at].store(bucket[at - 2].load(Relaxed), Release));
        bucket[0].store(hash ^ rule, Release);
        bucket[1].store(rule, Release);
    }

    /// Returns the latest address that the helper found no rule for, once.
    pub fn take_missed_pc(&self) -> Option<u64> {
        Some(self.words[MISSED_PC].swap(0, Acquire)).filter(|pc| *pc != 0)
    }

    /// Has the helper's keys leave out all frames inside the outermost one that runs this code, if there is any.
    pub fn abridge_imports(&self, importer: Option<u64>) {
        self.words[IMPORTER].store(importer.unwrap_or(0), Relaxed);
    }

    /// Writes the fields of `struct python`, which hold at a count of unloads.
    pub fn share_python(&self, unloads: u64, fields: [u64; 10]) {
        self.words[PYTHON + 1..].iter().zip(fields).for_each(|(word, field)| word.store(field, Relaxed));
        self.words[PYTHON].store(unloads.wrapping_add(1), Release);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use rustix::fs::{MemfdFlags, SealFlags};

    use super::*;

    pub fn memory() -> Memory {
        let file = File::from(rustix::fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap());
        file.set_len(8 * WORDS as u64).unwrap();
        assert!(Memory::open(&file, 0).is_err());
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
        SharedWords::<1>::map(&file).unwrap()[0].store(MAGIC, Relaxed);
        Memory::open(&file, 0).unwrap()
    }

    /// Looks for a rule as the helper does, and reports a miss as it does.
    pub fn finds_rule(memory: &Memory, pc: u64) -> bool {
        let hash = (GOLDEN ^ pc).wrapping_mul(GOLDEN);
        let is_found =
            memory.words[RULES..RECORDS].chunks(2).any(|it| it[0].load(Relaxed) ^ it[1].load(Relaxed) == hash);
        memory.words[MISSED_PC].store(if is_found { 0 } else { pc }, Relaxed);
        is_found
    }

    pub fn is_acknowledged(memory: &Memory, key: u64) -> bool {
        memory.words[KEYS..RULES].iter().any(|word| word.load(Relaxed) == key)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each turn has a thread reserve or finish a record, or has the reader drain.
        #[test]
        fn every_record_is_read_once_and_after_those_that_were_finished_before_it_began(
            turns in prop::collection::vec(0..4usize, 0..200),
            first in prop::sample::select(vec![0, RECORD_COUNT - 5]),
        ) {
            let (mut memory, mut open, mut read, mut spans) = (memory(), [None; 3], Vec::new(), Vec::new());
            memory.next = first;
            memory.words[RESERVED].store(first, Relaxed);
            for (now, turn) in (1..).zip(turns) {
                match open.get_mut(turn).map(|own| (own.take(), own)) {
                    None => memory.drain(now, |record| read.push(record.end_ns)),
                    Some((None, own)) => *own = Some((memory.words[RESERVED].fetch_add(1, Relaxed), now)),
                    Some((Some((number, began)), _)) => {
                        memory.slot(number)[3].store(began, Relaxed);
                        memory.slot(number)[0].store(number + 1, Relaxed);
                        spans.push((began, now));
                    }
                }
            }
            memory.drain(u64::MAX, |record| read.push(record.end_ns));
            prop_assert_eq!(read.len(), spans.len());
            let place = |began: &u64| read.iter().position(|it| it == began).unwrap();
            for ((began, finished), (other, _)) in spans.iter().flat_map(|one| spans.iter().map(move |other| (one, other))) {
                prop_assert!(finished >= other || place(began) < place(other));
            }
            let oldest = open.iter().flatten().map(|(number, _)| *number).min();
            prop_assert_eq!(memory.words[READ].load(Relaxed), oldest.unwrap_or(memory.words[RESERVED].load(Relaxed)));
        }

        #[test]
        fn garbage_ends_in_bounded_work(words in prop::collection::vec((1..KEYS, any::<u64>()), 0..8)) {
            let mut memory = memory();
            words.into_iter().for_each(|(at, word)| memory.words[at].store(word, Relaxed));
            memory.drain(u64::MAX, |_| panic!("no record was written"));
            prop_assert!(memory.take_abandoned() <= RECORD_COUNT && memory.unfinished.len() <= 1024);
            prop_assert!(memory.take_lost().0.iter().all(|lost| *lost <= u64::MAX >> 16));
        }
    }
}
