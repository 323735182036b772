//! `gputrace run`: starts a command, traces it until it ends, and exits with its status.

use std::{ffi::OsString, io, os::unix::process::ExitStatusExt, process::ExitStatus};

use anyhow::{Context, Result};

use super::{arguments::Trace, inject::Inject, live, say};
use crate::{
    collect::event::Note,
    probes::support,
    sys::{fork::OneThread, signals},
    target::{
        Invoker, Process,
        launch::{Started, Waiting},
    },
};

/// The status when gputrace itself fails.
pub const FAILED: u8 = 125;

/// Runs and traces the command, and returns the status to exit with.
pub fn run(one_thread: OneThread, trace: &Trace, inject: &Inject, command: &[OsString]) -> Result<u8> {
    let (program, arguments) = command.split_first().context("give a command after --")?;
    support::require_platform()?;
    let user = Invoker::from_sudo();
    let injection = inject.prepare(user.as_ref())?;
    let waiting = Waiting::new(&one_thread, program, arguments, user.as_ref(), &injection.environment)?;
    let child = waiting.child();
    signals::pass_on(&one_thread, child.pid().0)?;
    live::start_holder(one_thread)?;

    let mut ended = None;
    let rank = Process::myself()?.rank();
    let started = live::start(trace, child.pid(), rank, |session| {
        injection.hand_to(session);
        let hold = match session.launch(waiting)? {
            Started::Held(hold) => Some(hold),
            Started::Running(error) => {
                let text = format!("The command could not be held until its probes were ready: {error}.");
                session.note(Note { text, missed_calls: true });
                None
            }
            Started::Ended(status) => {
                ended = Some(status);
                anyhow::bail!("the command ended before it could be traced");
            }
        };
        match Process::open(child.pid()).and_then(|process| session.attach(process, hold.is_some())) {
            Ok(process) => Ok((process, hold)),
            Err(error) => {
                // The command has done nothing yet, and the user asked for a traced run, so it is killed.
                hold.into_iter().for_each(|hold| hold.kill());
                Err(error)
            }
        }
    });
    let traced = started.and_then(|(mut session, capture, (process, hold))| {
        live::announce(&[process], 0, &capture.path, "");
        hold.into_iter().for_each(|hold| session.release(hold));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let finished = runtime.block_on(session.trace(capture.writer, false))?;
        live::conclude(finished, &capture.path, &mut io::stderr())
    });
    if let Some(status) = ended {
        if status.code() == Some(127) && Invoker::from_sudo().is_some() {
            say("the command could not start. sudo drops PATH and LD_LIBRARY_PATH; to keep them, put \
                 `env PATH=\"$PATH\" LD_LIBRARY_PATH=\"$LD_LIBRARY_PATH\"` after sudo");
        }
        return Ok(shell_status(status));
    }
    if let Err(error) = &traced {
        say(format_args!("error: {error:#}"));
    }
    let status = child.wait().context("cannot wait for the command")?;
    Ok(if traced.is_ok() { shell_status(status) } else { FAILED })
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}
