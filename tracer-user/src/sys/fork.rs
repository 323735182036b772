//! Starts child processes.
//!
//! A fork copies only the calling thread, so a lock that another thread held stays locked in the child for good. A
//! child that goes on to run ordinary code therefore needs a parent with one thread, which [`OneThread`] stands for.

use std::{
    ffi::CStr,
    io, mem,
    os::{
        fd::{OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    ptr,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, PidfdFlags, Signal},
};

use super::check;

/// A promise that the process has one thread. Drop it, or pass it on by value, before starting another.
pub struct OneThread(());

impl OneThread {
    /// # Safety
    ///
    /// The process must have one thread whenever the result is used.
    pub unsafe fn promise() -> Self {
        Self(())
    }
}

/// Returns the child's PID in the parent, and `None` in the child.
pub fn fork(_: &OneThread) -> io::Result<Option<libc::pid_t>> {
    // SAFETY: there is no other thread whose locks the child could inherit.
    let pid = check(unsafe { libc::fork() })?;
    Ok((pid != 0).then_some(pid as libc::pid_t))
}

/// Ends a forked child without running the parent's exit handlers or flushing its buffers.
pub fn exit_child(status: i32) -> ! {
    // SAFETY: `_exit` takes a number, and is async-signal-safe.
    unsafe { libc::_exit(status) }
}

/// Has the kernel kill the command when the thread that spawns it ends.
pub fn kill_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is safe after a fork.
    unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Starts a process that shares gputrace's table of file descriptors, so that they stay open even after `kill -9`.
/// Once gputrace is gone, it calls `clean_up` with a function that closes one of them, and then exits.
pub fn start_survivor(_: OneThread, name: &CStr, clean_up: fn(close: fn(RawFd))) -> io::Result<()> {
    let survive = |tracer: &OwnedFd| {
        // With a name and a session of its own, it escapes `pkill -9 gputrace` and a signal to the process group.
        let _ = rustix::thread::set_name(name);
        let _ = process::setsid();
        let _ = process::chdir("/");
        let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(tracer, PollFlags::IN)], None));
        // SAFETY: gputrace is gone, and the copies of the values that owned its descriptors are never used or dropped.
        clean_up(|fd| _ = unsafe { libc::close(fd) });
    };
    // The survivor has the very same descriptor, so gputrace must never close it.
    let tracer = mem::ManuallyDrop::new(process::pidfd_open(process::getpid(), PidfdFlags::empty())?);
    // SAFETY: without `CLONE_VM` this is a fork, which is sound with one thread. The children never return.
    unsafe {
        let fork = || libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize);
        // The survivor keeps every signal blocked, so that only SIGKILL ends it.
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let parent = fork();
        if parent == 0 {
            // It goes through a parent that exits at once, so that gputrace's only child is the command of `run`.
            match fork() {
                0 => survive(&tracer),
                survivor => libc::_exit(i32::from(survivor < 0)),
            }
            libc::_exit(0);
        }
        let (error, mut status) = (io::Error::last_os_error(), 0);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        if parent < 0 {
            return Err(error);
        }
        libc::waitpid(parent as libc::pid_t, &raw mut status, 0);
        if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EAGAIN)) }
    }
}
