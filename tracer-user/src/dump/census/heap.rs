//! Reads millions of scattered words of a process quickly, and stops reading at a deadline.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{
    dump::target::Target,
    scan::{Deadline, pages::PAGE, regions::Region},
    target::Peek,
};

const WORDS: usize = PAGE as usize / 8;
/// How many pages are kept, which is 128 MiB. A page's number decides its slot.
const SLOTS: usize = 1 << 15;
const READ_AHEAD: u64 = 16;
/// The clock is looked at once in this many reads.
const READS_PER_CHECK: u32 = 1 << 12;
const MAX_RENEWALS: u32 = 30_000;

/// Fills words from an address, and returns how many it could read.
pub type Load<'a> = Box<dyn Fn(u64, &mut [u64]) -> usize + 'a>;

pub struct Heap<'a> {
    pub load: Load<'a>,
    code: Vec<Range<u64>>,
    /// The number of the page in each slot, and whether it could be read.
    slots: Box<[(u64, bool)]>,
    /// The words of all slots. Those that are never used take no memory.
    pages: Vec<u64>,
    deadline: Deadline,
    reads: u32,
    /// How many more containers [`Heap::renew`] reads afresh.
    renewals: u32,
    /// The deadline has passed, and every read fails.
    pub is_late: bool,
}

impl<'a> Heap<'a> {
    pub fn of(target: &'a Target, deadline: Deadline) -> Self {
        let regions = &target.memory.regions;
        let load = move |address: u64, words: &mut [u64]| {
            let Some(region) = target.memory.ordinary_region(address) else { return 0 };
            let room = words.len().min((region.range.end - address) as usize / 8);
            let loaded = target.memory.load(address, &mut words[..room]);
            // Names and built-in objects can lie on pages of a file that the process has never touched.
            let is_untouched = loaded == 0 && region.is_file();
            let Some(constant) = is_untouched.then(|| target.space.constant_at(address)).flatten() else {
                return loaded;
            };
            // The next page may have been written to, and so differ from the file.
            let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut words[..WORDS]);
            let length = constant.len().min(bytes.len());
            bytes[..length].copy_from_slice(&constant[..length]);
            bytes[length..].fill(0);
            WORDS
        };
        let code = regions.iter().filter(|it| it.executable).map(|it: &Region| it.range.clone()).collect();
        Self::new(Box::new(load), code, deadline)
    }

    pub fn new(load: Load<'a>, code: Vec<Range<u64>>, deadline: Deadline) -> Self {
        let slots = vec![(u64::MAX, false); SLOTS].into();
        Self {
            load,
            code,
            slots,
            pages: vec![0; SLOTS * WORDS],
            deadline,
            reads: 0,
            renewals: MAX_RENEWALS,
            is_late: false,
        }
    }

    /// A heap that has `words` from address 0 on, all of which passes for code too.
    #[cfg(test)]
    pub fn made_up(words: &'a [u64], deadline: Deadline) -> Self {
        let load = |address: u64, out: &mut [u64]| {
            let found = words.get(address as usize / 8..).unwrap_or_default();
            out.iter_mut().zip(found).map(|(out, word)| *out = *word).count()
        };
        Self::new(Box::new(load), Vec::from_iter(std::iter::once(0..size_of_val(words) as u64)), deadline)
    }

    /// Sets a new deadline, and returns whether the old one had cut the reading short.
    pub fn allow(&mut self, deadline: Deadline) -> bool {
        self.deadline = deadline;
        std::mem::take(&mut self.is_late)
    }

    /// Forgets what has been read, so that the next reads see the process as it is then.
    pub fn refresh(&mut self) {
        self.slots.iter_mut().for_each(|(number, _)| *number = u64::MAX);
    }

    /// Forgets the page that has an address.
    pub fn forget(&mut self, address: u64) {
        self.slots[(address / PAGE) as usize % SLOTS].0 = u64::MAX;
    }

    /// Has a container, and the start of the array that it points to at `offset`, read afresh. One that grows moves its
    /// array, so pages of different ages would not fit together. Only the first containers, which are the nearest to a
    /// name, are worth the time.
    pub fn renew(&mut self, container: u64, offset: u64) {
        if let Some(left) = self.renewals.checked_sub(1) {
            self.renewals = left;
            self.forget(container.wrapping_add(offset));
            self.word(container, offset).into_iter().for_each(|array| self.forget(array));
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        contains(&self.code, address)
    }

    /// Reads the aligned word at `offset` in a struct. A null pointer has no fields.
    #[inline]
    pub fn word(&mut self, pointer: u64, offset: u64) -> Option<u64> {
        self.reads += 1;
        if self.reads == READS_PER_CHECK {
            (self.reads, self.is_late) = (0, self.deadline.check().is_err());
        }
        let address = pointer.wrapping_add(offset);
        if self.is_late || pointer == 0 || address & 7 != 0 {
            return None;
        }
        let number = address / PAGE;
        if !self.has(number) {
            self.fetch(number);
        }
        self.slots[number as usize % SLOTS].1.then(|| self.pages[address as usize / 8 % (SLOTS * WORDS)])
    }

    fn has(&self, number: u64) -> bool {
        self.slots[number as usize % SLOTS].0 == number
    }

    /// Reads a page. If the pages before it are here, the reading is going through memory in order, so it reads on.
    #[cold]
    fn fetch(&mut self, number: u64) {
        let is_in_order = (1..=3).all(|back| self.has(number.wrapping_sub(back)));
        let ahead = (number..number + if is_in_order { READ_AHEAD } else { 1 }).take_while(|next| !self.has(*next));
        let (first, count) = (number as usize % SLOTS, ahead.count().min(SLOTS - number as usize % SLOTS));
        let loaded = (self.load)(number * PAGE, &mut self.pages[first * WORDS..][..count * WORDS]) / WORDS;
        for (at, slot) in self.slots[first..][..count].iter_mut().enumerate() {
            // Nothing is known of the pages after one that could not be read.
            *slot = (if at == 0 || at < loaded { number + at as u64 } else { u64::MAX }, at < loaded);
        }
    }

    pub fn words<const N: usize>(&mut self, pointer: u64) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (at, word) in words.iter_mut().enumerate() {
            *word = self.word(pointer, 8 * at as u64)?;
        }
        Some(words)
    }

    pub fn byte(&mut self, pointer: u64, offset: u64) -> Option<u8> {
        let address = pointer.wrapping_add(offset);
        Some((self.word(address & !7, 0)? >> (address % 8 * 8)) as u8)
    }

    /// Reads a name of printable characters that ends with a zero byte.
    pub fn c_string(&mut self, pointer: u64) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < 200 {
            match self.byte(pointer, bytes.len() as u64)? {
                0 => break,
                1..b' ' => return None,
                byte => bytes.push(byte),
            }
        }
        String::from_utf8(bytes).ok()
    }

    /// Calls `found` with the index in `wanted` and the address of each word in `ranges` that is one of them.
    pub fn search(&mut self, ranges: &[Range<u64>], wanted: &[u64], mut found: impl FnMut(&mut Self, usize, u64)) {
        const STEP: u64 = 256 << 10;
        let needles: Vec<_> = wanted.iter().map(|word| word.to_ne_bytes()).collect();
        let finders: Vec<_> = needles.iter().map(memchr::memmem::Finder::new).collect();
        let mut words = vec![0; STEP as usize / 8];
        for range in ranges {
            let mut start = range.start;
            while start < range.end {
                self.is_late = self.deadline.check().is_err();
                if self.is_late {
                    return;
                }
                let wanted = STEP.min(range.end - start) as usize / 8;
                let read = (self.load)(start, &mut words[..wanted]);
                for (index, finder) in finders.iter().enumerate() {
                    for at in finder.find_iter(bytemuck::cast_slice(&words[..read])).filter(|at| at % 8 == 0) {
                        found(self, index, start + at as u64);
                    }
                }
                // A page that has been given back since it was listed holds nothing.
                start += PAGE.max(8 * read as u64);
            }
        }
    }
}

