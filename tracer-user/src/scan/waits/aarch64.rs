//! On arm64 the kernel has decided against beginning a wait again before a tracer sees the stop, and has forgotten the
//! system call. See `do_signal` in <https://github.com/gregkh/linux/blob/v6.12.122/arch/arm64/kernel/signal.c>.
//!
//! So the thread is put back at the call. That would be wrong if it were returning from a signal handler, which looks
//! the same. Where that cannot be ruled out, or the call's first argument is lost, the wait fails with `EINTR`, as it
//! does after `SIGSTOP` and `SIGCONT`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs::{self, DirEntry},
    path::Path,
};

use libc::c_int;

use crate::{
    arch::Stopped,
    sys::ptrace::{aarch64::first_argument, is_wait},
    target::{proc_file, ptrace::Tid},
};

/// The most places that are remembered for a thread. Past this, any place counts as one.
const MAX_PLACES: usize = 256;

#[derive(Default)]
pub struct Waits {
    /// Every thread has been traced since it began.
    sees_every_signal: bool,
    /// The stack pointers at which a handler may have interrupted a wait of each thread.
    handled_at: BTreeMap<Tid, BTreeSet<u64>>,
    /// What `/proc` said of each thread's system call just before the thread was interrupted.
    asleep_in: BTreeMap<Tid, String>,
}

impl Waits {
    pub fn see_every_signal(&mut self) {
        self.sees_every_signal = true;
    }

    pub fn before_interrupt(&mut self, thread: Tid) {
        let line = fs::read_to_string(format!("/proc/{}/syscall", thread.0)).unwrap_or_default();
        // A thread that is slow to stop is interrupted again, and is then no longer in its call.
        if line.starts_with(|first: char| first.is_ascii_digit()) {
            self.asleep_in.insert(thread, line);
        }
    }

    pub fn forget(&mut self, thread: Tid) {
        self.handled_at.remove(&thread);
        self.asleep_in.remove(&thread);
    }

    /// `signal` is the one that the thread is about to be handed.
    pub fn before_release(&mut self, thread: Tid, signal: Option<c_int>) {
        let asleep_in = self.asleep_in.remove(&thread);
        let Some(all) = thread.registers().ok().filter(|all| is_wait(all.requested_call())) else { return };
        let status = status_of(thread.0);
        let mask = |name| signals(&status, name);
        let (Some(caught), Some(pending), Some(blocked)) = (mask("SigCgt"), mask("SigPnd"), mask("SigBlk")) else {
            return;
        };
        // A signal for the whole process goes to its first thread. If that blocks it or has ended, any other may get it.
        let first = proc_file::field(&status, "Tgid").filter(|first| *first != thread.0.to_string()).map(status_of);
        let first = first.filter(|first| proc_file::field(first, "State").is_some_and(|state| !state.starts_with('Z')));
        let shared = mask("ShdPnd").unwrap_or(0) & first.and_then(|it| signals(&it, "SigBlk")).unwrap_or(u64::MAX);
        let due = signal.map_or(0, |signal| 1 << ((signal - 1) % 64)) | (pending | shared) & !blocked;
        let places = self.handled_at.entry(thread).or_default();
        if due & caught != 0 {
            places.extend((places.len() < MAX_PLACES).then_some(all.sp()));
            return;
        }
        if !thread.has_failed_wait(&all) {
            return;
        }
        let earlier = asleep_in.and_then(|line| argument_if_same_call(&line, &all));
        // One line may go from socket to socket or from semaphore to semaphore, and have come to the next since it was
        // seen. No loop blocks on several epoll instances or sets of signals in turn, as one would starve the others.
        let presumed = earlier.filter(|_| is_epoll_wait(&all) || all.requested_call() == libc::SYS_rt_sigtimedwait);
        let Some(first) = thread.saved_first_argument(&all).or(presumed).or_else(|| only_epoll(thread, &all)) else {
            return;
        };
        let saw_no_handler = self.sees_every_signal && places.len() < MAX_PLACES && !places.contains(&all.sp());
        if earlier == Some(first) || saw_no_handler || caught == 0 {
            thread.repeat_system_call(&all, first);
        }
    }
}

/// Returns the first argument in a line of `/proc/PID/syscall`, if all the rest is as in the thread's registers.
fn argument_if_same_call(line: &str, all: &Stopped) -> Option<u64> {
    let first = first_argument(line)?;
    let rest: String = all.general[1..6].iter().chain([&all.sp(), &all.pc()]).map(|it| format!(" {it:#x}")).collect();
    (line == format!("{} {first:#x}{rest}\n", all.requested_call())).then_some(first)
}

fn is_epoll_wait(all: &Stopped) -> bool {
    matches!(all.requested_call(), libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2)
}

/// Returns the descriptor that a wait for an epoll instance must have been given, if the thread has only one.
fn only_epoll(thread: Tid, all: &Stopped) -> Option<u64> {
    is_epoll_wait(all).then_some(())?;
    let is_epoll = |it: &DirEntry| fs::read_link(it.path()).is_ok_and(|to| to == Path::new("anon_inode:[eventpoll]"));
    let mut instances = fs::read_dir(format!("/proc/{}/fd", thread.0)).ok()?.flatten().filter(is_epoll);
    instances.next().filter(|_| instances.next().is_none())?.file_name().to_str()?.parse().ok()
}

fn status_of(thread: impl Display) -> String {
    fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default()
}

/// Returns one of the sets of signals in a thread's status.
fn signals(status: &str, name: &str) -> Option<u64> {
    u64::from_str_radix(proc_file::field(status, name)?, 16).ok()
}
