//! Opens a perf event that samples a thread's registers and stack once, and then disables itself.

use std::{
    fs::File,
    os::fd::{AsRawFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::event::{PollFd, PollFlags, poll};

use crate::arch::{Arch, Native};

const PAGE_BYTES: usize = 4096;
/// How much of the stack a sample holds.
pub const STACK_BYTES: usize = 8192;
const DATA_PAGES: usize = 4;
const PERIOD_NS: u64 = 100_000;

pub struct Event {
    event: File,
    buffer: MmapRaw,
}

impl Event {
    pub fn start(thread: u32) -> Option<Self> {
        // From <linux/perf_event.h>.
        const SOFTWARE: u64 = 1;
        const TASK_CLOCK: u64 = 1;
        const SAMPLE_USER_REGISTERS_AND_STACK: u64 = 1 << 12 | 1 << 13;
        const DISABLED: u64 = 1;
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        const REFRESH: libc::Ioctl = 0x2402;
        // A `perf_event_attr` as far as `sample_stack_user`. It wakes its reader after one sample.
        let mut attr = [0u64; 12];
        attr[..4].copy_from_slice(&[SOFTWARE | 96 << 32, TASK_CLOCK, PERIOD_NS, SAMPLE_USER_REGISTERS_AND_STACK]);
        (attr[5], attr[6], attr[10], attr[11]) = (DISABLED, 1, Native::PERF_BP_SP_PC, STACK_BYTES as u64);
        // SAFETY: the struct is as long as it says, and the descriptor that comes back is new.
        let event = unsafe {
            let fd = libc::syscall(libc::SYS_perf_event_open, attr.as_mut_ptr(), thread, -1, -1, CLOSE_ON_EXEC);
            File::from_raw_fd(i32::try_from(fd).ok().filter(|fd| *fd >= 0)?)
        };
        let buffer = MmapOptions::new().len((1 + DATA_PAGES) * PAGE_BYTES).map_raw(&event).ok()?;
        // SAFETY: the request takes a number: the samples after which the event turns itself off.
        (unsafe { libc::ioctl(event.as_raw_fd(), REFRESH, 1) } == 0).then_some(Self { event, buffer })
    }

    /// Waits for the sample, and returns what the kernel has written to the ring buffer so far.
    pub fn records(&self, timeout: Duration) -> &[u8] {
        const DATA_HEAD: usize = 1024;
        let _ = poll(&mut [PollFd::new(&self.event, PollFlags::IN)], timeout.try_into().ok().as_ref());
        // SAFETY: both lie within the mapping, and the kernel does not write again what lies below the head.
        unsafe {
            let head = AtomicU64::from_ptr(self.buffer.as_mut_ptr().add(DATA_HEAD).cast()).load(Ordering::Acquire);
            let length = (head as usize).min(DATA_PAGES * PAGE_BYTES);
            std::slice::from_raw_parts(self.buffer.as_ptr().add(PAGE_BYTES), length)
        }
    }
}
