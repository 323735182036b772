//! Stops and resumes threads with ptrace. A tracee belongs to the thread that seized it, and is detached when that
//! thread ends.

#[cfg(target_arch = "aarch64")]
pub mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::{io, mem::MaybeUninit, ptr};

use libc::{c_int, c_uint, pid_t};

use super::check;
use crate::arch::{Arch, Native};

/// A thread, by its id in gputrace's PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid(pub pid_t);

/// What has become of a tracee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Ended,
    /// It is about to be handed this signal.
    Signal(c_int),
    /// Job control has stopped it.
    GroupStop,
    /// One of the `PTRACE_EVENT_` stops.
    Event(c_int),
}

impl Tid {
    /// Makes one of the requests whose argument is a number, and not a pointer.
    fn request(self, request: c_uint, data: c_int) -> io::Result<()> {
        // SAFETY: each request that this file passes takes a number, and touches no memory.
        check(unsafe { libc::ptrace(request, self.0, 0usize, data as usize) }).map(drop)
    }

    pub fn seize(self, options: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, options)
    }

    pub fn set_options(self, options: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SETOPTIONS, options)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it run on, and delivers `signal` unless that is 0.
    pub fn resume(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, signal)
    }

    pub fn resume_until_system_call(self, signal: c_int) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, signal)
    }

    /// Leaves it in its group-stop until it is continued.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0)
    }

    /// The floating-point and vector registers, as the processor saves them.
    pub fn vector_registers(self) -> io::Result<Vec<u64>> {
        let mut words = vec![0u64; Native::VECTOR_WORDS];
        let mut room = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words[..]) };
        // SAFETY: the request writes no more than `room` describes, and on success the length to `room`.
        let mut read = |set: usize| check(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.0, set, &raw mut room) });
        let [whole, part] = Native::VECTOR_SETS;
        read(whole).or_else(|_| read(part))?;
        words.truncate(room.iov_len / size_of::<u64>());
        Ok(words)
    }

    /// Takes this tracee's stop, if it is in one, so that [`peek`] no longer reports it.
    pub fn take_stop(self) -> Option<Change> {
        Some(wait(libc::P_PID, self.0, libc::WSTOPPED).ok()??.1)
    }

    pub fn reap(self) {
        let _ = wait(libc::P_PID, self.0, libc::WEXITED);
    }
}

/// Whether a system call is one that fails with `EINTR` whenever its thread is woken.
pub fn is_wait(call: libc::c_long) -> bool {
    use libc::*;
    const WAITS: &[c_long] = &[
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        // The rest fail in this way on a socket that has a time-out.
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
    ];
    WAITS.contains(&call) || Native::LEGACY_WAITS.contains(&call)
}

/// A change in one of this thread's tracees, left in place: a signal that has only been peeked at is still delivered
/// if gputrace dies, and an exit status stays for the parent.
pub fn peek() -> io::Result<Option<(Tid, Change)>> {
    wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT)
}

/// Unblocks SIGCHLD, so that this thread hears of its tracees whatever mask gputrace was started with.
pub fn unblock_sigchld() {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: a zeroed set is empty, and outlives the calls.
    unsafe {
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, set.as_ptr(), ptr::null_mut());
    }
}

/// rustix's `waitid` does not say which thread changed, so this calls the C library's.
fn wait(kind: libc::idtype_t, id: pid_t, flags: c_int) -> io::Result<Option<(Tid, Change)>> {
    let flags = flags | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD;
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is valid when zeroed, and `waitid` fills in the fields of SIGCHLD.
    let (tid, code, status) = unsafe {
        check(libc::waitid(kind, id as libc::id_t, info.as_mut_ptr(), flags))?;
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    let change = match (status >> 8, status & 0xff) {
        _ if !matches!(code, libc::CLD_TRAPPED | libc::CLD_STOPPED) => Change::Ended,
        (0, signal) => Change::Signal(signal),
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Change::GroupStop,
        (event, _) => Change::Event(event),
    };
    Ok((tid != 0).then_some((Tid(tid), change)))
}
