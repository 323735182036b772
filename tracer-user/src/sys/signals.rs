//! gputrace's own signal handlers. One counts SIGUSR1 until the session listens for it. The other passes signals on to
//! the command of `gputrace run`.

use std::{
    fs::File,
    io::{self, Read, Write},
    mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    ptr,
    sync::{
        OnceLock,
        atomic::{
            AtomicBool, AtomicU32,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{
    check,
    fork::{OneThread, start_orphan},
    mask::Mask,
};

const PASSED_ON: [i32; 6] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

static RELAY: OnceLock<Relay> = OnceLock::new();

/// Whether a handler is waiting for the witness. One on another thread would otherwise take its answer.
static IS_ASKING: AtomicBool = AtomicBool::new(false);

static EARLY_MARKS: AtomicU32 = AtomicU32::new(0);

/// SIGUSR1 asks for a mark, and a script may send it as soon as gputrace has a PID. From now on it is counted, and ends
/// nothing. If it was ignored it stays so, since the command of `run` must inherit that.
pub fn count_early_marks() {
    extern "C" fn count(_signal: i32) {
        EARLY_MARKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe {
        if libc::signal(libc::SIGUSR1, count as *const () as libc::sighandler_t) == libc::SIG_IGN {
            libc::signal(libc::SIGUSR1, libc::SIG_IGN);
        }
    }
}

/// How often SIGUSR1 has come so far.
pub fn early_marks() -> u32 {
    EARLY_MARKS.load(Relaxed)
}

/// What the signal handler needs. Its methods do not allocate, and take no lock that other code holds.
struct Relay {
    child: i32,
    pidfd: OwnedFd,
    status: File,
    witness: UnixStream,
}

/// From now on, signals that would end gputrace go to the child instead, so that gputrace outlives it and reports.
pub fn pass_on(one_thread: &OneThread, child: u32) -> io::Result<()> {
    let witness = start_witness(one_thread)?;
    let pid = rustix::process::Pid::from_raw(child as i32).ok_or(io::ErrorKind::InvalidInput)?;
    let (pidfd, status) = (pidfd_open(pid, PidfdFlags::empty())?, File::open(format!("/proc/{child}/status"))?);
    RELAY.set(Relay { child: child as i32, pidfd, status, witness }).map_err(|_| io::ErrorKind::AlreadyExists)?;
    // SAFETY: the handler makes only calls that are safe in one, and `action` is valid when zeroed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = forward as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        for signal in PASSED_ON {
            check(libc::sigaction(signal, &raw const action, ptr::null_mut()))?;
        }
        // Were it ignored, as a parent can arrange, the child's status would be thrown away.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    Ok(())
}

/// A signal does not say whether it was sent to the whole process group, in which case the child has it already. So a
/// third process waits in the group with its signals blocked, and says on request whether one is pending. It ends when
/// gputrace does. Returns the socket to ask on.
fn start_witness(one_thread: &OneThread) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(std::time::Duration::from_secs(1)))?;
    // SAFETY: it makes only system calls, on memory that it owns, and uses none of the descriptors that it closes.
    let answer_requests = || unsafe {
        if libc::dup2(theirs.as_raw_fd(), 0) != 0 {
            return;
        }
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
        let mut signal = 0u8;
        while libc::read(0, (&raw mut signal).cast(), 1) == 1 {
            // `timeout` signals its command first, and the group a moment later.
            let (mut one, moment) = (mem::zeroed(), libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 });
            libc::sigaddset(&raw mut one, signal.into());
            let is_pending = u8::from(libc::sigtimedwait(&raw const one, ptr::null_mut(), &raw const moment) > 0);
            libc::write(0, [signal << 1 | is_pending].as_ptr().cast(), 1);
        }
    };
    // Without a witness no request is answered, and every signal is passed on.
    let _ = start_orphan(one_thread, c"signal-witness", false, answer_requests);
    Ok(ours)
}

impl Relay {
    fn pass(&self, signal: i32, sender: Option<i32>) {
        // SIGUSR1 sets a mark, and must not end a command that has no use for it.
        if !self.reached_the_group(signal)
            && sender != Some(self.child)
            && (signal != libc::SIGUSR1 || self.child_expects(signal))
        {
            let _ = Signal::from_named_raw(signal).map(|signal| pidfd_send_signal(&self.pidfd, signal));
        }
    }

    /// Without an answer, the signal is taken to be gputrace's alone. An answer names its signal, since one to an earlier
    /// request may come late.
    fn reached_the_group(&self, signal: i32) -> bool {
        while IS_ASKING.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let (mut witness, mut answer) = (&self.witness, [0]);
        let mut is_heard = witness.write_all(&[signal as u8]).is_ok();
        while is_heard && i32::from(answer[0] >> 1) != signal {
            is_heard = witness.read_exact(&mut answer).is_ok();
        }
        IS_ASKING.store(false, Release);
        is_heard && answer[0] & 1 == 1
    }

    /// Whether the child catches the signal, or has it blocked to wait for it.
    fn child_expects(&self, signal: i32) -> bool {
        let mut status = [0u8; 8192];
        let length = self.status.read_at(&mut status, 0).unwrap_or(0);
        let mask = |line: &[u8]| {
            let digits = line.strip_prefix(b"SigCgt:\t").or(line.strip_prefix(b"SigBlk:\t"))?;
            u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
        };
        status[..length].split(|byte| *byte == b'\n').filter_map(mask).any(|mask| mask & 1 << (signal - 1) != 0)
    }
}

extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    let Some(relay) = RELAY.get() else { return };
    EARLY_MARKS.fetch_add((signal == libc::SIGUSR1).into(), Relaxed);
    // SAFETY: the kernel passes a valid `siginfo_t`, and `errno` is this thread's.
    unsafe {
        // A handler that interrupted this one would wait for it for ever. The kernel restores the mask at the return.
        // It is set here since tokio's handler of SIGUSR1 calls this one, with a mask of its own.
        Mask::block_all();
        let errno = *libc::__errno_location();
        relay.pass(signal, ((*info).si_code <= 0).then(|| (*info).si_pid()));
        *libc::__errno_location() = errno;
    }
}
