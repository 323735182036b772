//! Starts child processes.
//!
//! A fork copies only the calling thread, so a lock that another thread held stays locked in the child for good. A
//! child that goes on to run ordinary code therefore needs a parent with one thread, which [`OneThread`] stands for.

use std::{
    ffi::CStr,
    io, mem,
    os::{fd::RawFd, unix::process::CommandExt},
    process::Command,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, PidfdFlags, Signal},
};

use super::{check, mask::Mask};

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

/// Starts a process that shares gputrace's table of file descriptors, so that they stay open even after `kill -9`. Once
/// gputrace is gone, it calls `clean_up` with a function that closes one descriptor, and then exits.
pub fn start_survivor(one_thread: OneThread, name: &CStr, clean_up: fn(close: fn(RawFd))) -> io::Result<()> {
    // The survivor has the very same descriptor, so gputrace must never close it.
    let tracer = mem::ManuallyDrop::new(process::pidfd_open(process::getpid(), PidfdFlags::empty())?);
    start_orphan(&one_thread, name, true, || {
        // With a session of its own, it escapes a signal to the process group.
        let _ = process::setsid();
        let _ = process::chdir("/");
        let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&*tracer, PollFlags::IN)], None));
        // SAFETY: gputrace is gone. The copies of the values that owned its descriptors are never used or dropped.
        clean_up(|fd| _ = unsafe { libc::close(fd) });
    })
}

/// Runs `body` in a new process that has every signal blocked, so that only SIGKILL ends it. It has a name of its own,
/// so `pkill gputrace` misses it.
///
/// It is forked by a parent that exits at once, so that gputrace's only child is the command of `run`.
pub(super) fn start_orphan(_: &OneThread, name: &CStr, shares_files: bool, body: impl FnOnce()) -> io::Result<()> {
    let flags = libc::SIGCHLD | if shares_files { libc::CLONE_FILES } else { 0 };
    // SAFETY: without `CLONE_VM` this is a fork, which is sound with one thread. The children never return.
    unsafe {
        let fork = || check(libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize));
        let (mask, mut status) = (Mask::block_all(), 0);
        let parent = fork();
        if let Ok(0) = parent {
            let orphan = fork();
            if let Ok(0) = orphan {
                let _ = rustix::thread::set_name(name);
                body();
            }
            exit_child(orphan.is_err().into());
        }
        mask.restore();
        libc::waitpid(parent? as libc::pid_t, &raw mut status, 0);
        if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EAGAIN)) }
    }
}
