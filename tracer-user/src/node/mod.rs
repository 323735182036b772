//! `attach --all`: traces every process that loads CUDA, now and later, job by job.
//!
//! The [scout](scout) finds the processes, and [`Jobs`] hands each to the session of its [job](identity).
//! [`owners`] records which job has which process. The [`Board`] makes metrics of all the sessions' recordings, and the
//! [`Archive`] saves one when something has gone wrong.

mod archive;
mod board;
mod identity;
mod jobs;
mod owners;
mod scout;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use self::{archive::Archive, board::Board, jobs::Jobs};
use crate::{
    samplers,
    serve::{self, Server},
    session::{Supervisor, say},
};

/// The time from one search for new processes to the next.
const PERIOD: Duration = Duration::from_millis(250);

pub struct Options {
    /// Its settings also have the address to serve at, and how long to run.
    pub supervisor: Supervisor,
    pub is_sampled: bool,
    pub folder: PathBuf,
    pub quota_bytes: u64,
}

pub enum Request {
    /// Save a capture of every job.
    Save,
    Stop(String),
}

/// Traces until it is stopped, or the duration is over.
pub fn trace(
    Options { mut supervisor, is_sampled, folder, quota_bytes }: Options,
    requests: &Receiver<Request>,
) -> Result<()> {
    let settings = &mut supervisor.settings;
    let listener = settings.listen.take().map(serve::bind).transpose()?;
    let (archive, deadline) = (
        Arc::new(Archive::open(folder.clone(), quota_bytes)?),
        settings.duration.take().and_then(|it| Instant::now().checked_add(it)),
    );
    let (board, left_out) =
        (Arc::new(Board::new(settings.suppressions.clone(), is_sampled)), Arc::new(AtomicUsize::new(0)));
    let page = {
        let (board, archive, left_out) = (board.clone(), archive.clone(), left_out.clone());
        move || {
            let mut page = board.page();
            page.single(
                "processes_left_out",
                "Processes that have loaded CUDA and are not traced, for want of room or after a failure.",
                Some(left_out.load(Relaxed) as f64),
            );
            archive.write_metrics(&mut page);
            page.to_string()
        }
    };
    if let Some(address) = listener.as_ref().and_then(|listener| listener.local_addr().ok()) {
        say(format_args!("serving metrics at http://{address}/metrics"));
    }
    let _server =
        listener.map(|listener| Server::serving(listener, page)).transpose().context("cannot serve metrics")?;
    let (sampled, interval) = (board.clone(), settings.sample_interval);
    let _sampler = samplers::start_nvml(settings.nvml_library.clone(), interval, move |event| sampled.gpu(event));
    let (mut jobs, mut ticked) = (Jobs::new(supervisor, board.clone(), archive), Instant::now());
    let mode = if is_sampled { "sampled" } else { "exact" };
    say(format_args!("tracing every CUDA process, {mode}; captures of incidents go to {}", folder.display()));
    let reason = loop {
        jobs.tend();
        left_out.store(jobs.left_out(), Relaxed);
        if ticked.elapsed() >= interval {
            board.tick();
            ticked = Instant::now();
        }
        match requests.recv_timeout(PERIOD) {
            Ok(Request::Save) => jobs.save_all(),
            Ok(Request::Stop(reason)) => break reason,
            Err(RecvTimeoutError::Timeout) if deadline.is_none_or(|deadline| Instant::now() < deadline) => {}
            Err(_) => break "--duration was over".into(),
        }
    };
    jobs.finish(&reason);
    say(format_args!("stopped: {reason}"));
    Ok(())
}
