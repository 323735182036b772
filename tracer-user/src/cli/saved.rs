//! `gputrace report` and `gputrace export`: the commands that read a capture.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::{
    gate::Gate,
    output::{deliver, refuse_terminal, width},
    source::{Source, Suppress},
};
use crate::{
    export,
    progress::Progress,
    report::{self, Report},
};

#[derive(Args)]
pub struct ReportArguments {
    #[arg(long, value_enum, default_value = "text")]
    format: report::Format,
    /// In text, show every frame of a stack instead of folding those of frameworks
    #[arg(long)]
    all_frames: bool,
    #[command(flatten)]
    gate: Gate,
    #[command(flatten)]
    suppress: Suppress,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

#[derive(Args)]
pub struct ExportArguments {
    #[arg(long, value_enum)]
    format: export::Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    choice: export::Choice,
    #[command(flatten)]
    suppress: Suppress,
    #[command(flatten)]
    source: Source,
}

/// Writes the report, and returns the status to exit with.
pub fn report(ReportArguments { format, all_frames, gate, suppress, output, source }: ReportArguments) -> Result<u8> {
    let suppressions = suppress.load()?;
    let recording = source.load()?;
    let progress = Progress::start("reporting");
    let mut report = Report::suppressing(&recording, &suppressions);
    report.all_frames = all_frames;
    drop(progress);
    let output = output.as_deref().unwrap_or(Path::new("-"));
    deliver(output, &source.captures, "reporting", |out, _| {
        Ok(report::write_fitted(&report, format, width(output), out)?)
    })?;
    suppressions.unused([&report]).iter().for_each(super::say);
    gate.judge(&recording, &report)
}

pub fn export(ExportArguments { format, output, choice, suppress, source }: ExportArguments) -> Result<()> {
    refuse_terminal(format, &output)?;
    let (suppressions, recording) = (suppress.load()?, source.load()?);
    ensure!(
        !recording.meta.run.is_dump,
        "a dump has no calls or allocations to export. `gputrace report` gives its tables as JSON or CSV"
    );
    let mut notices = Vec::new();
    deliver(&output, &source.captures, "exporting", |out, progress| {
        let options = export::Options { choice, suppressions, progress: Some(progress) };
        notices = export::write_with_notices(&recording, format, &options, out)?;
        Ok(())
    })?;
    notices.iter().for_each(super::say);
    Ok(())
}
