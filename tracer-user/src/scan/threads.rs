//! Stops and resumes the threads of one process, and passes their signals and job control through.

use std::{collections::BTreeMap, io, path::Path, thread, time::Duration};

use gputrace_ebpf::unwind::Registers;

use super::{Deadline, Failure, waits::Waits};
use crate::arch::{Arch, Native};
use crate::target::{
    Pid, proc_file,
    ptrace::{self, Change, Tid},
};

/// How often threads that have yet to stop are looked at.
const POLL: Duration = Duration::from_micros(500);
const EXIT: Change = Change::Event(libc::PTRACE_EVENT_EXIT);

/// A stopped thread.
#[derive(Clone, Debug)]
pub struct Thread {
    pub id: Tid,
    /// The lowest address in use on its stack.
    pub stack_floor: u64,
    pub thread_pointer: u64,
    pub(crate) top: Registers,
    pub registers: Vec<u64>,
    /// For the thread that called `_exit`, the address of that system call.
    pub exiting_at: Option<u64>,
}

pub struct Threads {
    leader: Tid,
    held: BTreeMap<Tid, Change>,
    ended: bool,
    waits: Waits,
}

impl Threads {
    pub fn of(process: Pid) -> Self {
        Self { leader: Tid(process.0 as i32), held: BTreeMap::new(), ended: false, waits: Waits::default() }
    }

    /// Resumes the only thread, which is seized and stopped. It and those it starts will stop again as they exit.
    pub fn follow_to_exit(&mut self) {
        self.waits.see_every_signal();
        // Both fail only if it has been killed.
        let _ =
            self.leader.set_options(libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC);
        let _ = self.leader.resume(0);
    }

    pub fn have_ended(&self) -> bool {
        self.ended
    }

    /// Whether a thread is held on its way out, with the process's memory still in place.
    pub fn are_exiting(&self) -> bool {
        self.held.values().any(|stop| *stop == EXIT)
    }

    /// Handles every ptrace stop that is waiting. Unless `pausing`, a thread is kept stopped only at the end of the
    /// process.
    pub fn serve(&mut self, pausing: bool) {
        while let Ok(Some((thread, change))) = ptrace::peek() {
            self.held.remove(&thread);
            match change {
                Change::Ended if thread == self.leader => return self.ended = true,
                Change::Ended => {
                    self.waits.forget(thread);
                    thread.reap()
                }
                // A signal is delivered at once, so that none depends on gputrace living through the pause.
                Change::Signal(_) => release(thread, change, &mut self.waits),
                Change::GroupStop | Change::Event(_) => {
                    if let Some(stop) = thread.take_stop() {
                        self.stopped(thread, stop, pausing);
                    }
                }
            }
        }
    }

    fn stopped(&mut self, thread: Tid, stop: Change, pausing: bool) {
        if stop == Change::Event(libc::PTRACE_EVENT_EXEC) {
            self.held.clear();
        }
        let ends_alone = || thread.registers().is_ok_and(|registers| registers.system_call() == libc::SYS_exit);
        if !Path::new(&self.file_of(thread, "")).exists() {
            // `clone` can also make a process.
            let _ = thread.detach();
        } else if if stop == EXIT { !ends_alone() } else { pausing } {
            self.held.insert(thread, stop);
        } else {
            release(thread, stop, &mut self.waits);
        }
    }

    /// Returns once every thread is held. With `only_if_exiting` it gives up, and returns nothing, if what looked like
    /// the end of the process was an exec.
    pub fn pause(&mut self, deadline: Deadline, only_if_exiting: bool) -> Result<Option<Vec<Thread>>, Failure> {
        let process = procfs::process::Process::new(self.leader.0)?;
        loop {
            self.serve(true);
            if self.ended {
                return Err(Failure::Exited);
            }
            if only_if_exiting && !self.are_exiting() {
                return Ok(None);
            }
            let (mut listed, mut running) = (0, None);
            for task in process.tasks()?.flatten() {
                listed += 1;
                let thread = Tid(task.tid);
                if !self.held.contains_key(&thread) && !is_dead(&task) {
                    running = Some(thread);
                    self.interrupt(thread, &task)?;
                }
            }
            // A listing can miss threads while others exit.
            if running.is_none() && listed == process.stat()?.num_threads {
                if self.held.is_empty() {
                    return Err(Failure::Exited);
                }
                // It fails for a thread that has just been killed, which the next round sees.
                if let Ok(threads) = self.held.keys().map(|thread| describe(*thread)).collect() {
                    return Ok(Some(threads));
                }
            }
            if let (Some(Tid(thread)), Err(_)) = (running, deadline.check()) {
                return Err(Failure::WouldNotStop { thread, timeout: deadline.timeout });
            }
            deadline.check()?;
            thread::sleep(POLL);
        }
    }

