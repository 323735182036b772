//! Waits on, compares and receives file descriptors.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, RawFd},
        unix::net::UnixStream,
    },
};

use tokio::io::{Interest, unix::AsyncFd};

use super::check;

/// Registers a descriptor with the current runtime, to wait until it is readable.
pub fn readable<T: AsFd + AsRawFd>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: a type that is `AsFd` keeps its descriptor open for as long as it lives, and no caller replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}

/// Whether a descriptor is the same open file in two processes. It is false if the kernel will not say.
pub fn is_same_file(one: u32, other: u32, fd: RawFd) -> bool {
    /// From `<linux/kcmp.h>`.
    const KCMP_FILE: libc::c_long = 0;
    let ([one, other], fd) = ([one, other].map(libc::c_long::from), libc::c_long::from(fd));
    // SAFETY: the call takes only numbers, and changes nothing.
    check(unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_FILE, fd, fd) }).is_ok_and(|order| order == 0)
}

/// The process that connected, unless it is outside gputrace's PID namespace.
pub fn peer_pid(stream: &UnixStream) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: both outlive the call, and `size` is that of `peer`.
    let status = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    (status == 0 && peer.pid > 0).then_some(peer.pid as u32)
}

/// Receives one byte, and the descriptor that was sent with it, if any. It never blocks.
pub fn receive_file(stream: &UnixStream) -> io::Result<Option<File>> {
    #[repr(C)]
    struct Control(libc::cmsghdr, RawFd);
    // There is room for exactly one descriptor, and the kernel closes any others. See `scm_detach_fds` in
    // <https://github.com/gregkh/linux/blob/v6.12.122/net/core/scm.c>.
    const ONE_FILE: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeroes are valid for both structs, every pointer outlives the call, and a descriptor that the kernel
    // has put into the message is new and has no other owner.
    unsafe {
        let (mut control, mut message): (Control, libc::msghdr) = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), ONE_FILE);
        check(libc::recvmsg(stream.as_raw_fd(), &mut message, libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC) as i64)?;
        let Control(head, file) = control;
        let is_file =
            (head.cmsg_level, head.cmsg_type, head.cmsg_len) == (libc::SOL_SOCKET, libc::SCM_RIGHTS, ONE_FILE);
        Ok(is_file.then(|| File::from_raw_fd(file)))
    }
}
