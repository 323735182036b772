//! Advisory locks on single bytes that belong to an open file, not to a process. `rustix` has only the other kind.

use std::{fs::File, io, os::fd::AsRawFd};

/// Takes a shared lock, which lasts until `file` is closed.
pub fn share_byte(file: &File, byte: i64) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte).map(drop)
}

/// Whether any other open file has a lock on the byte.
pub fn is_byte_locked(file: &File, byte: i64) -> io::Result<bool> {
    Ok(i32::from(request(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte)?.l_type) != libc::F_UNLCK)
}

fn request(file: &File, command: i32, kind: i32, byte: i64) -> io::Result<libc::flock> {
    let mut lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to this struct, which outlives the call.
    super::check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock)
}
