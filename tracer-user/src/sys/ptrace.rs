//! The raw `ptrace` and `waitid` calls. rustix has no `ptrace`, and its `waitid` does not say which thread changed.

use std::{io, mem::MaybeUninit, ptr};

use libc::{c_int, c_uint, pid_t};

use super::check;
use crate::arch::{Arch, Native, Stopped};

/// The requests whose argument is a number, not a pointer.
#[repr(u32)]
pub enum Request {
    Seize = libc::PTRACE_SEIZE,
    SetOptions = libc::PTRACE_SETOPTIONS,
    Interrupt = libc::PTRACE_INTERRUPT,
    Continue = libc::PTRACE_CONT,
    SystemCall = libc::PTRACE_SYSCALL,
    Listen = libc::PTRACE_LISTEN,
    Detach = libc::PTRACE_DETACH,
}

impl Request {
    pub fn send(self, tid: pid_t, data: c_int) -> io::Result<()> {
        // SAFETY: each of these requests takes a number, and touches no memory.
        check(unsafe { libc::ptrace(self as c_uint, tid, 0usize, data as usize) }).map(drop)
    }
}

/// Replaces the result of the system call in which a tracee has stopped.
pub fn set_result(tid: pid_t, result: i64) {
    // SAFETY: the request takes two numbers, and touches no memory of this process.
    unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, Stopped::RESULT_OFFSET, result) };
}

pub fn registers(tid: pid_t) -> io::Result<Stopped> {
    let mut registers = MaybeUninit::<libc::user_regs_struct>::zeroed();
    // SAFETY: the request writes one `user_regs_struct`, which is all integers.
    unsafe {
        check(libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, registers.as_mut_ptr()))?;
        Ok(Stopped(registers.assume_init()))
    }
}

/// Reads one of [`Arch::VECTOR_SETS`].
pub fn register_set(tid: pid_t, set: usize) -> io::Result<Vec<u64>> {
    let mut words = vec![0u64; Native::VECTOR_WORDS];
    let mut room = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words[..]) };
    // SAFETY: the request writes no more than `room` describes, and then the length to `room`.
    check(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, set, &raw mut room) })?;
    words.truncate(room.iov_len / size_of::<u64>());
    Ok(words)
}

/// Calls `waitid`, and returns `si_pid`, `si_code` and `si_status`. All are 0 if nothing has changed.
pub fn wait(kind: libc::idtype_t, id: pid_t, flags: c_int) -> io::Result<(pid_t, c_int, c_int)> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is valid when zeroed, and `waitid` fills in the fields of SIGCHLD.
    unsafe {
        check(libc::waitid(kind, id as libc::id_t, info.as_mut_ptr(), flags))?;
        let info = info.assume_init();
        Ok((info.si_pid(), info.si_code, info.si_status()))
    }
}

/// Unblocks SIGCHLD in the calling thread.
pub fn unblock_sigchld() {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: a zeroed set is empty, and outlives the calls.
    unsafe {
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, set.as_ptr(), ptr::null_mut());
    }
}
