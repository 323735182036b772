//! Reads from `/proc` what a thread is doing, and how far it has come.

use super::{Process, proc_file};
use crate::arch::{Arch, Native};

/// The system calls that threads usually sleep in.
const SLEEPS: [(libc::c_long, &str); 25] = [
    (libc::SYS_futex, "futex"),
    (libc::SYS_read, "read"),
    (libc::SYS_write, "write"),
    (libc::SYS_readv, "readv"),
    (libc::SYS_writev, "writev"),
    (libc::SYS_pread64, "pread64"),
    (libc::SYS_recvfrom, "recvfrom"),
    (libc::SYS_recvmsg, "recvmsg"),
    (libc::SYS_sendto, "sendto"),
    (libc::SYS_sendmsg, "sendmsg"),
    (libc::SYS_accept, "accept"),
    (libc::SYS_accept4, "accept4"),
    (libc::SYS_connect, "connect"),
    (libc::SYS_wait4, "wait4"),
    (libc::SYS_waitid, "waitid"),
    (libc::SYS_nanosleep, "nanosleep"),
    (libc::SYS_clock_nanosleep, "clock_nanosleep"),
    (libc::SYS_ppoll, "ppoll"),
    (libc::SYS_pselect6, "pselect6"),
    (libc::SYS_epoll_pwait, "epoll_pwait"),
    (libc::SYS_ioctl, "ioctl"),
    (libc::SYS_flock, "flock"),
    (libc::SYS_fcntl, "fcntl"),
    (libc::SYS_fsync, "fsync"),
    (libc::SYS_restart_syscall, "restart_syscall"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadStatus {
    pub name: String,
    pub state: &'static str,
    /// The id that it knows itself by, which is another inside a PID namespace.
    pub own_id: u32,
    /// The system call that it sleeps in.
    pub system_call: Option<String>,
    /// Its time on a CPU, to the kernel's tick.
    pub cpu_ns: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

impl Process {
    /// Returns `None` once the thread has ended.
    pub(crate) fn thread_status(&self, thread: u32) -> Option<ThreadStatus> {
        let file = |name: &str| self.proc_text(&format!("task/{thread}/{name}"));
        let (stat, status) = (file("stat")?, file("status")?);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        // After the name comes the state. The times in user space and in the kernel are 11 and 12 fields further on.
        let ticks: u64 = fields.split(' ').skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
        let last_number = |name| proc_file::field(&status, name)?.split_whitespace().next_back()?.parse::<u64>().ok();
        let number = file("syscall")
            .and_then(|line| line.split(' ').next()?.parse::<libc::c_long>().ok())
            .filter(|number| *number >= 0);
        let system_call =
            number.map(|number| match SLEEPS.iter().chain(Native::LEGACY_SLEEPS).find(|it| it.0 == number) {
                Some((_, name)) => (*name).into(),
                None => format!("system call {number}"),
            });
        let state = match fields.chars().next()? {
            'R' => "running",
            'D' => "uninterruptible",
            'T' | 't' => "stopped",
            'Z' | 'X' => return None,
            _ => "sleeping",
        };
        Some(ThreadStatus {
            name: name.into(),
            state,
            own_id: last_number("NSpid").map_or(thread, |id| id as u32),
            system_call,
            cpu_ns: ticks.saturating_mul(1_000_000_000 / procfs::ticks_per_second()),
            sleeps: last_number("voluntary_ctxt_switches").unwrap_or(0),
        })
    }
}
