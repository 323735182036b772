//! Reads the memory of a process that goes on running, without changing anything about it.
//!
//! Reading a page that is not resident would have the kernel fetch or allocate it, and reading a device's mapping could
//! have effects. So neither is read. Pages that a fork has left shared stay shared.

use std::{fs::File, io, ops::Range};

use procfs::process::MemoryMaps;
use rustc_hash::FxHashMap;

use crate::{
    scan::{
        Deadline,
        pages::{PAGE, Pagemap, Pages},
        regions::{Backing, Region},
    },
    sys::memory::{read_shared_words, read_words},
    target::{Peek, Pid, proc_file},
};

/// The most pages that are kept, which is 16 MiB.
const CACHED_PAGES: usize = 4096;
/// Before Linux 6.7, it takes tens of milliseconds to list the pages of this much address space, even if it is empty.
const VAST_BYTES: u64 = 16 << 30;

pub struct LiveMemory {
    pid: Pid,
    mem: File,
    /// gVisor has none. There a page is read whether or not it is resident.
    pub pagemap: Option<Pagemap>,
    /// In order of address.
    pub regions: Vec<Region>,
    /// The mappings are not listed, so residency alone decides what is read.
    is_unlisted: bool,
    /// `None` stands for a page that must not, or cannot, be read.
    pages: FxHashMap<u64, Option<Vec<u64>>>,
}

/// Reads a process's `maps` or `smaps`.
fn regions(pid: Pid, file: &str) -> io::Result<Vec<Region>> {
    let process = procfs::process::Process::new(pid.0 as i32).map_err(io::Error::other)?;
    let maps: MemoryMaps = proc_file::parse(&process, file).map_err(io::Error::other)?;
    Ok(maps.into_iter().map(Region::from).collect())
}

impl LiveMemory {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let unlisted = Self::open_unlisted(pid)?;
        Ok(Self { regions: regions(pid, "maps")?, is_unlisted: false, ..unlisted })
    }

    /// Serves a reader that stays while mappings come and go, and follows only the pointers of stacks.
    pub fn open_unlisted(pid: Pid) -> io::Result<Self> {
        // The kernel lets only those open `mem` who may attach a debugger, which is also what reading takes.
        let mem = File::open(format!("/proc/{pid}/mem"))?;
        let pagemap = match File::open(format!("/proc/{pid}/pagemap")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(Pagemap(file?)),
        };
        Ok(Self { pid, mem, pagemap, regions: Vec::new(), is_unlisted: true, pages: FxHashMap::default() })
    }

    /// Forgets what has been read, so that the next reads see the process as it is then.
    pub fn refresh(&mut self) {
        self.pages.clear();
    }

    /// Lists the mappings anew. If that fails, the old list stays.
    pub fn remap(&mut self) {
        if let Ok(again) = Self::open(self.pid) {
            *self = again;
        }
    }

    /// Returns the mapping at an address, unless it must not be read.
    pub fn ordinary_region(&self, address: u64) -> Option<&Region> {
        let region = self.regions.get(self.regions.partition_point(|region| region.range.end <= address))?;
        let is_ordinary = region.readable && !matches!(region.backing, Backing::Device | Backing::Kernel);
        (is_ordinary && region.range.contains(&address)).then_some(region)
    }

    /// Lists the resident memory in which an allocator can have placed an object. Returns `None` if the process has
    /// exited, or the deadline has passed.
    pub fn anonymous(&self, deadline: Deadline) -> Option<Vec<Range<u64>>> {
        let pagemap = self.pagemap.as_ref()?;
        let (can_search, mut pages) = (pagemap.can_search(), Pages::default());
        let is_anonymous =
            |it: &&Region| matches!(it.backing, Backing::Anonymous | Backing::Heap) && it.readable && it.writable;
        let is_vast = |it: &Region| it.range.end - it.range.start > VAST_BYTES;
        let must_count = !can_search && self.regions.iter().filter(is_anonymous).any(is_vast);
        let counted = must_count.then(|| regions(self.pid, "smaps").ok()).flatten();
        for region in counted.as_ref().unwrap_or(&self.regions).iter().filter(is_anonymous) {
            // The process runs on, so the count is soon out of date. It ends the walk only where that would take long.
            let is_sparse = counted.is_some() && is_vast(region) && region.populated_bytes < VAST_BYTES / 16;
            let populated = if is_sparse { region.populated_bytes } else { u64::MAX };
            match can_search {
                true => pagemap.search(region.range.clone(), &mut pages, deadline).ok()?,
                false => pagemap.walk(region.range.clone(), populated, &mut pages, deadline).ok()?,
            }
        }
        Some(pages.present)
    }

    /// Fills words up to the first page that is not resident now, and returns how many. The kernel does not list the
    /// pages of a device's own memory as resident, so this also keeps off a device that was mapped a moment ago.
    pub fn load(&self, address: u64, words: &mut [u64]) -> usize {
        let wanted = size_of_val(words) as u64;
        let present = |pagemap: &Pagemap| pagemap.present_bytes(address..address.saturating_add(wanted));
        let (bytes, is_own) = self.pagemap.as_ref().map_or((wanted, false), present);
        let words = &mut words[..bytes as usize / 8];
        // This way copies once and not twice, but it would give the process its own copy of a page that it shares.
        let direct =
            (is_own && !words.is_empty()).then(|| read_words(self.pid.0 as i32, address, words).ok()).flatten();
        direct.or_else(|| read_shared_words(&self.mem, address, words).ok()).unwrap_or(0)
    }

    fn page(&mut self, start: u64) -> Option<&[u8]> {
        if !self.pages.contains_key(&start) {
            if self.pages.len() == CACHED_PAGES {
                self.refresh();
            }
            let mut words = vec![0; PAGE as usize / 8];
            let is_allowed = self.is_unlisted || self.ordinary_region(start).is_some();
            let is_read = is_allowed && self.load(start, &mut words) == words.len();
            self.pages.insert(start, is_read.then_some(words));
        }
        self.pages[&start].as_deref().map(bytemuck::cast_slice)
    }
}

impl Peek for LiveMemory {
    fn fill(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let rest = &self.page(address - address % PAGE)?[(address % PAGE) as usize..];
            let (now, later) = bytes.split_at_mut(rest.len().min(bytes.len()));
            now.copy_from_slice(&rest[..now.len()]);
            (address, bytes) = (address.checked_add(now.len() as u64)?, later);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_not_resident_is_neither_read_nor_brought_in() {
        let page = crate::scan::pages::page_bytes();
        let mut map = memmap2::MmapMut::map_anon(3 * page as usize).unwrap();
        let _ = map.advise(memmap2::Advice::NoHugePage);
        map[page as usize - 1..][..2].copy_from_slice(&[1, 2]);
        let (start, mut memory) = (map.as_ptr().addr() as u64, LiveMemory::open(Pid(std::process::id())).unwrap());
        assert_eq!(memory.read::<[u8; 2]>(start + page - 1), Some([1, 2]));
        assert_eq!(memory.read::<[u8; 2]>(start + 2 * page - 1), None);
        assert!(!memory.pagemap.unwrap().is_present(start + 2 * page));
    }
}
