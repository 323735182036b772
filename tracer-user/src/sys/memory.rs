//! Reads another process's memory, and shares memory with one.

use std::{
    fs::File,
    io,
    ops::{Deref, Range},
    os::{fd::AsRawFd, unix::fs::FileExt},
    ptr,
    sync::atomic::AtomicU64,
};

use memmap2::{MmapOptions, MmapRaw};

// From <linux/fs.h>.
const PAGEMAP_SCAN: u64 = 0xc060_6610;
pub const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_SWAPPED: u64 = 1 << 4;

/// `struct pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct Request {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

/// Fills `found` with a start, an end and categories for each run of present or swapped pages, and returns how many.
/// It needs Linux 6.7.
pub fn scan_pagemap(pagemap: &File, range: Range<u64>, found: &mut [[u64; 3]]) -> io::Result<usize> {
    let mut request = Request {
        size: size_of::<Request>() as u64,
        start: range.start,
        end: range.end,
        vec: found.as_mut_ptr().expose_provenance() as u64,
        vec_len: found.len() as u64,
        category_anyof_mask: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
        return_mask: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
        ..Request::default()
    };
    // SAFETY: the kernel writes to `request`, and at most `vec_len` regions of three words to `found`.
    let count = unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN as _, &raw mut request) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// Gives the heap's free pages back to the kernel, which glibc does by itself only at the heap's end.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Copies words from `/proc/PID/mem`, and returns how many could be read. It is slower than [`read_words`], but pages
/// that a fork has left shared stay shared.
pub fn read_shared_words(mem: &File, address: u64, words: &mut [u64]) -> io::Result<usize> {
    match mem.read_at(bytemuck::cast_slice_mut(words), address) {
        Ok(0) if !words.is_empty() => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        Err(error) if error.raw_os_error() == Some(libc::EIO) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        read => Ok(read? / size_of::<u64>()),
    }
}

/// Copies words from a thread's address space, and returns how many could be read. It pins the pages, for which the
/// kernel gives the target its own copy of each anonymous one that is shared. See `gup_must_unshare` in
/// <https://github.com/torvalds/linux/blob/v6.12/mm/internal.h>.
pub fn read_words(tid: libc::pid_t, address: u64, words: &mut [u64]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: local.iov_len };
    // SAFETY: the kernel writes no more than `local` describes, and any bytes make a word.
    let bytes = unsafe { libc::process_vm_readv(tid, &raw const local, 1, &raw const remote, 1, 0) };
    Ok(usize::try_from(bytes).map_err(|_| io::Error::last_os_error())? / size_of::<u64>())
}

/// Allocates zeroed words that stay shared across a fork, and are never freed.
pub fn share_with_children(words: usize) -> io::Result<&'static [AtomicU64]> {
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    let bytes = words.saturating_mul(size_of::<AtomicU64>());
    // SAFETY: it is a new mapping, wherever the kernel has room.
    let table = unsafe { libc::mmap(ptr::null_mut(), bytes, access, sharing, -1, 0) };
    if table == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is zeroed and never unmapped, and every process uses it only through these atomics.
    Ok(unsafe { std::slice::from_raw_parts(table.cast(), words) })
}

/// The first `N` words of a file that another process writes to. If the file shrinks, using them raises SIGBUS.
pub struct SharedWords<const N: usize>(MmapRaw);

impl<const N: usize> SharedWords<N> {
    pub fn map(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<[AtomicU64; N]>()).map_raw(file).map(Self)
    }
}

impl<const N: usize> Deref for SharedWords<N> {
    type Target = [AtomicU64; N];

    fn deref(&self) -> &Self::Target {
        // SAFETY: the mapping is aligned to a page and has room for the words, and any bits are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
