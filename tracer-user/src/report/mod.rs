//! The one view derived from a recording, and the formats it is written in.
//!
//! Sizes are bytes and times nanoseconds. What is unknown is `None`, never 0. Names are as the target gave them:
//! whatever shows them passes them through [`crate::text::printable`].

mod calls;
mod csv;
mod findings;
#[cfg(test)]
pub(crate) mod fixture;
mod gpus;
mod json;
mod memory;
mod plain;
mod pools;
mod quality;
mod run;
mod stack;
mod table;
#[cfg(test)]
mod tests;
mod work;

use std::{
    io::{self, BufWriter, Write},
    sync::Arc,
};

use serde::Serialize;

pub use self::{
    calls::{Call, CallStack, ErrorCode, Event, Events},
    findings::{Finding, FindingKind},
    gpus::{Gpu, Reading, metric_label, metric_text},
    memory::{Class, Leak, LeakId, Ledger, Memory, Usage},
    pools::Pool,
    quality::Quality,
    run::{Overhead, Process, Run},
    stack::{Frame, Stack, StackCache},
    work::{Copies, Kernel},
};
use crate::model::{Interval, Recording};

/// Raised when a name in the JSON goes, or changes its meaning.
const SCHEMA: u32 = 1;

/// Stands for a value that is unknown.
pub const UNKNOWN: &str = "n/a";

/// `value` as `show` spells it, or [`UNKNOWN`].
pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub run: Run,
    pub processes: Vec<Process>,
    pub quality: Quality,
    pub findings: Vec<Finding>,
    /// Most time first.
    pub calls: Vec<Call>,
    pub copies: Vec<Copies>,
    /// Most launches first.
    pub kernels: Vec<Kernel>,
    pub memory: Memory,
    pub ledgers: Vec<Ledger>,
    /// Largest first.
    pub leaks: Vec<Leak>,
    /// Most time first.
    pub call_stacks: Vec<CallStack>,
    pub gpus: Vec<Gpu>,
    pub nvml_absent: Option<String>,
    pub overhead: Option<Overhead>,
    pub events: Events,
    /// For charts.
    #[serde(skip)]
    pub intervals: Vec<Arc<Interval>>,
}

impl Report {
    /// Of a run that is over. One with no ending was cut short, and so is incomplete.
    pub fn new(recording: &Recording) -> Self {
        Self::build(recording, &mut StackCache::default(), recording.meta.run.ending.is_none())
    }

    /// Of a run that goes on. With the same `stacks` each time, only new stacks are expanded.
    pub fn live(recording: &Recording, stacks: &mut StackCache) -> Self {
        Self::build(recording, stacks, false)
    }

    fn build(recording: &Recording, stacks: &mut StackCache, cut_short: bool) -> Self {
        stacks.update(&recording.tables);
        let calls = calls::calls(recording);
        let copies = work::copies(recording);
        let leaks = memory::leaks(recording, stacks);
        Self {
            schema: SCHEMA,
            run: Run::new(recording),
            processes: recording.meta.processes.values().map(Process::new).collect(),
            quality: Quality::new(recording, cut_short, &calls, &copies, &leaks),
            findings: findings::findings(&leaks, recording.meta.processes.len() > 1),
            calls,
            copies,
            kernels: work::kernels(recording),
            memory: Memory::new(recording),
            ledgers: memory::ledgers(recording),
            leaks,
            call_stacks: calls::call_stacks(recording, stacks),
            gpus: gpus::gpus(recording),
            nvml_absent: recording.meta.nvml_absent.clone(),
            overhead: Overhead::new(recording),
            events: Events::new(recording),
            intervals: recording.intervals.clone(),
        }
    }

    /// Whether any process has mapped a file with CUDA functions.
    pub fn has_cuda(&self) -> bool {
        !self.calls.is_empty() || self.processes.iter().any(|process| !process.libraries.is_empty())
    }

    /// Why the table of leaks is empty, if it is.
    pub fn why_no_leaks(&self) -> &'static str {
        match self.memory.spaces().map(|(_, usage)| usage.map(|usage| usage.allocs)) {
            [None, None, None] => "Unknown: without return probes, allocations cannot be matched with frees.",
            [Some(0), Some(0), Some(0)] => "No allocation was recorded.",
            _ => "None: every allocation that was recorded has been freed.",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tables for people
    #[default]
    Text,
    /// Everything, for scripts
    Json,
    /// One table, whose first column says what each row is
    Csv,
}

pub fn write(report: &Report, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Text => plain::write(report, &mut out),
        Format::Json => json::write(report, &mut out),
        Format::Csv => csv::write(report, &mut out),
    }?;
    out.flush()
}

/// A digest of about one screen, for the end of a live run.
pub fn write_summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    plain::write_summary(report, &mut out)?;
    out.flush()
}
