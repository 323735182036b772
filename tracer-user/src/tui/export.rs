//! Writes what the screen shows to a file in the working folder.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
};

use clap::{ValueEnum, builder::PossibleValue};

use super::errand::Errand;
use crate::{
    export,
    model::Recording,
    probes::api::Space,
    report::{self, Report, Suppressions},
};

/// Exports within one second that get a name of their own.
const MAX_NAMESAKES: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Report(report::Format),
    Export(export::Format),
}

impl Format {
    pub fn all() -> impl Iterator<Item = Self> {
        let reports = report::Format::value_variants().iter().copied().map(Self::Report);
        reports.chain(export::Format::value_variants().iter().copied().map(Self::Export))
    }

    /// Its name and its help, as on the command line.
    pub fn value(self) -> PossibleValue {
        match self {
            Self::Report(format) => format.to_possible_value(),
            Self::Export(format) => format.to_possible_value(),
        }
        .unwrap_or_default()
    }

    fn extension(self) -> String {
        match self {
            Self::Report(report::Format::Text) => "txt".into(),
            Self::Report(_) => self.value().get_name().into(),
            Self::Export(format) => format.extension().into(),
        }
    }
}

/// Gives the name of the file, which is new and private, like a capture.
pub fn start(recording: Recording, suppressions: Suppressions, format: Format) -> Errand<String> {
    Errand::as_user(move || {
        let mut bytes = Vec::new();
        match format {
            Format::Report(format) => {
                report::write(&Report::suppressing(&recording, &suppressions), format, &mut bytes)?;
            }
            Format::Export(format) => {
                // The screen shows tensors in place of the segments of PyTorch's cache, and so does its export.
                let has_tensors = format.takes_space() && !recording.total.allocators.is_empty();
                let choice =
                    export::Choice { space: has_tensors.then_some(Space::Tensor), ..export::Choice::default() };
                let options = export::Options { choice, suppressions, ..export::Options::default() };
                export::write(&recording, format, &options, &mut bytes).map_err(io::Error::other)?;
            }
        }
        let pid = recording.meta.processes.values().next().map_or(0, |process| process.pid.0);
        let stem = format!("gputrace-{pid}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let (name, mut file) = create(&stem, &format.extension())
            .map_err(|error| io::Error::other(format!("{error}. Start gputrace in a folder that you can write to")))?;
        file.write_all(&bytes).inspect_err(|_| drop(fs::remove_file(&name)))?;
        Ok(name)
    })
}

fn create(stem: &str, extension: &str) -> io::Result<(String, File)> {
    for number in 1..=MAX_NAMESAKES {
        let name = if number == 1 { format!("{stem}.{extension}") } else { format!("{stem}-{number}.{extension}") };
        match File::options().write(true).create_new(true).mode(0o600).open(&name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((name, file?)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}
