//! Some waits fail with `EINTR` whenever their thread is woken, even by a tracer or for a signal that it ignores. This
//! has such a wait begin again, unless a signal handler runs.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::Waits;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::Waits;

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::net::UnixStream, thread, time::Duration};

    use rustix::process::{Pid, WaitOptions, waitpid};

    use super::*;
    use crate::target::ptrace::Tid;

    /// See "Interruption of system calls and library functions by stop signals" in signal(7).
    #[test]
    fn a_stop_does_not_fail_a_vectored_read_that_has_a_time_out() {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let child = Tid(crate::sys::testing::fork_vectored_reader(&theirs));
        let wait_until = |done: &dyn Fn() -> bool| {
            while !done() {
                thread::sleep(Duration::from_millis(1));
            }
        };
        let call = || std::fs::read_to_string(format!("/proc/{}/syscall", child.0)).unwrap();
        wait_until(&|| call().starts_with(&format!("{} ", libc::SYS_readv)));
        let mut waits = Waits::default();
        waits.before_interrupt(child);
        child.seize(0).and_then(|()| child.interrupt()).unwrap();
        wait_until(&|| child.take_stop().is_some());
        waits.before_release(child, None);
        child.detach().unwrap();
        ours.write_all(&[1]).unwrap();
        let ended = waitpid(Pid::from_raw(child.0), WaitOptions::empty());
        assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
    }
}
