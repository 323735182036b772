//! Writes what the screen shows to a file in the working folder.

use std::{fs::File, io, path::Path};

use clap::{ValueEnum, builder::PossibleValue};
use rustix::fs::Mode;

use super::errand::Errand;
use crate::{
    capture::draft::Draft,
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

/// Gives the name of the file, which is new and private, like a capture. It appears only once it is whole.
pub fn start(recording: Recording, suppressions: Suppressions, format: Format) -> Errand<String> {
    Errand::as_user(move || {
        let pid = recording.meta.processes.values().next().map_or(0, |process| process.pid.0);
        let stem = format!("gputrace-{pid}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let (mut file, mut draft) = Draft::for_path(Path::new(&stem), Mode::RUSR | Mode::WUSR)
            .map_err(|error| io::Error::other(format!("{error}. Start gputrace in a folder that you can write to")))?;
        match format {
            Format::Report(format) => {
                report::write(&Report::suppressing(&recording, &suppressions), format, &mut file)?;
            }
            Format::Export(format) => {
                // The screen shows tensors in place of the segments of PyTorch's cache, and so does its export.
                let has_tensors = format.takes_space() && !recording.total.allocators.is_empty();
                let choice =
                    export::Choice { space: has_tensors.then_some(Space::Tensor), ..export::Choice::default() };
                let options = export::Options { choice, suppressions, ..export::Options::default() };
                export::write(&recording, format, &options, &mut file).map_err(|error| match error {
                    // Its advice is about `-o`, which the UI does not have.
                    export::Error::Write(error) => error,
                    error => io::Error::other(error),
                })?;
            }
        }
        publish(&file, &mut draft, &stem, &format.extension())
    })
}

fn publish(file: &File, draft: &mut Draft, stem: &str, extension: &str) -> io::Result<String> {
    for number in 1..=MAX_NAMESAKES {
        let name = if number == 1 { format!("{stem}.{extension}") } else { format!("{stem}-{number}.{extension}") };
        match draft.add_as(file, name.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            added => return added.map(|()| name),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}
