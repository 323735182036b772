//! Closes one window when its time is up, on a thread of its own, so that no other work of gputrace's keeps it open.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{
    collect::{Opened, now_ns},
    probes::api,
};

const MS: u64 = 1_000_000;
/// The longest time between two readings of an idle process's clock.
const IDLE_POLL_NS: u64 = 100 * MS;
/// How long the probes stay for a call that is under way, so that long calls are timed as well as short ones.
const LAST_RETURNS_NS: u64 = 1000 * MS;

pub struct Closer {
    /// Takes new limits. Without it the thread leaves the window open.
    limits: Option<mpsc::Sender<u64>>,
    thread: JoinHandle<Option<Closed>>,
}

#[derive(Clone, Copy)]
pub struct Closed {
    /// The process's CPU time when recording stopped.
    pub cpu_ns: u64,
    /// The traps that recorded nothing, while the probes were being set or removed.
    pub idle_traps: u64,
    /// When the last record had been sent.
    pub at_ns: u64,
}

impl Closer {
    /// The window is closed once the process's CPU time has reached `limit_ns`.
    pub fn start(window: Opened, limit_ns: u64) -> io::Result<Self> {
        let (limits, given) = mpsc::channel();
        let work = move || wait(&window, limit_ns, &given).map(|cpu_ns| close(&window, cpu_ns));
        Ok(Self { limits: Some(limits), thread: thread::Builder::new().name("window".into()).spawn(work)? })
    }

    pub fn set_limit(&self, limit_ns: u64) {
        self.limits.iter().for_each(|limits| _ = limits.send(limit_ns));
    }

    /// Leaves the window open, unless it is closing already.
    pub fn dismiss(&mut self) {
        self.limits = None;
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Returns `None` if the window is still open.
    pub fn finish(mut self) -> Option<Closed> {
        self.dismiss();
        self.thread.join().ok().flatten()
    }
}

/// Returns the last reading of the process's clock, or `None` if the window is to stay open.
fn wait(window: &Opened, mut limit_ns: u64, limits: &mpsc::Receiver<u64>) -> Option<u64> {
    let (mut cpu_ns, mut at_ns, mut pause_ns) = (window.process.cpu_ns().unwrap_or(0), now_ns(), MS);
    while cpu_ns < limit_ns {
        match limits.recv_timeout(Duration::from_nanos(pause_ns)) {
            Ok(limit) => limit_ns = limit,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let Some(now_cpu_ns) = window.process.cpu_ns() else { break };
        let (ran_ns, passed_ns) = (now_cpu_ns.saturating_sub(cpu_ns), (now_ns() - at_ns).max(1));
        (cpu_ns, at_ns) = (now_cpu_ns, at_ns + passed_ns);
        let until_limit_ns = limit_ns.saturating_sub(cpu_ns) / ran_ns.div_ceil(passed_ns).max(1);
        let backed_off_ns = if ran_ns < passed_ns / 50 { pause_ns + pause_ns / 4 } else { 0 };
        pause_ns = (until_limit_ns / 2).max(backed_off_ns).clamp(MS, IDLE_POLL_NS);
    }
    Some(cpu_ns)
}

fn close(Opened { id, process, window, gates, threads, callers }: &Opened, last_cpu_ns: u64) -> Closed {
    gates.set_open(*id, false);
    let (cpu_ns, closed_ns) = (process.cpu_ns().unwrap_or(last_cpu_ns), now_ns());
    let is_under_way = |thread: &u32| {
        let open = threads.watch(*thread).filter(|watch| watch.start_ns > gates.detached_ns(*id));
        open.and_then(|watch| api::row(watch.row)).is_some_and(|row| row.is_frequent())
    };
    let mut pause_ns = MS / 16;
    while callers.iter().any(is_under_way) && now_ns() < closed_ns + LAST_RETURNS_NS {
        thread::sleep(Duration::from_nanos(pause_ns));
        pause_ns = (2 * pause_ns).min(10 * MS);
    }
    gates.change(*id, |gate| gate.detached_ns = now_ns());
    drop(window.close());
    let mut idle_traps = 0;
    gates.change(*id, |gate| idle_traps = std::mem::take(&mut gate.refused));
    Closed { cpu_ns, idle_traps, at_ns: now_ns() }
}
