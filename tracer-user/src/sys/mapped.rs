//! Maps a file for reading, and survives its truncation, as when `cp` overwrites a library that is being traced.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    fs::File,
    io, mem,
    ops::Deref,
    ptr,
    sync::{Arc, Mutex, Once},
};

use memmap2::{Mmap, UncheckedAdvice};
use rustix::param::page_size;

use crate::mutex::lock;

/// The end of each mapping, by its start.
static MAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A mapped file. What is truncated from it reads as zeros, where it would otherwise end gputrace with SIGBUS.
#[derive(Debug)]
pub struct Mapped(Mmap);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        // The first call reads a file, which is not for a signal handler to do.
        page_size();
        // SAFETY: a zeroed action is valid, and the handler has the form that `SA_SIGINFO` calls for.
        HANDLER.call_once(|| unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (fill_with_zeros as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
        });
        // SAFETY: the bytes are only ever parsed with bounds checks, so a file that changes gives wrong names at worst.
        let data = unsafe { Mmap::map(file)? };
        lock(&MAPPED).insert(data.as_ptr().addr(), data.as_ptr().addr() + data.len());
        Ok(Self(data))
    }

    /// Drops the pages that have been read from the resident set.
    pub fn release_pages(&self) {
        // SAFETY: the mapping is read-only and shared, so the pages come back the same.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl Deref for Mapped {
    type Target = Mmap;

    fn deref(&self) -> &Mmap {
        &self.0
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        lock(&MAPPED).remove(&self.0.as_ptr().addr());
    }
}

/// Handles SIGBUS. It may take the lock, since no thread reads a mapping while it holds that.
extern "C" fn fill_with_zeros(signal: i32, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. The pages that are replaced lie within a mapping of this module's, which
    // the faulting thread is borrowing.
    unsafe {
        let address = (*info).si_addr().addr();
        let end = ((*info).si_code == libc::BUS_ADRERR)
            .then(|| lock(&MAPPED).range(..=address).next_back().map(|(_, end)| *end));
        let (page, flags) = (address & !(page_size() - 1), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        let fill = |end: usize| libc::mmap(page as *mut c_void, end - page, libc::PROT_READ, flags, -1, 0);
        if end.flatten().filter(|end| address < *end).is_none_or(|end| fill(end) == libc::MAP_FAILED) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// Shared bytes that gimli can read in place: a mapped file, or a section that has been decompressed.
#[derive(Clone, Debug)]
pub enum Bytes {
    Mapped(Arc<Mapped>),
    Buffer(Arc<[u8]>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Buffer(bytes) => bytes,
        }
    }
}

// SAFETY: every variant points to shared memory that stays at its address while any clone lives.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone points to the same memory.
unsafe impl gimli::CloneStableDeref for Bytes {}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_is_truncated_away_reads_as_zeros() {
        let (mut file, page) = (tempfile::tempfile().unwrap(), page_size());
        file.write_all(&vec![7; 4 * page]).unwrap();
        let data = Mapped::new(&file).unwrap();
        file.set_len(page as u64).unwrap();
        assert_eq!([data[2 * page], data[page], data[4 * page - 1], data[0]], [0, 0, 0, 7]);
    }
}