impl Peek for Heap<'_> {
    fn fill(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        bytes.iter_mut().zip(0..).try_for_each(|(byte, at)| self.byte(address, at).map(|read| *byte = read))
    }
}

fn contains(sorted: &[Range<u64>], address: u64) -> bool {
    sorted.get(sorted.partition_point(|range| range.end <= address)).is_some_and(|range| range.start <= address)
}

/// A set of aligned addresses, with one bit for each word of the pages that hold any.
pub struct Addresses {
    pages: FxHashMap<u64, usize>,
    /// The latest answers of `pages`.
    recent: Box<[(u64, usize)]>,
    bits: Vec<u64>,
}

impl Default for Addresses {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), recent: vec![(u64::MAX, 0); SLOTS].into(), bits: Vec::new() }
    }
}

impl Addresses {
    /// Returns whether the address is new.
    pub fn insert(&mut self, address: u64) -> bool {
        let (word, bit) = self.place(address);
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    pub fn contains(&mut self, address: u64) -> bool {
        let (word, bit) = self.place(address);
        *word & bit != 0
    }

    fn place(&mut self, address: u64) -> (&mut u64, u64) {
        let (number, index) = (address / PAGE, (address % PAGE / 8) as usize);
        let recent = &mut self.recent[number as usize % SLOTS];
        if recent.0 != number {
            let end = self.bits.len();
            *recent = (number, *self.pages.entry(number).or_insert(end));
            if recent.1 == end {
                self.bits.extend([0; WORDS / 64]);
            }
        }
        (&mut self.bits[recent.1 + index / 64], 1 << (index % 64))
    }
}
