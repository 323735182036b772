//! Starts the command of `gputrace run`, and stops it briefly so that the probes are in place before its code runs.
//!
//! The stop, called the hold, is a ptrace stop. It puts no breakpoint in the command, so if gputrace dies the command
//! simply goes on.

use std::{
    ffi::{CString, OsStr, OsString},
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use super::{Invoker, Pid, ptrace::Tid};
use crate::sys::{self, fork::OneThread};

/// The exit status of a child that was never let through to its command.
const NOT_STARTED: i32 = 125;
/// After this many system calls, gputrace stops waiting for the dynamic loader to finish.
const MAX_STEPS: u32 = 200_000;

/// A child that waits on a pipe until it may run the command. Dropping it ends the child.
pub struct Waiting {
    child: Child,
    gate: PipeWriter,
    /// Closes when the child execs or exits.
    execed: PipeReader,
}

pub enum Started {
    /// Its libraries are mapped and none of their code has run. It goes on when this is dropped.
    Held(Hold),
    /// It could not be held, for this reason, and is running.
    Running(io::Error),
    /// It ended before it could be traced.
    Ended(ExitStatus),
}

pub struct Hold(libc::pid_t);

#[derive(Clone, Copy)]
pub struct Child(libc::pid_t);

impl Waiting {
    /// Forks. The child keeps the signal handling, limits and descriptors that gputrace was given.
    ///
    /// # Safety
    ///
    /// The process must have one thread, since the child goes on to run ordinary code.
    #[expect(unsafe_code, reason = "the signature is public, and only the caller knows that there is one thread")]
    pub unsafe fn fork(
        program: &OsStr,
        arguments: &[OsString],
        user: Option<&Invoker>,
        environment: &[(&str, OsString)],
    ) -> Result<Self> {
        // SAFETY: by this function's contract.
        Self::new(&unsafe { OneThread::promise() }, program, arguments, user, environment)
    }

    /// The safe form of [`Self::fork`].
    pub(crate) fn new(
        one_thread: &OneThread,
        program: &OsStr,
        arguments: &[OsString],
        user: Option<&Invoker>,
        environment: &[(&str, OsString)],
    ) -> Result<Self> {
        let ((mut wait, gate), (execed, until_exec)) = (io::pipe()?, io::pipe()?);
        if let Some(pid) = sys::fork::fork(one_thread).context("cannot start a process")? {
            return Ok(Self { child: Child(pid), gate, execed });
        }
        drop((gate, execed));
        let status =
            if wait.read_exact(&mut [0]).is_ok() { exec(program, arguments, user, environment) } else { NOT_STARTED };
        drop(until_exec);
        sys::fork::exit_child(status)
    }

    pub fn child(&self) -> Child {
        self.child
    }

    /// Lets the command start. The hold belongs to the calling thread.
    pub fn start(mut self) -> Result<Started> {
        let pid = self.child.0;
        let seized = Tid(pid).seize(libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD);
        // If the child has been killed meanwhile, waiting for it says so.
        let _ = self.gate.write_all(&[1]);
        if let Err(error) = seized {
            let _ = self.execed.read(&mut [0]);
            return Ok(Started::Running(error));
        }
        let mut resume: fn(Tid, libc::c_int) -> io::Result<()> = Tid::resume;
        for _ in 0..MAX_STEPS {
            let status = wait(pid)?;
            let Some(signal) = status.stopped_signal() else { return Ok(Started::Ended(status)) };
            let event = status.into_raw() >> 16;
            let in_system_call = signal == libc::SIGTRAP | 0x80;
            if event == libc::PTRACE_EVENT_EXEC {
                resume = Tid::resume_until_system_call;
            }
            if (event == libc::PTRACE_EVENT_EXEC && !has_loader(pid)) || (in_system_call && sets_thread_pointer(pid)) {
                return Ok(Started::Held(Hold(pid)));
            }
            let _ = match (event, signal) {
                (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => resume(Tid(pid), 0),
                // Job control has stopped it, and it stays so until it is continued.
                (libc::PTRACE_EVENT_STOP, _) => Tid(pid).listen(),
                _ => resume(Tid(pid), if event == 0 && !in_system_call { signal } else { 0 }),
            };
        }
        let status = wait(pid)?;
        Ok(if status.stopped_signal().is_some() { Started::Held(Hold(pid)) } else { Started::Ended(status) })
    }
}

impl Hold {
    /// Leaves the child stopped, for the thread that started it to go on tracing.
    pub fn stay_seized(self) {
        std::mem::forget(self);
    }

    /// Ends the child before any of its own code has run.
    pub fn kill(self) {
        // The child has not been waited for, so the PID is still its own.
        let _ = rustix::process::Pid::from_raw(self.0).map(|pid| kill_process(pid, Signal::KILL));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // It fails only if the child has been killed.
        let _ = Tid(self.0).detach();
    }
}

impl Child {
    pub fn pid(self) -> Pid {
        Pid(self.0 as u32)
    }

    pub fn wait(self) -> io::Result<ExitStatus> {
        wait(self.0)
    }
}

/// Replaces this process with the command. It returns only on failure, with the status that a shell would give.
pub(crate) fn exec(
    program: &OsStr,
    arguments: &[OsString],
    user: Option<&Invoker>,
    environment: &[(&str, OsString)],
) -> i32 {
    let mut command = Command::new(program);
    command.args(arguments).envs(environment.iter().cloned());
    if let Some(user) = user
        && let Err(error) = become_user(user, &mut command)
    {
        eprintln!("gputrace: cannot run the command as {}: {error}", user.name);
        return NOT_STARTED;
    }
    let error = command.exec();
    let missing = error.kind() == io::ErrorKind::NotFound;
    let fix = if missing {
        "Check its name, or give its full path: sudo changes PATH"
    } else {
        "Check that it is an executable file"
    };
    eprintln!("gputrace: cannot run {}: {error}. {fix}", program.display());
    if missing { 127 } else { 126 }
}

fn become_user(user: &Invoker, command: &mut Command) -> io::Result<()> {
    let name = CString::new(user.name.as_str())?;
    if let Some(home) = sys::user::home(user.uid) {
        command.env("HOME", home);
    }
    sys::user::switch_to(&name, user.uid, user.gid)?;
    command.env("USER", &user.name).env("LOGNAME", &user.name);
    Ok(())
}

/// A 32-bit program counts as having none, so that it is held at once. Its auxiliary vector would be misread.
fn has_loader(pid: libc::pid_t) -> bool {
    let mut start = [0; 5];
    let read = File::open(format!("/proc/{pid}/exe")).and_then(|mut file| file.read_exact(&mut start));
    if read.is_ok() && start[4] == object::elf::ELFCLASS32 {
        return false;
    }
    let vector = procfs::process::Process::new(pid).and_then(|process| process.auxv());
    vector.is_ok_and(|vector| vector.get(&libc::AT_BASE).is_some_and(|base| *base != 0))
}

/// glibc's loader sets up thread-local storage after it has mapped every library, and before it runs any. It
/// makes another system call before that, too.
fn sets_thread_pointer(pid: libc::pid_t) -> bool {
    Tid(pid).registers().is_ok_and(|registers| registers.sets_thread_pointer())
}

fn wait(pid: libc::pid_t) -> io::Result<ExitStatus> {
    let waited = rustix::io::retry_on_intr(|| waitpid(rustix::process::Pid::from_raw(pid), WaitOptions::empty()))?;
    Ok(ExitStatus::from_raw(waited.ok_or(io::ErrorKind::WouldBlock)?.1.as_raw()))
}
