//! Leaves signals to the command of `gputrace run`.

use std::{
    io, mem,
    os::fd::IntoRawFd,
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use rustix::process::{PidfdFlags, pidfd_open};

use super::Pid;

static CHILD: AtomicI32 = AtomicI32::new(0);
static CHILD_PIDFD: AtomicI32 = AtomicI32::new(-1);

/// From now on, signals that would end gputrace go to the child instead, so that gputrace outlives it and reports.
pub fn pass_on(child: Pid) -> io::Result<()> {
    let pid = rustix::process::Pid::from_raw(child.0 as i32).ok_or(io::ErrorKind::InvalidInput)?;
    CHILD_PIDFD.store(pidfd_open(pid, PidfdFlags::empty())?.into_raw_fd(), Relaxed);
    CHILD.store(child.0 as i32, Relaxed);
    // SAFETY: the handler makes only calls that are safe in one, and `action` is valid when zeroed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = forward as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
            if libc::sigaction(signal, &raw const action, ptr::null_mut()) != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        // Were it ignored, as a parent can arrange, the child's status would be thrown away.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    Ok(())
}

extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and the calls are plain system calls.
    unsafe {
        let errno = *libc::__errno_location();
        let from_a_process = (*info).si_code <= 0 && (*info).si_pid() != CHILD.load(Relaxed);
        // The terminal signals the whole foreground group, and so the child too. Only a hang-up goes to the session's
        // leader alone.
        if from_a_process || (signal == libc::SIGHUP && libc::getsid(0) == libc::getpid()) {
            libc::syscall(libc::SYS_pidfd_send_signal, CHILD_PIDFD.load(Relaxed), signal, 0usize, 0usize);
        }
        *libc::__errno_location() = errno;
    }
}
