//! What a format is given.

use std::cell::OnceCell;

use super::{Choice, Error};
use crate::{
    model::{Recording, SingleCall},
    probes::api::Space,
    progress::Progress,
    report::{Measure, Report, Sample, Suppressions},
    text,
};

/// Progress is brought up to date once in this many calls.
const PROGRESS_STEP: u64 = 1 << 12;

#[derive(Default)]
pub struct Options<'a> {
    pub choice: Choice,
    pub suppressions: Suppressions,
    pub progress: Option<&'a Progress>,
}

pub(super) struct Input<'a> {
    pub recording: &'a Recording,
    pub choice: &'a Choice,
    options: &'a Options<'a>,
    report: OnceCell<Report>,
}

impl<'a> Input<'a> {
    pub fn new(recording: &'a Recording, options: &'a Options<'a>) -> Self {
        Self { recording, choice: &options.choice, options, report: OnceCell::new() }
    }

    pub fn report(&self) -> &Report {
        self.report.get_or_init(|| Report::suppressing(self.recording, &self.options.suppressions))
    }

    /// Printable sentences that every format must carry.
    pub fn caveats(&self) -> Vec<String> {
        self.report().caveats()
    }

    /// The single calls. Going through them moves the progress bar.
    pub fn calls(&self) -> impl Iterator<Item = SingleCall> {
        let calls = &self.recording.calls;
        calls.iter().zip(0..).map(|(call, done)| {
            if let Some(progress) = self.options.progress.filter(|_| done % PROGRESS_STEP == 0) {
                progress.set(done, calls.kept());
            }
            call
        })
    }

    /// Says that single calls are missing, if any are.
    pub fn dropped_calls(&self) -> Option<String> {
        let calls = &self.recording.calls;
        let gap = calls.gap_ns()?;
        Some(format!(
            "The capture keeps {} of {}: some or all are missing from {} to {}. --keep-calls all keeps them.",
            text::count(calls.kept()),
            text::counted(calls.kept().saturating_add(calls.dropped()), "single call"),
            text::duration(gap.start),
            text::duration(gap.end.min(self.recording.elapsed_ns()).max(gap.start)),
        ))
    }

    /// The chosen space, which was traced.
    pub fn space(&self) -> Result<Option<Space>, Error> {
        match self.choice.space {
            Some(space) if space.is_host() && !self.recording.meta.run.host => Err(Error::UntracedSpace(space.name())),
            space => Ok(space),
        }
    }

    /// The chosen measure, its samples in the chosen space, and all of its caveats.
    pub fn measured(&self) -> Result<(Measure, Vec<Sample<'_>>, Vec<String>), Error> {
        let (measure, space, report) = (self.choice.measure.unwrap_or_default(), self.space()?, self.report());
        if !measure.is_known(report) {
            return Err(Error::NoReturns);
        }
        if measure == Measure::Time && space.is_some() {
            return Err(Error::SpaceOfTime);
        }
        let own = measure.caveats(report).into_iter().map(|caveat| text::printable(&caveat).into_owned());
        Ok((measure, measure.samples(report, space), self.caveats().into_iter().chain(own).collect()))
    }
}
