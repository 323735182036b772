//! Reads the memory of a paused process.

use std::{fs::File, io};

use procfs::process::MemoryMaps;
use rustc_hash::FxHashMap;

use super::{
    Deadline, Failure,
    memory::{Memory, WORD},
    pages::{PAGE, Pagemap, Pages},
    ranges::Ranges,
    regions::Region,
};
use crate::{
    sys::memory::{read_shared_words, read_words},
    target::{proc_file, ptrace::Tid},
};

/// A vtable has two pointers to code, and nothing else but nulls before them, within this many entries.
const VTABLE_ENTRIES: u64 = 20;

pub struct Remote {
    thread: Tid,
    deadline: Deadline,
    pagemap: Pagemap,
    /// The process's `mem`, if it shares anonymous pages with a parent or a child.
    shared: Option<File>,
    pub regions: Vec<Region>,
    has_swap: bool,
    files: Ranges,
    code: Ranges,
    vtables: FxHashMap<u64, bool>,
    pub bytes_read: u64,
    pub bytes_refused: u64,
}

impl Remote {
    /// Opens a process by one of its stopped threads, since the main thread may have exited.
    pub fn open(thread: Tid, deadline: Deadline) -> Result<Self, Failure> {
        let process = procfs::process::Process::new(thread.0)?;
        let pagemap = Pagemap(process.open_relative("pagemap")?);
        let maps: MemoryMaps = proc_file::parse(&process, if pagemap.can_search() { "maps" } else { "smaps" })?;
        let regions: Vec<_> = maps.into_iter().map(Region::from).collect();
        let files = || regions.iter().filter(|region| region.is_file() && region.readable);
        Ok(Self {
            thread,
            deadline,
            pagemap,
            shared: may_share_pages(thread).then(|| process.open_relative("mem")).transpose()?,
            has_swap: proc_file::may_have_swapped_memory(&process),
            files: files().map(|region| region.range.clone()).collect(),
            code: files().filter(|region| region.executable).map(|region| region.range.clone()).collect(),
            regions,
            vtables: FxHashMap::default(),
            bytes_read: 0,
            bytes_refused: 0,
        })
    }

    /// Lists the populated pages of the regions that hold data.
    pub fn pages(&self) -> Result<Pages, Failure> {
        let (mut pages, can_search) = (Pages::default(), self.pagemap.can_search());
        for region in self.regions.iter().filter(|region| region.is_data()) {
            if can_search {
                self.pagemap.search(region.range.clone(), &mut pages, self.deadline)?;
            } else {
                self.pagemap.walk(region.range.clone(), region.populated_bytes, &mut pages, self.deadline)?;
            }
        }
        // Guard pages, and pages that are being migrated, are reported as swapped too. See `pte_to_pagemap_entry` in
        // <https://github.com/torvalds/linux/blob/v6.12/fs/proc/task_mmu.c>.
        if !self.has_swap {
            pages.present.append(&mut pages.swapped);
        }
        Ok(pages)
    }

    fn load(&self, address: u64, words: &mut [u64]) -> io::Result<usize> {
        match &self.shared {
            Some(mem) => read_shared_words(mem, address, words),
            None => read_words(self.thread.0, address, words),
        }
    }

    fn has_vtable_at(&self, address: u64) -> bool {
        let mut entries = [0; VTABLE_ENTRIES as usize];
        let next_page = (address + 1).next_multiple_of(PAGE);
        let room = if self.files.contains(next_page) && self.pagemap.is_present(next_page) {
            VTABLE_ENTRIES
        } else {
            VTABLE_ENTRIES.min((next_page - address) / WORD)
        };
        self.pagemap.is_present(address)
            && self.load(address, &mut entries[..room as usize]).is_ok()
            && entries.iter().filter(|entry| **entry != 0).take(2).filter(|entry| self.code.contains(**entry)).count()
                == 2
    }
}

/// A process's proportional share of its anonymous memory is all of it only if no page is shared.
fn may_share_pages(thread: Tid) -> bool {
    let totals = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", thread.0)).unwrap_or_default();
    let [own, all] = ["Pss_Anon", "Anonymous"].map(|name| proc_file::field(&totals, name));
    own.is_none() || own != all
}

impl Memory for Remote {
    fn read(&mut self, mut address: u64, mut words: &mut [u64]) -> Result<(), Failure> {
        while !words.is_empty() {
            self.deadline.check()?;
            let done = match self.load(address, words) {
                Ok(read @ 1..) => {
                    self.bytes_read += read as u64 * WORD;
                    read
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(Failure::Exited),
                Err(error) if error.raw_os_error() != Some(libc::EFAULT) => return Err(error.into()),
                _ => {
                    let refused = words.len().min(((PAGE - address % PAGE) / WORD) as usize);
                    words[..refused].fill(0);
                    self.bytes_refused += refused as u64 * WORD;
                    refused
                }
            };
            (address, words) = (address + done as u64 * WORD, &mut words[done..]);
        }
        Ok(())
    }

    #[inline]
    fn is_vtable(&mut self, address: u64) -> bool {
        if address < PAGE || !address.is_multiple_of(WORD) || !self.files.contains(address) {
            return false;
        }
        let known = self.vtables.get(&address).copied();
        known.unwrap_or_else(|| {
            let found = self.has_vtable_at(address);
            self.vtables.insert(address, found);
            found
        })
    }
}
