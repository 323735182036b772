//! Stops and resumes threads with ptrace. A tracee belongs to the thread that seized it, and is detached when that
//! thread ends.

use std::io;

use libc::{c_int, pid_t};

use crate::{
    arch::{Arch, Native, Stopped},
    sys::{self, ptrace::Request},
};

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
    pub fn seize(self, options: c_int) -> io::Result<()> {
        Request::Seize.send(self.0, options)
    }

    pub fn set_options(self, options: c_int) -> io::Result<()> {
        Request::SetOptions.send(self.0, options)
    }

    pub fn interrupt(self) -> io::Result<()> {
        Request::Interrupt.send(self.0, 0)
    }

    /// A `signal` of 0 is none.
    pub fn resume(self, signal: c_int) -> io::Result<()> {
        Request::Continue.send(self.0, signal)
    }

    pub fn resume_until_system_call(self, signal: c_int) -> io::Result<()> {
        Request::SystemCall.send(self.0, signal)
    }

    /// Leaves it in its group-stop until it is continued.
    pub fn listen(self) -> io::Result<()> {
        Request::Listen.send(self.0, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        Request::Detach.send(self.0, 0)
    }

    /// Some waits fail with EINTR whenever their thread is woken, even by a tracer or for a signal that it ignores. This
    /// has the kernel begin such a wait again, unless a handler runs.
    pub fn restart_interrupted_wait(self) {
        use libc::*;
        const ERESTARTNOHAND: i64 = 514;
        const WAITS: &[c_long] = &[
            SYS_epoll_pwait,
            SYS_epoll_pwait2,
            SYS_rt_sigtimedwait,
            SYS_semop,
            SYS_semtimedop,
            SYS_io_getevents,
            SYS_io_uring_enter,
            // On a socket that has a time-out.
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
        let is_wait = |call| WAITS.contains(&call) || Native::LEGACY_WAITS.contains(&call);
        let is_interrupted = |all: Stopped| all.result() == -i64::from(EINTR) && is_wait(all.system_call());
        if self.registers().is_ok_and(is_interrupted) {
            sys::ptrace::set_result(self.0, -ERESTARTNOHAND);
        }
    }

    pub fn registers(self) -> io::Result<Stopped> {
        sys::ptrace::registers(self.0)
    }

    /// The floating-point and vector registers, as the processor saves them.
    pub fn vector_registers(self) -> io::Result<Vec<u64>> {
        let [whole, part] = Native::VECTOR_SETS;
        sys::ptrace::register_set(self.0, whole).or_else(|_| sys::ptrace::register_set(self.0, part))
    }

    /// Takes this tracee's stop, if it is in one, so that [`peek`] no longer reports it.
    pub fn take_stop(self) -> Option<Change> {
        Some(wait(libc::P_PID, self.0, libc::WSTOPPED).ok()??.1)
    }

    pub fn reap(self) {
        let _ = wait(libc::P_PID, self.0, libc::WEXITED);
    }
}

/// A change in one of this thread's tracees, left in place: a signal that has only been peeked at is still delivered
/// if gputrace dies, and an exit status stays for the parent.
pub fn peek() -> io::Result<Option<(Tid, Change)>> {
    wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT)
}

/// Lets this thread hear of its tracees, whatever mask gputrace was started with.
pub fn unblock_sigchld() {
    sys::ptrace::unblock_sigchld();
}

fn wait(kind: libc::idtype_t, id: pid_t, flags: c_int) -> io::Result<Option<(Tid, Change)>> {
    let flags = flags | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD;
    let (tid, code, status) = sys::ptrace::wait(kind, id, flags)?;
    let change = match (status >> 8, status & 0xff) {
        _ if !matches!(code, libc::CLD_TRAPPED | libc::CLD_STOPPED) => Change::Ended,
        (0, signal) => Change::Signal(signal),
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Change::GroupStop,
        (event, _) => Change::Event(event),
    };
    Ok((tid != 0).then_some((Tid(tid), change)))
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::net::UnixStream, thread, time::Duration};

    use super::*;

    /// See "Interruption of system calls and library functions by stop signals" in signal(7).
    #[test]
    fn a_stop_does_not_fail_a_vectored_read_that_has_a_time_out() {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let child = Tid(sys::testing::fork_vectored_reader(&theirs));
        let wait_until = |done: &dyn Fn() -> bool| {
            while !done() {
                thread::sleep(Duration::from_millis(1));
            }
        };
        let call = || std::fs::read_to_string(format!("/proc/{}/syscall", child.0)).unwrap();
        wait_until(&|| call().starts_with(&format!("{} ", libc::SYS_readv)));
        child.seize(0).and_then(|()| child.interrupt()).unwrap();
        wait_until(&|| child.take_stop().is_some());
        child.restart_interrupted_wait();
        child.detach().unwrap();
        ours.write_all(&[1]).unwrap();
        let ended =
            rustix::process::waitpid(rustix::process::Pid::from_raw(child.0), rustix::process::WaitOptions::empty());
        assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
    }
}
