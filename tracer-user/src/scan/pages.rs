//! Finds out which pages of a process are populated. Reading any other would make the kernel allocate or fetch it.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use super::{Deadline, Failure};
use crate::sys::memory::{PAGE_IS_PRESENT, scan_pagemap};

/// The smallest size that a page can have, and the unit in which memory is read.
pub const PAGE: u64 = 4096;

/// The size of this kernel's pages.
pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

// These are the bits of an entry in `pagemap`. See `PM_PRESENT` in
// <https://github.com/torvalds/linux/blob/v6.12/fs/proc/task_mmu.c>.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const EXCLUSIVE: u64 = 1 << 56;

/// How many entries are read at once. They cover at least 256 MiB.
const ENTRIES: u64 = 1 << 16;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pages {
    pub present: Vec<Range<u64>>,
    pub swapped: Vec<Range<u64>>,
}

impl Pages {
    fn add(&mut self, range: Range<u64>, present: bool) {
        let list = if present { &mut self.present } else { &mut self.swapped };
        match list.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => list.push(range),
        }
    }
}

pub struct Pagemap(pub File);

impl Pagemap {
    /// Whether the kernel has the `PAGEMAP_SCAN` ioctl of Linux 6.7, which skips what is empty.
    pub fn can_search(&self) -> bool {
        scan_pagemap(&self.0, 0..0, &mut [[0; 3]]).is_ok()
    }

    pub fn search(&self, mut range: Range<u64>, pages: &mut Pages, deadline: Deadline) -> Result<(), Failure> {
        let mut found = [[0; 3]; 256];
        loop {
            deadline.check()?;
            let count = scan_pagemap(&self.0, range.clone(), &mut found)?;
            for &[start, end, categories] in &found[..count] {
                pages.add(start..end, categories & PAGE_IS_PRESENT != 0);
                range.start = end;
            }
            if count < found.len() || range.is_empty() {
                return Ok(());
            }
        }
    }

    /// Reads every entry, for kernels that cannot search. It stops once it has seen the `populated` bytes that `smaps`
    /// gives for the mapping.
    pub fn walk(
        &self,
        range: Range<u64>,
        populated: u64,
        pages: &mut Pages,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        let (mut at, mut seen, mut entries) = (range.start, 0, Vec::new());
        while at < range.end && seen < populated {
            deadline.check()?;
            entries.resize(ENTRIES.min((range.end - at) / page_bytes()) as usize, 0u64);
            self.0.read_exact_at(bytemuck::cast_slice_mut(&mut entries), at / page_bytes() * 8)?;
            for entry in &entries {
                if entry & (PRESENT | SWAPPED) != 0 {
                    pages.add(at..at + page_bytes(), entry & PRESENT != 0);
                    // The shared page of zeros is present, but `smaps` does not count it.
                    seen += if entry & (EXCLUSIVE | SWAPPED) != 0 { page_bytes() } else { 0 };
                }
                at += page_bytes();
            }
        }
        Ok(())
    }

    /// Returns the entries of the pages that a short range touches, or none if they cannot be read.
    fn entries(&self, range: Range<u64>) -> Vec<u64> {
        let first = range.start / page_bytes();
        let mut entries = vec![0; (range.end.div_ceil(page_bytes()) - first) as usize];
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut entries), first * 8).map_or(Vec::new(), |()| entries)
    }

    pub fn is_present(&self, address: u64) -> bool {
        self.present_bytes(address..address.saturating_add(1)).0 != 0
    }

    /// Returns how many bytes at the start of a short range are on pages that are present now, and whether no other process
    /// has any of those.
    pub fn present_bytes(&self, range: Range<u64>) -> (u64, bool) {
        let entries = self.entries(range.clone());
        let present = &entries[..entries.iter().take_while(|entry| *entry & PRESENT != 0).count()];
        let end = (range.start / page_bytes() + present.len() as u64)
            .saturating_mul(page_bytes())
            .clamp(range.start, range.end);
        (end - range.start, present.iter().all(|entry| entry & EXCLUSIVE != 0))
    }

    /// Whether the page is neither in memory nor in swap. Anonymous memory then holds zeros.
    pub fn is_untouched(&self, address: u64) -> bool {
        self.entries(address..address.saturating_add(1)).first().is_some_and(|entry| entry & (PRESENT | SWAPPED) == 0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn both_ways_find_the_pages_that_were_written() {
        let mut map = memmap2::MmapMut::map_anon(2000 * page_bytes() as usize).unwrap();
        let _ = map.advise(memmap2::Advice::NoHugePage);
        let start = map.as_ptr().addr() as u64;
        let mut expected = Pages::default();
        for page in (1..2000).step_by(3) {
            map[(page * page_bytes()) as usize] = 1;
            expected.add(start + page * page_bytes()..start + (page + 1) * page_bytes(), true);
        }
        let (range, deadline) = (start..start + 2000 * page_bytes(), Deadline::after(Duration::from_secs(60)));
        let pagemap = Pagemap(File::open("/proc/self/pagemap").unwrap());
        let mut walked = Pages::default();
        pagemap.walk(range.clone(), expected.present.len() as u64 * page_bytes(), &mut walked, deadline).unwrap();
        assert_eq!(walked, expected);
        if pagemap.can_search() {
            let mut searched = Pages::default();
            pagemap.search(range, &mut searched, deadline).unwrap();
            assert_eq!(searched, expected);
        }
    }
}
