//! The raw calls that only unit tests make.

use std::{
    fs::File,
    os::fd::{AsRawFd, FromRawFd},
};

use memmap2::{Mmap, MmapOptions};

pub fn map_own_file_as_shared_code() -> Mmap {
    let file = File::open("/proc/self/exe").unwrap();
    // SAFETY: the file of a running program cannot be written.
    unsafe { MmapOptions::new().len(4096).map_exec(&file) }.unwrap()
}

/// Opens the other end of a pseudo-terminal.
pub fn open_pty_slave(master: &File) -> File {
    let fd = master.as_raw_fd();
    // SAFETY: `fd` is open, and the descriptor that the ioctl returns has no other owner.
    unsafe {
        assert_eq!(libc::unlockpt(fd), 0);
        let slave = libc::ioctl(fd, libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        assert!(slave >= 0);
        File::from_raw_fd(slave)
    }
}
