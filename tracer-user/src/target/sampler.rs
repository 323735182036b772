//! One sample of a running thread's registers and stack, through a perf event.

use std::{
    fs::File,
    os::fd::{AsRawFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::event::{PollFd, PollFlags, poll};

use super::Glimpse;

const PAGE_BYTES: usize = 4096;
const STACK_BYTES: usize = 8192;
const DATA_PAGES: usize = 4;
const PERIOD_NS: u64 = 100_000;

/// Takes one sample of a thread that runs, as a profiler would: a timer interrupts it once.
pub struct Sampler {
    event: File,
    buffer: MmapRaw,
}

impl Sampler {
    pub fn start(thread: u32) -> Option<Self> {
        // From <linux/perf_event.h>.
        const SOFTWARE: u64 = 1;
        const TASK_CLOCK: u64 = 1;
        const SAMPLE_USER_REGISTERS_AND_STACK: u64 = 1 << 12 | 1 << 13;
        const DISABLED: u64 = 1;
        const BP_SP_IP: u64 = 1 << 6 | 1 << 7 | 1 << 8;
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        const REFRESH: libc::Ioctl = 0x2402;
        // A `perf_event_attr` as far as `sample_stack_user`. It wakes its reader after one sample.
        let mut attr = [0u64; 12];
        attr[..4].copy_from_slice(&[SOFTWARE | 96 << 32, TASK_CLOCK, PERIOD_NS, SAMPLE_USER_REGISTERS_AND_STACK]);
        (attr[5], attr[6], attr[10], attr[11]) = (DISABLED, 1, BP_SP_IP, STACK_BYTES as u64);
        // SAFETY: the struct is as long as it says, and the descriptor that comes back is new.
        let event = unsafe {
            let fd = libc::syscall(libc::SYS_perf_event_open, attr.as_mut_ptr(), thread, -1, -1, CLOSE_ON_EXEC);
            File::from_raw_fd(i32::try_from(fd).ok().filter(|fd| *fd >= 0)?)
        };
        let buffer = MmapOptions::new().len((1 + DATA_PAGES) * PAGE_BYTES).map_raw(&event).ok()?;
        // SAFETY: the request takes a number: the samples after which the event turns itself off.
        (unsafe { libc::ioctl(event.as_raw_fd(), REFRESH, 1) } == 0).then_some(Self { event, buffer })
    }

    /// `None` if the thread has not run yet.
    pub fn sample(&self, patience: Duration) -> Option<Glimpse> {
        const DATA_HEAD: usize = 1024;
        const SAMPLE: u32 = 9;
        let _ = poll(&mut [PollFd::new(&self.event, PollFlags::IN)], patience.try_into().ok().as_ref());
        // SAFETY: both lie within the mapping, and the kernel does not write again what lies below the head.
        let data = unsafe {
            let head = AtomicU64::from_ptr(self.buffer.as_mut_ptr().add(DATA_HEAD).cast()).load(Ordering::Acquire);
            std::slice::from_raw_parts(
                self.buffer.as_ptr().add(PAGE_BYTES),
                (head as usize).min(DATA_PAGES * PAGE_BYTES),
            )
        };
        let word = |index: usize| data.as_chunks().0.get(index).map(|bytes| u64::from_ne_bytes(*bytes));
        // The header, the ABI, three registers, the size asked for, the stack, and the size that could be read.
        word(0).filter(|header| *header as u32 == SAMPLE)?;
        let stack = data.get(6 * 8..)?.get(..word(6 + STACK_BYTES / 8)? as usize)?.to_vec();
        Some(Glimpse { bp: Some(word(2)?), sp: word(3)?, pc: word(4)?, stack })
    }
}
