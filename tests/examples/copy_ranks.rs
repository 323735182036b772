//! Copies the dump of one rank many times, each as if of another rank on another machine. The benchmark merges them.
//!
//! Usage: `copy_ranks CAPTURE COPY...`

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gputrace::capture::{self, Writer};

fn main() -> Result<()> {
    let mut paths = env::args_os().skip(1).map(PathBuf::from);
    let mut recording = capture::read(&paths.next().context("give a capture, and a path for each copy")?)?;
    for (rank, path) in (0..).zip(paths) {
        for process in recording.meta.processes.values_mut() {
            (process.rank, process.hostname) = (Some(rank), Some(format!("node{rank}")));
        }
        Writer::create(&path, true, None)?.append(&recording.to_delta())?;
    }
    Ok(())
}
