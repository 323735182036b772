//! `gputrace report` and `gputrace export`: the commands that read a capture.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};

use super::{arguments::Suppress, ignore_closed_pipe};
use crate::{
    capture, export,
    report::{self, Report},
};

pub fn report(path: &Path, format: report::Format, suppress: &Suppress, output: Option<&Path>) -> Result<()> {
    let suppressions = suppress.load()?;
    let mut text = Vec::new();
    report::write(&Report::suppressing(&capture::read(path)?, &suppressions), format, &mut text)?;
    deliver(&text, output.unwrap_or(Path::new("-")), path)
}

pub fn export(path: &Path, format: export::Format, function: Option<&str>, output: &Path) -> Result<()> {
    let mut text = Vec::new();
    export::write(&capture::read(path)?, format, function, &mut text)?;
    deliver(&text, output, path)
}

/// The output is made whole first, so that a failure costs no file that was there.
fn deliver(text: &[u8], output: &Path, capture: &Path) -> Result<()> {
    if output == Path::new("-") {
        let mut stdout = io::stdout().lock();
        return ignore_closed_pipe(stdout.write_all(text).and_then(|()| stdout.flush()))
            .context("cannot write the output");
    }
    let identity = |path| fs::metadata(path).map(|meta| (meta.dev(), meta.ino())).ok();
    ensure!(identity(output) != identity(capture), "{} is the capture itself. Give -o another name", output.display());
    File::create(output).and_then(|mut file| ignore_closed_pipe(file.write_all(text))).with_context(|| {
        format!(
            "cannot write {}. Give -o a path in a folder that you can write to, with room to spare",
            output.display()
        )
    })
}
