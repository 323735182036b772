//! The ptrace controller, [`PtraceController`]: the one thread that seizes, pauses and resumes a process.
//!
//! It does nothing slow, so it ends a pause on time whatever the scan is doing. It never detaches. When a thread ends,
//! the kernel releases its tracees, even those that would not stop, and it does the same if gputrace is killed. See
//! `exit_ptrace` in <https://github.com/torvalds/linux/blob/v6.12/kernel/ptrace.c>.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, OnceLock, mpsc as blocking},
    thread,
    time::Duration,
};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{mpsc, oneshot},
};

use super::{
    Deadline, Failure,
    threads::{Thread, Threads},
};
use crate::{
    mutex::lock,
    sys::job_control::DeferredStops,
    target::{
        Pid,
        launch::{Hold, Started, Waiting},
        ptrace,
    },
};

enum Command {
    Launch(Waiting, blocking::Sender<anyhow::Result<Started>>),
    Follow(Box<dyn FnOnce() + Send>),
    Pause(oneshot::Sender<Result<Pause, Unpaused>>),
}

/// Dropping it lets the process go.
pub struct PtraceController {
    commands: Option<mpsc::UnboundedSender<Command>>,
    /// A pause at the exit that was over before it was asked for.
    missed: Arc<Mutex<Option<Unpaused>>>,
    thread: Option<thread::JoinHandle<rustix::thread::Pid>>,
    /// If Ctrl-Z stopped gputrace, nothing would end a pause on time. A controller that follows its process outlives
    /// its pauses, so this is then `None`, and its thread defers the stops for each pause.
    deferred_stops: OnceLock<Option<DeferredStops>>,
}

/// Every thread is stopped until this is dropped, or the deadline passes.
pub struct Pause {
    pub threads: Vec<Thread>,
    pub deadline: Deadline,
    resume: oneshot::Sender<()>,
    resumed: oneshot::Receiver<(Duration, Result<(), Failure>)>,
}

/// A pause that did not come about.
pub struct Unpaused {
    /// How long some threads were stopped all the same.
    pub lasted: Duration,
    pub failure: Failure,
}

impl From<Failure> for Unpaused {
    fn from(failure: Failure) -> Self {
        Self { lasted: Duration::ZERO, failure }
    }
}

impl Pause {
    /// Resumes the process. Returns how long the pause lasted, and an error if it had ended before now.
    pub async fn end(self) -> (Duration, Result<(), Failure>) {
        drop(self.resume);
        self.resumed.await.unwrap_or((self.deadline.elapsed(), Err(Failure::Exited)))
    }
}

impl PtraceController {
    /// Starts the thread. The process is left alone until it is launched or paused.
    pub fn start(process: Pid, timeout: Duration) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let stops = {
            let _context = runtime.enter();
            signal(SignalKind::child())?
        };
        let (send, commands) = mpsc::unbounded_channel();
        let missed = Arc::new(Mutex::new(None));
        let state =
            ControllerThread { threads: Threads::of(process), timeout, commands, stops, missed: missed.clone() };
        let thread = thread::Builder::new().name("controller".into()).spawn(move || {
            ptrace::unblock_sigchld();
            runtime.block_on(state.run());
            rustix::thread::gettid()
        })?;
        Ok(Self { commands: Some(send), missed, thread: Some(thread), deferred_stops: OnceLock::new() })
    }

    /// Calls [`Waiting::start`] on the controller's thread, which can then go on to [`Self::follow`] the command.
    pub fn launch(&self, waiting: Waiting) -> anyhow::Result<Started> {
        let (reply, started) = blocking::channel();
        self.send(Command::Launch(waiting, reply));
        started.recv()?
    }

    /// Lets the command run. Just before it exits it is held for [`Self::pause`], and `on_exit` is called.
    pub fn follow(&self, hold: Hold, on_exit: impl FnOnce() + Send + 'static) {
        hold.stay_seized();
        self.deferred_stops.get_or_init(|| None);
        self.send(Command::Follow(Box::new(on_exit)));
    }

    /// Stops every thread of the process. A controller that does not follow its process can pause it only once.
    pub async fn pause(&self) -> Result<Pause, Unpaused> {
        self.deferred_stops.get_or_init(|| Some(DeferredStops::begin()));
        let (reply, pause) = oneshot::channel();
        self.send(Command::Pause(reply));
        pause.await.unwrap_or_else(|_| Err(lock(&self.missed).take().unwrap_or(Failure::Exited.into())))
    }

    fn send(&self, command: Command) {
        // If the thread has ended, the reply's channel closes.
        let _ = self.commands.as_ref().map(|commands| commands.send(command));
    }
}

