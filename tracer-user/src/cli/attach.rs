//! `gputrace attach`.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::{arguments::Trace, live};
use crate::target::{Pid, Process};

pub fn attach(pids: &[u32], trace: &Trace, allow_ui: bool) -> Result<()> {
    let mut processes: Vec<Process> = Vec::new();
    for pid in pids {
        let process = Process::open(Pid(*pid))?;
        ensure!(process.pid().0 != std::process::id(), "PID {pid} is gputrace itself. Give the PID of a CUDA program");
        if processes.iter().all(|other| other.pid() != process.pid()) {
            processes.push(process);
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // From here on a signal is kept until the session looks at it.
    let signals = runtime.block_on(async {
        [("SIGINT", SignalKind::interrupt()), ("SIGTERM", SignalKind::terminate()), ("SIGHUP", SignalKind::hangup())]
            .into_iter()
            .filter(|(_, kind)| *kind != SignalKind::hangup() || !is_under_nohup())
            .map(|(name, kind)| Ok((name, signal(kind)?)))
            .collect::<io::Result<Vec<_>>>()
    })?;

    let (session, capture, traced) = live::start(trace, processes[0].pid(), |session| {
        processes.into_iter().map(|process| session.attach(process, false)).collect::<Result<Vec<_>>>()
    })?;
    for (name, mut signal) in signals {
        let stopper = session.stopper();
        runtime.spawn(async move {
            signal.recv().await;
            stopper.stop(format!("gputrace received {name}"));
        });
    }
    let show_ui = allow_ui && !trace.no_tui && io::stdout().is_terminal();
    if !show_ui {
        live::announce(&traced, &capture.path, "; Ctrl-C stops");
    }
    let finished = runtime.block_on(session.trace(capture.writer, show_ui))?;
    live::conclude(finished, &capture.path, &mut io::stdout())
}

fn is_under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|myself| myself.status());
    status.is_ok_and(|status| status.sigign & 1 << (libc::SIGHUP - 1) != 0)
}
