//! Sets a uprobe through a perf event, which is how a kernel without `uprobe_multi` links takes one.

use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

const COOKIE_WORD: usize = 6;
/// Where in its `perf_event_attr` a probe has its cookie. These bytes are `wakeup_events` and `bp_type`, which the kernel
/// keeps as they are, and which mean nothing to a uprobe without a buffer.
pub const COOKIE_OFFSET: u32 = 8 * COOKIE_WORD as u32;

/// The kernel's number for perf events that are uprobes.
#[derive(Clone, Copy)]
pub struct EventType(u32);

impl EventType {
    pub fn read() -> io::Result<Self> {
        let text = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
        text.trim().parse().map(Self).map_err(io::Error::other)
    }

    /// Probes `offset` in a file, in one process only. The probe runs no program yet.
    pub fn open(self, path: &Path, pid: u32, offset: u64, cookie: u64, on_return: bool) -> io::Result<OwnedFd> {
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        const DISABLED: u64 = 1;
        // To the kernel, 0 means this process, and a negative number every process.
        assert!(pid as i32 > 0);
        let path = CString::new(path.as_os_str().as_bytes())?;
        // This is a `perf_event_attr` as far as `probe_offset`.
        let mut attr = [0u64; 9];
        (attr[0], attr[1]) = (u64::from(self.0) | (size_of_val(&attr) as u64) << 32, on_return.into());
        // The probe fires and runs its program all the same. Enabled, each event would be switched in and out with the
        // main thread, and there can be thousands.
        attr[5] = DISABLED;
        (attr[COOKIE_WORD], attr[7], attr[8]) = (cookie, path.as_ptr() as u64, offset);
        // SAFETY: the struct is as long as it says, the path outlives the call, and the descriptor is new.
        unsafe {
            let fd = libc::syscall(libc::SYS_perf_event_open, attr.as_mut_ptr(), pid, -1, -1, CLOSE_ON_EXEC);
            Ok(OwnedFd::from_raw_fd(super::check(fd)? as i32))
        }
    }
}

/// Has a probe run a program, until the event is closed. Unlike a BPF link, this passes no cookie.
pub fn set_program(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    const SET_BPF: libc::Ioctl = 0x4004_2408;
    // SAFETY: the request takes a descriptor's number.
    super::check(unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) }).map(drop)
}