impl Drop for PtraceController {
    fn drop(&mut self) {
        self.commands = None;
        let Some(Ok(id)) = self.thread.take().map(thread::JoinHandle::join) else { return };
        // A join returns before the kernel has let the tracees go, since `exit_mm` comes before `exit_notify`. See
        // `do_exit` in <https://github.com/torvalds/linux/blob/v6.12/kernel/exit.c>.
        while Path::new(&format!("/proc/self/task/{}", id.as_raw_nonzero())).exists() {
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// The state of the controller's thread.
struct ControllerThread {
    threads: Threads,
    timeout: Duration,
    commands: mpsc::UnboundedReceiver<Command>,
    stops: Signal,
    missed: Arc<Mutex<Option<Unpaused>>>,
}

impl ControllerThread {
    async fn run(mut self) {
        let mut on_exit = None;
        loop {
            tokio::select! {
                command = self.commands.recv() => match command {
                    Some(Command::Launch(waiting, reply)) => drop(reply.send(waiting.start())),
                    Some(Command::Follow(notify)) => {
                        self.threads.follow_to_exit();
                        on_exit = Some(notify);
                    }
                    Some(Command::Pause(reply)) => {
                        let (_stops, deadline) = (DeferredStops::begin(), Deadline::after(self.timeout));
                        let paused = self.threads.pause(deadline, false).map(Option::unwrap_or_default);
                        self.hold(paused, deadline, reply).await;
                        if on_exit.is_none() {
                            return;
                        }
                    }
                    None => return,
                },
                _ = self.stops.recv(), if on_exit.is_some() => {}
            }
            while on_exit.is_some() && !self.threads.have_ended() {
                self.threads.serve(false);
                if !self.threads.are_exiting() {
                    break;
                }
                let (_stops, deadline) = (DeferredStops::begin(), Deadline::after(self.timeout));
                if let Some(paused) = self.threads.pause(deadline, true).transpose() {
                    on_exit.take().into_iter().for_each(|notify| notify());
                    return self.hold_at_exit(paused, deadline).await;
                }
                self.threads.resume();
            }
        }
    }

    /// Keeps the exiting process paused until [`PtraceController::pause`] asks for it, or the deadline passes.
    async fn hold_at_exit(mut self, paused: Result<Vec<Thread>, Failure>, deadline: Deadline) {
        match tokio::time::timeout(deadline.left(), self.commands.recv()).await {
            Ok(Some(Command::Pause(reply))) => self.hold(paused, deadline, reply).await,
            Ok(_) => {}
            Err(_) => {
                let failure = paused.err().unwrap_or(Failure::TimedOut(deadline.timeout));
                *lock(&self.missed) = Some(Unpaused { lasted: deadline.elapsed(), failure });
            }
        }
    }

    async fn hold(
        &mut self,
        paused: Result<Vec<Thread>, Failure>,
        deadline: Deadline,
        reply: oneshot::Sender<Result<Pause, Unpaused>>,
    ) {
        let threads = match paused {
            Ok(threads) => threads,
            Err(failure) => {
                self.threads.resume();
                return drop(reply.send(Err(Unpaused { lasted: deadline.elapsed(), failure })));
            }
        };
        let ((resume, asked), (report, resumed)) = (oneshot::channel(), oneshot::channel());
        drop(reply.send(Ok(Pause { threads, deadline, resume, resumed })));
        let outcome = match tokio::time::timeout(deadline.left(), asked).await {
            Err(_) => Err(Failure::TimedOut(deadline.timeout)),
            Ok(_) if self.threads.are_still_held() => Ok(()),
            Ok(_) => Err(Failure::Exited),
        };
        self.threads.resume();
        let _ = report.send((deadline.elapsed(), outcome));
    }
}
