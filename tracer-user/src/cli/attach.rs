//! `gputrace attach`: traces processes that are already running.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Result, ensure};

use super::{
    arguments::Trace,
    choose::{Choice, Chosen},
    live, say,
};
use crate::{
    probes::{TableSize, support},
    sys::fork::OneThread,
};

/// Each thread may send a copy of its stack at the same moment, so more than this need the larger buffer.
const FEW_THREADS: usize = 32;

pub fn attach(one_thread: OneThread, choice: &Choice, trace: &mut Trace, allow_ui: bool) -> Result<()> {
    support::require_platform()?;
    live::start_holder(one_thread)?;
    let chosen = choice.processes(crate::target::require_tracing_rights)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // From here on a signal is kept until the session looks at it.
    let signals = runtime.block_on(async { live::stop_signals() })?;
    let first = &chosen[0].process;
    let is_framework = |path: &Path| ["python", "libtorch"].iter().any(|name| path.to_string_lossy().contains(name));
    let is_plain = first.mappings().is_some_and(|all| !all.iter().any(|it| is_framework(&it.path)));
    if chosen.len() == 1 && is_plain && first.thread_ids().len() <= FEW_THREADS && !first.may_have_children() {
        trace.expect_few_events(TableSize::Small);
    }
    let (session, capture, (traced, children)) = live::start(trace, first.pid(), first.rank(), |session| {
        let mut traced = Vec::new();
        for Chosen { process, is_required } in chosen {
            match session.attach(process, false) {
                Err(error) if !is_required => say(format_args!("left out: {error:#}")),
                attached => traced.push(attached?),
            }
        }
        ensure!(!traced.is_empty(), "none of the processes that were found can be traced");
        Ok((traced, session.attach_descendants()))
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
        live::announce(&traced, children, &capture.path, "; Ctrl-C stops");
    }
    let finished = runtime.block_on(session.trace(capture.writer, show_ui))?;
    live::conclude(finished, &capture.path, &mut io::stdout())
}
