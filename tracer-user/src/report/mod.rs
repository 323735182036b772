//! The one view derived from a recording, and the formats it is written in.
//!
//! Sizes are bytes and times nanoseconds. What is unknown is `None`, never 0. Names are as the target gave them:
//! whatever shows them passes them through [`crate::text::printable`].

mod build;
mod contents;
mod csv;
pub mod diff;
mod figures;
mod findings;
#[cfg(test)]
pub(crate) mod fixture;
mod html;
mod json;
pub(crate) mod lines;
mod plain;
mod profile;
mod quality;
mod run;
mod series;
mod shown;
mod stacks;
mod suppress;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

use std::io::{self, BufWriter, Write};

pub use self::{
    contents::{HOST_TIME, Report},
    figures::{Bucket, UNKNOWN, Unit, bandwidth_text, json_name, or_unknown},
    findings::finding::{Finding, FindingKind},
    profile::flame::{Flame, FlameNode, FrameKind, Label},
    profile::{Measure, Sample},
    quality::Quality,
    run::{Overhead, Run},
    series::{Point, Series, Subject},
    stacks::{cache::StackCache, frame::Frame, place::Place, pools::Pool, stack::Shown, stack::Stack},
    suppress::Suppressions,
    tables::inert,
};
pub(crate) use self::{
    figures::{counter_notes, groups, joined, known_bytes, median, number_text, size_text},
    findings::case::{Case, LEAST_NS, SETTLED_NS, costliest_stack, with_hint},
    findings::{finding::Stake, table::FINDINGS},
    run::{is_entry_only, is_from_start, knows_own_times, pid},
    shown::SEGMENTS,
    stacks::{folding::StackLine, frame::without_parameters, pools::Role, stack::place_text},
};
pub use crate::topics::{
    calls::rows::slow::{DeviceState, SlowCall},
    calls::rows::{Call, CallStack, ErrorCode, Event, Events},
    copies::rows::{Copies, Transfer},
    devices::rows::reconciliation::{Balance, BalancePoint, Reconciliation},
    devices::rows::{Gpu, Reading, metric_label, metric_text, ordinals::CudaDevice},
    failures::rows::diagnosis::{Cause, Diagnosis},
    failures::rows::{BadFree, Failures, OutOfMemory},
    gpu_timing::rows::{GpuKind, GpuRow, GpuTiming},
    handles::rows::{Handles, SuppressedHandles},
    kernels::rows::graphs::{Graph, Recorded, StreamCaptures},
    kernels::rows::{Kernel, StreamLaunches, resources::Cubin},
    memory::rows::churn::{Churn, Peak},
    memory::rows::leak::{Leak, LeakId},
    memory::rows::origin::{Holder, Origin},
    memory::rows::scan::{Class, ClassTotal, Scan, Skipped},
    memory::rows::{Ledger, Memory, Usage, leaks::Suppressed},
    pools::rows::{StreamPool, VirtualMemory},
    processes::rows::Process,
    processes::rows::counters::{Activity, CountersPoint, Extent, ProcessCounters},
    processes::rows::ranks::{Rank, Ranks, Standout},
    regions::rows::marks::{Growth, Mark, grown_since_mark},
    regions::rows::tree::{Durations, Task, TaskKind},
    regions::rows::waits::{InFlight, Wait},
    regions::rows::{Region, RegionMemory, holders_by_region},
    tensors::rows::{Allocator, Backend, Tensors, picture::Picture},
};
pub(crate) use crate::topics::{kernels::rows::extent_text, memory::rows::floor, processes::rows::children};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tables for people
    #[default]
    Text,
    /// Everything, for scripts
    Json,
    /// One table, whose first column says what each row is
    Csv,
    /// One page with charts and flame graphs, which needs no network
    Html,
}

pub fn write(report: &Report, format: Format, out: &mut dyn Write) -> io::Result<()> {
    write_fitted(report, format, lines::FILE_WIDTH, out)
}

/// As [`write()`], with text in lines of at most `width` columns.
pub(crate) fn write_fitted(report: &Report, format: Format, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Text => plain::write(report, &mut lines::Lines { out: &mut out, width }),
        Format::Json => json::write(report, &mut out),
        Format::Html => html::write(report, &mut out),
        Format::Csv => csv::write(report, &mut out),
    }?;
    out.flush()
}

/// A digest of about one screen, for the end of a live run.
pub fn write_summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_fitted_summary(report, lines::FILE_WIDTH, out)
}

pub(crate) fn write_fitted_summary(report: &Report, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    plain::write_summary(report, &mut lines::Lines { out: &mut out, width })?;
    out.flush()
}
