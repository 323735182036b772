//! `gputrace report` and `gputrace export`: the commands that read a capture.

use std::path::Path;

use anyhow::Result;

use super::{
    arguments::Suppress,
    gate::Gate,
    output::{deliver, refuse_terminal, width},
    source::Source,
};
use crate::{
    export,
    progress::Progress,
    report::{self, Report},
};

/// Returns the status to exit with.
pub fn report(
    source: &Source,
    format: report::Format,
    all_frames: bool,
    gate: &Gate,
    suppress: &Suppress,
    output: Option<&Path>,
) -> Result<u8> {
    let suppressions = suppress.load()?;
    let recording = source.load()?;
    let progress = Progress::start("reporting");
    let mut report = Report::suppressing(&recording, &suppressions);
    report.all_frames = all_frames;
    drop(progress);
    let output = output.unwrap_or(Path::new("-"));
    deliver(output, &source.captures, "reporting", |out, _| {
        Ok(report::write_fitted(&report, format, width(output), out)?)
    })?;
    suppressions.unused([&report]).iter().for_each(super::say);
    gate.judge(&recording, &report)
}

pub fn export(
    source: &Source,
    format: export::Format,
    choice: export::Choice,
    suppress: &Suppress,
    output: &Path,
) -> Result<()> {
    refuse_terminal(format, output)?;
    let (suppressions, recording) = (suppress.load()?, source.load()?);
    let mut notices = Vec::new();
    deliver(output, &source.captures, "exporting", |out, progress| {
        let options = export::Options { choice, suppressions, progress: Some(progress) };
        notices = export::write_with_notices(&recording, format, &options, out)?;
        Ok(())
    })?;
    notices.iter().for_each(super::say);
    Ok(())
}
