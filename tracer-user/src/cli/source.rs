//! The options that say what a command reads: the captures, the filters on them, and the suppressions.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Args;

use super::values::{duration, offset};
use crate::{
    capture,
    model::{Filter, Recording},
    progress::Progress,
    report::Suppressions,
    target::Pid,
};

const FILTERS: &str = "Filters";

#[derive(Args)]
pub struct Source {
    /// A saved run. Several, as of the ranks of a job, are merged
    #[arg(value_name = "CAPTURE", required = true)]
    pub captures: Vec<PathBuf>,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct Filters {
    /// Only these processes
    #[arg(long, short, value_name = "N", value_delimiter = ',', help_heading = FILTERS)]
    pid: Vec<u32>,
    /// Only these ranks
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = FILTERS)]
    rank: Vec<u32>,
    /// Only the calls of these threads
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = FILTERS)]
    thread: Vec<u32>,
    /// Only the memory and GPU time of these CUDA ordinals
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = FILTERS)]
    device: Vec<u32>,
    /// Only what was done inside this region
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    pub region: Option<String>,
    /// Only from this long after the start of the run, such as 90 or 2m30s
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = FILTERS)]
    from: Option<Duration>,
    /// Only until this long after the start of the run
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = FILTERS)]
    to: Option<Duration>,
}

impl Source {
    pub fn load(&self) -> Result<Recording> {
        let count = self.captures.len() as u64;
        let progress = Progress::start(if count == 1 { "reading" } else { "merging" });
        let read = (0..).zip(&self.captures).map(|(done, path)| {
            // One capture has no steps to count.
            progress.set(done, if count == 1 { 0 } else { 2 * count });
            capture::read(path)
        });
        let parts = read.collect::<Result<_, _>>()?;
        self.filters.apply(Recording::merged(parts, |done| progress.set(count + done as u64, 2 * count))?)
    }
}

impl Filters {
    pub fn apply(&self, recording: Recording) -> Result<Recording> {
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let filter = Filter {
            pids: self.pid.iter().copied().map(Pid).collect(),
            ranks: self.rank.clone(),
            threads: self.thread.clone(),
            devices: self.device.clone(),
            region: self.region.clone(),
            from_ns: self.from.map(ns),
            to_ns: self.to.map(ns),
        };
        if filter == Filter::default() { Ok(recording) } else { recording.filtered(&filter).context("cannot filter") }
    }
}

/// Which leaks a report folds away. The capture keeps them all.
#[derive(Args)]
pub struct Suppress {
    /// Fold away the leaks that this valgrind suppression file matches; give it again for more
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Also list the CUDA libraries' one-time host allocations
    #[arg(long)]
    no_default_suppressions: bool,
}

impl Suppress {
    pub fn load(&self) -> Result<Suppressions> {
        Suppressions::load(&self.suppressions, !self.no_default_suppressions)
    }
}