    fn interrupt(&mut self, thread: Tid, task: &procfs::process::Task) -> Result<(), Failure> {
        // An exec waits for the other threads to be gone, so those held at their exit must be let go. See `de_thread`
        // in <https://github.com/torvalds/linux/blob/v6.12/fs/exec.c>.
        if self.are_exiting() && self.is_in_exec(thread) {
            self.held
                .extract_if(.., |_, stop| *stop == EXIT)
                .for_each(|(thread, stop)| release(thread, stop, &mut self.waits));
        }
        self.waits.before_interrupt(thread);
        let seize = |_| thread.seize(libc::PTRACE_O_TRACEEXEC).and_then(|()| thread.interrupt());
        match thread.interrupt().or_else(seize) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) && !is_dead(task) => {
                let status = procfs::process::Process::new(thread.0).and_then(|it| proc_file::parse(&it, "status"));
                Err(match status.map_or(0, |status: procfs::process::Status| status.tracerpid) {
                    0 => Failure::Refused(error),
                    debugger => Failure::Debugged(debugger),
                })
            }
            _ => Ok(()),
        }
    }

    /// Whether the threads are as [`Self::pause`] left them. SIGKILL ends a pause.
    pub fn are_still_held(&self) -> bool {
        self.held.keys().all(|thread| thread.registers().is_ok())
    }

    pub fn resume(&mut self) {
        std::mem::take(&mut self.held).into_iter().for_each(|(thread, stop)| release(thread, stop, &mut self.waits));
    }

    fn is_in_exec(&self, thread: Tid) -> bool {
        let call = std::fs::read_to_string(self.file_of(thread, "syscall")).unwrap_or_default();
        matches!(call.split(' ').next().map(str::parse), Some(Ok(libc::SYS_execve | libc::SYS_execveat)))
    }

    fn file_of(&self, thread: Tid, name: &str) -> String {
        format!("/proc/{}/task/{}/{name}", self.leader.0, thread.0)
    }
}

fn is_dead(task: &procfs::process::Task) -> bool {
    task.stat().map_or(true, |stat| matches!(stat.state, 'Z' | 'X'))
}

fn release(thread: Tid, stop: Change, waits: &mut Waits) {
    match stop {
        Change::Signal(signal) => waits.before_release(thread, Some(signal)),
        Change::Event(libc::PTRACE_EVENT_STOP) => waits.before_release(thread, None),
        _ => {}
    }
    // It fails only if the thread has been killed.
    let _ = match stop {
        Change::GroupStop => thread.listen(),
        Change::Signal(signal) => thread.resume(signal),
        Change::Event(_) | Change::Ended => thread.resume(0),
    };
}

fn describe(id: Tid) -> io::Result<Thread> {
    let all = id.registers()?;
    let mut registers = all.preserved();
    let mut stack_floor = all.sp();
    // In the thread that called `_exit`, the caller-saved registers and the red zone hold only stale values.
    let exiting_at = (all.system_call() == libc::SYS_exit_group).then_some(all.pc());
    if exiting_at.is_none() {
        registers.extend(all.scratch());
        registers.extend(id.vector_registers()?);
        stack_floor = all.sp().saturating_sub(Native::RED_ZONE);
    }
    Ok(Thread { id, top: all.top(), stack_floor, thread_pointer: all.thread_pointer(), registers, exiting_at })
}
