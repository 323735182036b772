//! What `attach` and `run` have in common: the capture's name, and the words at the start and the end.

use std::{
    ffi::OsString,
    io::Write,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{arguments::Trace, say};
use crate::{
    capture::Writer,
    collect::event::Process,
    report::{self, Report},
    session::{Finished, Session},
    target::{self, Invoker, Pid},
    text,
};

/// Roughly how long the kernel takes to close one perf link.
const PERF_DETACH_NS: u64 = 80_000_000;

/// Creates the capture, loads the programs, and calls `attach`. A failure leaves no capture behind.
pub fn start<T>(
    trace: &Trace,
    pid: Pid,
    attach: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<(Session, Capture, T)> {
    let suppressions = trace.suppress.load()?;
    target::require_tracing_rights()?;
    // A descriptor for each mapped file, and on perf links one for each probe.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let path = capture_path(trace.output.as_deref(), pid);
    let writer = Writer::create(&path, trace.force, Invoker::from_sudo().map(|user| (user.uid, user.gid)))?;
    match Session::prepare(trace.settings(suppressions)).and_then(|mut session| Ok((attach(&mut session)?, session))) {
        Ok((attached, session)) => Ok((session, Capture { path, writer }, attached)),
        Err(error) => {
            writer.discard();
            Err(error)
        }
    }
}

pub struct Capture {
    pub path: PathBuf,
    pub writer: Writer,
}

fn capture_path(pattern: Option<&Path>, pid: Pid) -> PathBuf {
    let Some(pattern) = pattern else {
        return format!("gputrace-{pid}-{}.gtrace", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into();
    };
    let (mut path, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
    while let Some(at) = memchr::memmem::find(rest, b"%p") {
        path.extend_from_slice(&rest[..at]);
        path.extend_from_slice(pid.to_string().as_bytes());
        rest = &rest[at + 2..];
    }
    OsString::from_vec([&path, rest].concat()).into()
}

/// Scripts wait for the line that begins "gputrace: tracing".
pub fn announce(processes: &[Process], path: &Path, hint: &str) {
    for process in processes.iter().filter(|process| process.libraries.is_empty() && process.allocators.is_empty()) {
        say(format_args!("PID {} has loaded no CUDA library yet; waiting for it to", process.pid));
    }
    let pids: Vec<_> = processes.iter().map(|process| process.pid.to_string()).collect();
    say(format_args!("tracing PID {} into {}{hint}", pids.join(", "), path.display()));
}

/// Prints the summary, then detaches.
pub fn conclude(finished: Finished, path: &Path, out: &mut dyn Write) -> Result<()> {
    let mut summary = Vec::new();
    report::write_summary(&Report::suppressing(&finished.recording, &finished.suppressions), &mut summary)?;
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
    if let slow @ 32.. = finished.links.slow() as u64 {
        let wait = text::duration(slow * PERF_DETACH_NS);
        say(format_args!("the probes are switched off; this kernel can take {wait} to detach them"));
    }
    drop(finished.links);
    Ok(finished.saved?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pid_is_put_into_the_name() {
        assert_eq!(capture_path(Some(Path::new("%p/50%-%p.gtrace")), Pid(42)), Path::new("42/50%-42.gtrace"));
        let default = capture_path(None, Pid(42)).display().to_string();
        assert!(default.starts_with("gputrace-42-2") && default.ends_with("Z.gtrace"), "{default}");
    }
}
