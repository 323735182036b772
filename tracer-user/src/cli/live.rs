//! What `attach` and `run` have in common: starting the session, and the messages at the start and
//! the end.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{arguments::Trace, capture_name::capture_path, say};
use crate::{
    capture::Writer,
    collect::event::Process,
    probes::{Links, holder},
    progress::Progress,
    report::{self, Report},
    session::{Finished, Session},
    sys::{fork::OneThread, limits},
    target::{self, Invoker, Pid, Ptracer},
    text,
};

/// Roughly how long the kernel takes to close one perf link.
const PERF_DETACH_NS: u64 = 100_000_000;

/// Starts the process that keeps the probes in place while a debugger is attached.
pub fn start_holder(one_thread: OneThread) -> Result<()> {
    holder::start(one_thread).context("cannot start a process. Raise the limit on their number")
}

/// Creates the capture, loads the programs, and calls `attach`. A failure leaves no capture behind.
pub fn start<T>(
    trace: &Trace,
    pid: Pid,
    rank: Option<u32>,
    attach: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<(Session, Capture, T)> {
    let suppressions = trace.suppress.load()?;
    target::require_tracing_rights()?;
    limits::raise_open_files();

    let path = capture_path(trace.output.as_deref(), pid, rank);
    let writer = Writer::create(&path, trace.force, Invoker::from_sudo().map(|user| (user.uid, user.gid)))?;
    let started =
        Session::prepare_sized(trace.settings(suppressions), trace.table_size).and_then(|mut session| match configure(
            trace,
            &mut session,
        )
        .and_then(|()| attach(&mut session))
        {
            Ok(attached) => Ok((attached, session)),
            Err(error) => {
                session.abandon();
                Err(error)
            }
        });
    match started {
        Ok((attached, session)) => {
            session
                .metrics_address()
                .inspect(|address| say(format_args!("serving metrics at http://{address}/metrics")));
            Ok((session, Capture { path, writer }, attached))
        }
        Err(error) => {
            writer.discard();
            Err(error)
        }
    }
}

/// Sets the switches that the session's settings lack.
pub fn configure(trace: &Trace, session: &mut Session) -> Result<()> {
    session.tracer().traces_tensors = !trace.no_tensors;
    session.tracer().probes_copied_code = trace.probe_copied_code;
    session.tracer().wants_gaps = !trace.no_gaps;
    if trace.page_faults {
        session.tracer().sample_page_faults()?;
    }
    if trace.sampled {
        session.sample(trace.max_overhead).map_err(|error| anyhow!("{error}. Leave out --sampled"))?;
    }
    if trace.profile {
        session.profile();
    }
    if trace.no_auto_dump {
        session.forgo_automatic_dumps();
    }
    Ok(())
}

/// Catches the signals that end `attach`, and returns each with its name. It needs a tokio runtime.
pub fn stop_signals() -> io::Result<Vec<(&'static str, Signal)>> {
    [("SIGINT", SignalKind::interrupt()), ("SIGTERM", SignalKind::terminate()), ("SIGHUP", SignalKind::hangup())]
        .into_iter()
        .filter(|(_, kind)| *kind != SignalKind::hangup() || !is_under_nohup())
        .map(|(name, kind)| Ok((name, signal(kind)?)))
        .collect()
}

fn is_under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|myself| myself.status());
    status.is_ok_and(|status| status.sigign & 1 << (libc::SIGHUP - 1) != 0)
}

pub struct Capture {
    pub path: PathBuf,
    pub writer: Writer,
}

/// Says that tracing has begun. Scripts wait for the line that begins "gputrace: tracing". `children` counts those that
/// have something to trace.
pub fn announce(processes: &[Process], children: usize, path: &Path, hint: &str) {
    for process in processes {
        if process.has_unprobed_cuda {
            say(format_args!(
                "PID {} may move its CUDA code, so that gets no probes; see --probe-copied-code",
                process.pid
            ));
        } else if children == 0 && process.libraries.is_empty() && process.allocators.is_empty() {
            say(format_args!("PID {} has loaded no CUDA library yet; waiting for one", process.pid));
        }
        if let Some(debugger) = Ptracer::of(process.pid).filter(Ptracer::is_debugger) {
            say(format_args!(
                "PID {} is under a debugger ({debugger}), and gets its probes when that detaches",
                process.pid
            ));
        }
    }
    let name = |process: &Process| match process.namespace_pid {
        Some(inner) => format!("{} ({inner} in its container)", process.pid),
        None => process.pid.to_string(),
    };
    let pids: Vec<_> = processes.iter().map(name).collect();
    let children = match children {
        0 => String::new(),
        1 => " and 1 child".into(),
        children => format!(" and {children} children"),
    };
    say(format_args!("tracing PID {}{children} into {}{hint}", pids.join(", "), path.display()));
}

/// Prints the summary, then detaches. Perf links that are still open when gputrace exits are left to the holder.
pub fn conclude(finished: Finished, path: &Path, out: &mut (impl Write + AsFd)) -> Result<()> {
    let mut summary = Vec::new();
    let progress = Progress::start("summing up");
    let report = Report::for_summary(&finished.recording, &finished.suppressions);
    report::write_fitted_summary(&report, report::lines::width_of(&*out), &mut summary)?;
    drop(report);
    drop(progress);
    // The capture has it all, so it does not matter if nobody is listening any more.
    let _ = out.write_all(&summary).and_then(|()| out.flush());
    let meta = &finished.recording.meta;
    for scan in meta.scans.values() {
        if let (Some(failure), Some(process)) = (&scan.failure, meta.processes.get(&scan.process)) {
            say(format_args!("PID {} could not be scanned: {failure}", process.pid));
        }
    }
    if finished.saved.is_ok() {
        say(format_args!("saved. For the whole report: gputrace report {}", path.display()));
    }
    let slow = finished.links.slow() as u64;
    finished.links.detach_in_background();
    if let Some((ptracer, pid)) = holder::ptracer(None).filter(|_| slow != 0 || Links::are_parked(None)) {
        say(format_args!(
            "the probes are switched off, and stay until the debugger ({ptracer}) detaches from PID {pid}. A process named \
             probe-holder removes them then; killing it sooner can end the target"
        ));
    } else if slow >= 32 {
        let wait = text::duration(slow * PERF_DETACH_NS);
        say(format_args!(
            "the probes are switched off; this kernel can take {wait} to detach them, which goes on in the background, \
             the busiest first. Attach no debugger until the process probe-holder has gone"
        ));
    }
    Ok(finished.saved?)
}
