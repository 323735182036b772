//! Sets a uprobe through a perf event, which is how a kernel without `uprobe_multi` links takes one.

use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use super::perf;

/// The file that has the [`EventType`].
pub const TYPE_FILE: &str = "/sys/bus/event_source/devices/uprobe/type";
const COOKIE_WORD: usize = 6;
/// Where in its `perf_event_attr` a probe has its cookie. These bytes are `wakeup_events` and `bp_type`, which the kernel
/// keeps as they are, and which mean nothing to a uprobe without a buffer.
pub const COOKIE_OFFSET: u32 = 8 * COOKIE_WORD as u32;

/// The kernel's number for perf events that are uprobes.
#[derive(Clone, Copy)]
pub struct EventType(u32);

impl EventType {
    pub fn read() -> io::Result<Self> {
        let text = fs::read_to_string(TYPE_FILE)?;
        text.trim().parse().map(Self).map_err(io::Error::other)
    }

    /// Probes `offset` in a file, in one process only, which `leader` is for too. The probe runs no program yet.
    pub fn open(
        self,
        path: &Path,
        (pid, leader): (u32, BorrowedFd),
        offset: u64,
        cookie: u64,
        on_return: bool,
    ) -> io::Result<OwnedFd> {
        // To the kernel, 0 means this process, and a negative number every process.
        assert!(pid as i32 > 0);
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut attr = [0; 12];
        (attr[0], attr[1]) = (self.0.into(), on_return.into());
        // The probe fires and runs its program all the same. Enabled, each event would be switched in and out with the
        // main thread, and there can be thousands.
        attr[5] = perf::DISABLED;
        (attr[COOKIE_WORD], attr[7], attr[8]) = (cookie, path.as_ptr() as u64, offset);
        perf::open_in_group(attr, pid, Some(leader)).map(OwnedFd::from)
    }
}

/// Has a probe run a program, until the event is closed. Unlike a BPF link, this passes no cookie.
pub fn set_program(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    const SET_BPF: libc::Ioctl = 0x4004_2408;
    // SAFETY: the request takes a descriptor's number.
    super::check(unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) }).map(drop)
}
