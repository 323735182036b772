//! Reads and writes the registers of an arm64 thread, which come in sets.

use std::io;

use bytemuck::Pod;
use libc::{PTRACE_GETREGSET, PTRACE_SETREGSET, c_uint};

use super::{Tid, is_wait};
use crate::{arch::Stopped, sys::check};

const GENERAL: usize = 1;
const THREAD_POINTER: usize = 0x401;
const SYSTEM_CALL: usize = 0x404;
/// `svc #0`.
const SUPERVISOR_CALL: u32 = 0xd400_0001;

/// Returns the first argument in a line of `/proc/PID/syscall`.
pub fn first_argument(line: &str) -> Option<u64> {
    u64::from_str_radix(line.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}

impl Tid {
    fn transfer<T: Pod>(self, request: c_uint, set: usize, mut value: T) -> io::Result<T> {
        let mut room = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: size_of::<T>() };
        // SAFETY: both requests touch only `room` and what it describes, and any bytes are a valid `T`.
        check(unsafe { libc::ptrace(request, self.0, set, &raw mut room) })?;
        Ok(value)
    }

    pub fn registers(self) -> io::Result<Stopped> {
        Ok(Stopped {
            general: self.transfer(PTRACE_GETREGSET, GENERAL, [0; 34])?,
            thread_pointer: self.transfer(PTRACE_GETREGSET, THREAD_POINTER, 0)?,
            system_call: self.transfer(PTRACE_GETREGSET, SYSTEM_CALL, 0)?,
        })
    }

    /// Whether a wait has just failed with `EINTR`. A thread that is returning from a signal handler to such a wait
    /// looks the same.
    pub fn has_failed_wait(self, all: &Stopped) -> bool {
        // SAFETY: the C library returns the word that it has read from the tracee, and touches no memory.
        let code = || unsafe { libc::ptrace(libc::PTRACE_PEEKTEXT, self.0, all.pc().wrapping_sub(4), 0usize) };
        all.result() == -i64::from(libc::EINTR) && is_wait(all.requested_call()) && code() as u32 == SUPERVISOR_CALL
    }

    /// Returns the first argument of that wait, whose register now has the result. The kernel keeps a copy, but shows
    /// it only while it takes the thread to be in a system call.
    ///
    /// Returns `None` on a kernel with commit 88b839ce497c, where saying so overwrites the copy with the result.
    pub fn saved_first_argument(self, all: &Stopped) -> Option<u64> {
        self.transfer(PTRACE_SETREGSET, SYSTEM_CALL, all.requested_call() as i32).ok()?;
        let line = std::fs::read_to_string(format!("/proc/{}/syscall", self.0));
        self.transfer(PTRACE_SETREGSET, SYSTEM_CALL, all.system_call).ok()?;
        let first = first_argument(&line.ok()?)?;
        (first != all.general[0]).then_some(first)
    }

    /// Has it make the system call again from which it has just returned.
    pub fn repeat_system_call(self, all: &Stopped, first_argument: u64) {
        let mut general = all.general;
        (general[0], general[32]) = (first_argument, all.pc().wrapping_sub(4));
        // It fails only if the thread has been killed.
        let _ = self.transfer(PTRACE_SETREGSET, GENERAL, general);
    }
}
