//! `gputrace selftest`: runs small workloads on this machine's driver, traces them, and compares the reports with what
//! the workloads know.
//!
//! This process never calls the driver, which may hang or crash. Each workload and each tracer is a child with a
//! deadline.

mod job;
mod query;
mod rig;
#[allow(unsafe_code, reason = "each subject has a workload, which calls the CUDA driver as a C program would")]
mod subjects;
mod table;
#[allow(unsafe_code, reason = "workloads call the CUDA driver as a C program would")]
mod workload;

use std::{
    ffi::OsString,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

pub use self::table::Table;
use self::{
    rig::{Rig, Toolkit},
    subjects::SUBJECTS,
};
use crate::{probes, text};

/// The hidden subcommand that runs a workload.
pub const WORKLOAD_COMMAND: &str = "selftest-workload";
const MIB: u64 = 1 << 20;

pub struct Options {
    /// The subjects to check. If it is empty, all are.
    pub only: Vec<String>,
    /// The time that each subject may take.
    pub timeout: Duration,
    /// The folder that gets the captures.
    pub keep: Option<PathBuf>,
    pub python: Option<PathBuf>,
    pub nvml_library: Option<PathBuf>,
    pub cupti_library: Option<PathBuf>,
}

/// Something that a check needs is not on this machine. That is neither a pass nor a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Absent(String);

fn absent<T>(reason: impl ToString) -> Result<T> {
    Err(Absent(reason.to_string()).into())
}

/// Runs the workload that `words` name, and returns the status to exit with. The process must have one thread.
pub fn run_workload(words: &[OsString]) -> Result<u8> {
    workload::main(words, subjects::find_workload)
}

pub fn subject_names() -> impl Iterator<Item = &'static str> {
    SUBJECTS.iter().map(|subject| subject.name)
}

/// Checks the chosen subjects, and calls `announce` as each begins. It fails only if nothing can be checked.
pub fn run(options: &Options, announce: impl Fn(&str)) -> Result<Table> {
    let started = Instant::now();
    let mut rig = Rig::new(options)?;
    // Without persistence mode, the driver sets the GPU up anew for each process unless another has it open.
    let mut holder = rig.start(&rig.own("machine"))?;
    rig.machine = holder.next().map_err(|cause| {
        anyhow!(
            "no GPU to check: {cause:#}. Run this where nvidia-smi lists one (in Docker, with --gpus all), and keep \
             LD_LIBRARY_PATH under sudo if the driver needs it"
        )
    })?;
    rig.toolkit = Toolkit::find(&rig)?;

    let mut table = Table::new(query::shown(&rig.machine["name"]));
    table.of("machine", |table| {
        table.note("Linux", probes::kernel::release());
        subjects::machine::describe(table, &rig.machine);
        Ok(())
    });
    let chosen =
        SUBJECTS.iter().filter(|it| options.only.is_empty() || options.only.iter().any(|name| name == it.name));
    if chosen.clone().any(|subject| subject.traces) {
        rig.begin("tracing");
        let works = rig.try_tracing();
        rig.can_trace = works.is_ok();
        table.of("tracing", |table| {
            let found = works.map_or_else(|error| format!("{error:#}"), |()| "yes".into());
            table.equal("BPF programs load, and probes fire", "yes", found);
            Ok(())
        });
    }
    for subject in chosen {
        announce(subject.name);
        rig.begin(subject.name);
        table.of(subject.name, |table| (subject.check)(table, &rig));
    }
    table.of("selftest", |table| {
        table.note("time", text::duration(started.elapsed().as_nanos() as u64));
        if let Some(bytes) = rig.peak_bytes() {
            table.note("the most device memory in a trace", text::bytes(bytes));
        }
        Ok(())
    });
    Ok(table)
}
