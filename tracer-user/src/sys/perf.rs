//! Opens perf events on a thread: one that samples its registers and stack once and then disables itself, and counters.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    event::{PollFd, PollFlags, poll},
    param::page_size,
};

use crate::arch::{Arch, Native};

/// How much of the stack a sample holds.
pub const STACK_BYTES: usize = 8192;
/// The ring buffer has room for that, and is at least a page.
const DATA_BYTES: usize = 2 * STACK_BYTES;
const PERIOD_NS: u64 = 100_000;
/// The type of the events that the kernel itself counts.
const SOFTWARE: u64 = 1;
/// The flag of an event that starts switched off.
pub(super) const DISABLED: u64 = 1;

/// Opens an event on a thread. `attr` is a `perf_event_attr` as far as `sample_stack_user`.
fn open(attr: [u64; 12], thread: u32) -> io::Result<File> {
    open_in_group(attr, thread, None)
}

/// Opens an event that counts nothing, to lead a group of disabled ones.
pub fn open_leader(thread: u32) -> io::Result<File> {
    const DUMMY: u64 = 9;
    let mut attr = [0; 12];
    (attr[0], attr[1], attr[5]) = (SOFTWARE, DUMMY, DISABLED);
    open(attr, thread)
}

pub(super) fn open_in_group(mut attr: [u64; 12], thread: u32, leader: Option<BorrowedFd>) -> io::Result<File> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    attr[0] |= (size_of_val(&attr) as u64) << 32;
    // SAFETY: the struct is as long as it says, and the descriptor that comes back is new.
    unsafe {
        let fd = super::check(libc::syscall(
            libc::SYS_perf_event_open,
            attr.as_mut_ptr(),
            thread,
            -1,
            leader,
            CLOSE_ON_EXEC,
        ))?;
        Ok(File::from_raw_fd(fd as i32))
    }
}

/// The `type` and the `config` of a countable event, from <linux/perf_event.h>.
#[derive(Clone, Copy)]
pub struct Countable(pub u64, pub u64);

impl Countable {
    pub const CYCLES: Self = Self(0, 0);
    pub const INSTRUCTIONS: Self = Self(0, 1);
}

/// Counts an event in a thread's user code.
pub struct Counter(File);

impl Counter {
    pub fn start(Countable(kind, config): Countable, thread: u32) -> io::Result<Self> {
        const WITH_TIMES: u64 = 1 | 2;
        const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
        let mut attr = [0; 12];
        (attr[0], attr[1], attr[4], attr[5]) = (kind, config, WITH_TIMES, EXCLUDE_KERNEL_AND_HYPERVISOR);
        open(attr, thread).map(Self)
    }

    /// Returns the count so far. If the processor had to share its counters, that is scaled to the whole time.
    pub fn count(&self) -> Option<u64> {
        let mut words = [0u64; 3];
        (&self.0).read_exact(bytemuck::cast_slice_mut(&mut words)).ok()?;
        let [count, enabled_ns, running_ns] = words.map(u128::from);
        if enabled_ns == 0 { Some(0) } else { (count * enabled_ns).checked_div(running_ns)?.try_into().ok() }
    }
}

pub struct Event {
    event: File,
    buffer: MmapRaw,
}

impl Event {
    pub fn start(thread: u32) -> Option<Self> {
        // From <linux/perf_event.h>.
        const TASK_CLOCK: u64 = 1;
        const SAMPLE_USER_REGISTERS_AND_STACK: u64 = 1 << 12 | 1 << 13;
        const REFRESH: libc::Ioctl = 0x2402;
        // It wakes its reader after one sample.
        let mut attr = [0u64; 12];
        attr[..4].copy_from_slice(&[SOFTWARE, TASK_CLOCK, PERIOD_NS, SAMPLE_USER_REGISTERS_AND_STACK]);
        (attr[5], attr[6], attr[10], attr[11]) = (DISABLED, 1, Native::PERF_REGISTERS, STACK_BYTES as u64);
        let event = open(attr, thread).ok()?;
        let buffer = MmapOptions::new().len(page_size() + DATA_BYTES.max(page_size())).map_raw(&event).ok()?;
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
            let length = (head as usize).min(DATA_BYTES);
            std::slice::from_raw_parts(self.buffer.as_ptr().add(page_size()), length)
        }
    }
}
