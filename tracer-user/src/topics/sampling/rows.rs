//! How a report says that its run was sampled.

use serde::Serialize;

use super::saved::{self, Counted};
use crate::{model::Recording, text};

/// The floor of a process's tensors is known once a window, and a trend takes about this many.
const TREND_WINDOWS: u64 = 6;
/// A process was as good as traced throughout if its rests are less than this part of its windows.
const RESTING_PART: u64 = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Sampling {
    /// The windows that stand for a time without probes.
    pub windows: u64,
    /// The share of the processes' CPU time in which frequent calls were traced, since sampling began.
    pub traced_percent: f64,
    /// The error of the number of all frequent calls and tensors together.
    pub error_percent: Option<f64>,
}

pub(crate) fn is_sampled(recording: &Recording) -> bool {
    recording.total.sampling.values().any(|it| it.rest_ns != 0)
}

/// Names the processes that had too few windows for an estimate, and those that had too few for a trend.
pub(crate) fn notes(recording: &Recording) -> impl Iterator<Item = String> {
    // A process whose calls are cheap has one window, which lasts.
    let resting = |id| recording.total.sampling.get(&id).filter(|own| own.rest_ns > own.open_ns / RESTING_PART);
    let pids =
        |is_wanted: fn(&saved::Sampling) -> bool| recording.meta.pids_text(|id, _| resting(id).is_some_and(is_wanted));
    let unestimated = pids(|own| own.windows == 0 && own.estimates.is_empty()).map(|pids| {
        format!("PID {pids} had no window that could be measured, so its frequent calls are not estimated.")
    });
    let has_no_trend = |own: &saved::Sampling| {
        own.windows < TREND_WINDOWS && own.estimates.get(&Counted::Tensors).is_some_and(|it| it.seen != 0)
    };
    let unjudged = pids(has_no_trend).filter(|_| recording.meta.run.is_sampled).map(|pids| {
        format!(
            "PID {pids} had fewer than {TREND_WINDOWS} windows, so tensors that grow may still be called steady. Trace for \
             longer, or raise --max-overhead."
        )
    });
    unestimated.into_iter().chain(unjudged)
}

pub(crate) fn error_text(percent: f64) -> String {
    if percent < 10.0 { format!("±{percent:.1}%") } else { format!("±{}%", text::count(percent.ceil() as u64)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Process,
        target::{Pid, ProcessId},
    };

    #[test]
    fn too_few_windows_for_an_estimate_or_a_trend_are_said() {
        let notes_for = |rest_ns, windows, tensors: Option<u64>| {
            let mut recording = Recording::default();
            recording.meta.run.is_sampled = true;
            recording.meta.processes.insert(ProcessId(0), Process { pid: Pid(42), ..Default::default() });
            let estimate = |seen| (Counted::Tensors, saved::Estimate { seen, ..Default::default() });
            let estimates = tensors.into_iter().map(estimate).collect();
            let own = saved::Sampling { open_ns: 10, rest_ns, windows, estimates, ..Default::default() };
            recording.total.sampling.insert(ProcessId(0), own);
            Vec::from_iter(notes(&recording)).concat()
        };
        assert!(notes_for(90, 0, None).starts_with("PID 42 had no window"));
        assert!(notes_for(90, 5, Some(100)).starts_with("PID 42 had fewer than 6 windows"));
        assert_eq!(notes_for(90, 6, Some(100)), "", "there were enough windows");
        assert_eq!(notes_for(90, 1, Some(0)), "", "the process has no tensors");
        assert_eq!(notes_for(1, 1, Some(100)), "", "the process was traced nearly throughout");
    }
}
