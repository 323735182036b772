//! What every format is given: the recording, its report, the user's choices, and the caveats that go with them.

use std::cell::{OnceCell, RefCell};

use super::{Choice, Error};
use crate::{
    model::{Recording, SingleCall},
    probes::api::Space,
    progress::Progress,
    report::{Backend, Measure, Report, SEGMENTS, Sample, Suppressions, Tensors},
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
    notices: RefCell<Vec<String>>,
}

impl<'a> Input<'a> {
    pub fn new(recording: &'a Recording, options: &'a Options<'a>) -> Self {
        Self { recording, choice: &options.choice, options, report: OnceCell::new(), notices: RefCell::default() }
    }

    /// Keeps a caveat to be printed too, and returns it.
    pub fn notice(&self, caveat: String) -> String {
        self.notices.borrow_mut().push(caveat.clone());
        caveat
    }

    pub fn into_notices(self) -> Vec<String> {
        let unused = self.report.get().map(|report| self.options.suppressions.unused([report]));
        self.notices.into_inner().into_iter().chain(unused.unwrap_or_default()).collect()
    }

    pub fn tensors(&self) -> Result<&Tensors, Error> {
        self.report().tensors.as_ref().ok_or(Error::NoTensors)
    }

    pub fn report(&self) -> &Report {
        self.report.get_or_init(|| Report::suppressing(self.recording, &self.options.suppressions))
    }

    /// Returns the sentences that every format must carry. They have no control characters.
    pub fn caveats(&self) -> Vec<String> {
        self.report().caveats()
    }

    /// Yields the individual calls that the capture keeps, and moves the progress bar as it goes.
    pub fn calls(&self) -> impl Iterator<Item = SingleCall> {
        let calls = &self.recording.calls;
        calls.iter().zip(0..).map(|(call, done)| {
            if let Some(progress) = self.options.progress.filter(|_| done % PROGRESS_STEP == 0) {
                progress.set(done, calls.kept());
            }
            call
        })
    }

    /// Returns a caveat if the capture has dropped some individual calls.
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

    /// Returns the chosen memory space, or fails if that was not traced.
    pub fn space(&self) -> Result<Option<Space>, Error> {
        match self.choice.space {
            Some(space) if space.is_host() && !self.recording.meta.run.host => Err(Error::UntracedSpace(space.name())),
            Some(Space::Tensor) => self.tensors().map(|_| Some(Space::Tensor)),
            space => Ok(space),
        }
    }

    /// Returns what the reader of an export of memory must know of the chosen space. `is_empty` says that it has no
    /// bytes.
    pub fn space_caveats(&self, is_empty: bool) -> Vec<String> {
        let (report, space) = (self.report(), self.choice.space);
        let mut notices = Vec::new();
        if report.has_cached_tensors() && matches!(space, None | Some(Space::Device)) {
            notices.push(format!("{SEGMENTS} --space tensor has the lines that hold the tensors."));
        }
        if let Some(space) = space.filter(|_| is_empty) {
            notices
                .push(format!("The export has no bytes: no stack has any of this measure in {} memory.", space.name()));
        }
        let is_uncached = report.tensors.iter().flat_map(|it| &it.allocators).any(|it| it.backend != Backend::Caching);
        if is_uncached
            && space == Some(Space::Tensor)
            && matches!(self.choice.measure, Some(Measure::Peak | Measure::Allocated))
        {
            notices
                .push("Without PyTorch's cache, the peak and the allocated bytes are only in --space device.".into());
        }
        let tensors = report.tensors.as_ref().filter(|_| space == Some(Space::Tensor));
        notices.into_iter().map(|it| self.notice(it)).chain(tensors.map(Tensors::caveat)).collect()
    }

    /// Returns the chosen measure, its samples in the chosen space, and all of its caveats.
    pub fn measured(&self) -> Result<(Measure, Vec<Sample<'_>>, Vec<String>), Error> {
        let (measure, space, report) = (self.choice.measure.unwrap_or_default(), self.space()?, self.report());
        if !measure.is_known(report) {
            return Err(match measure {
                Measure::Cpu | Measure::OffCpu => Error::NoProfile,
                Measure::Gaps => Error::NoGaps,
                _ => Error::NoReturns,
            });
        }
        if measure.is_time() && space.is_some() {
            return Err(Error::SpaceOfTime);
        }
        let own = measure.caveats(report).into_iter().map(|caveat| text::printable(&caveat).into_owned());
        let samples = measure.samples(report, space);
        let is_empty = samples.iter().all(|sample| sample.value == 0);
        let of_space = if measure.is_time() { Vec::new() } else { self.space_caveats(is_empty) };
        // A clean run has nothing outstanding, so this is said only in the file. A space that was asked for has a notice.
        let blank = (is_empty && space.is_none()).then(|| "No stack has any of this measure.".to_owned());
        Ok((measure, samples, of_space.into_iter().chain(blank).chain(self.caveats()).chain(own).collect()))
    }
}
