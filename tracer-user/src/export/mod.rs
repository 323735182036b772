//! A recording in the formats of other tools, a file per format.

mod caveats;
mod hdr;
mod hgrm;
mod selection;

use std::io;

use self::selection::Selection;
use crate::model::Recording;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// HdrHistogram interval log, tagged by function, in nanoseconds
    Hdr,
    /// HdrHistogram percentile distribution of each function, in nanoseconds
    Hgrm,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the capture holds no CUDA calls, so there are no latencies; record while the program is using the GPU")]
    NoCalls,
    #[error(
        "the capture has no latencies for {0}, because no return was recorded; record again without --entry-only, \
         and see the notes of `gputrace report`"
    )]
    NoLatencies(String),
    #[error("the capture has no calls of {name}; choose one of: {}", present.join(", "))]
    UnknownFunction { name: String, present: Vec<String> },
    #[error("cannot write the export: {0}; choose another place with -o")]
    Write(io::Error),
}

/// Fails as [`write`] would for any reason but its output, so that no file need be created for nothing.
pub fn check(recording: &Recording, format: Format, function: Option<&str>) -> Result<(), Error> {
    match format {
        Format::Hdr | Format::Hgrm => Selection::new(recording, function).map(drop),
    }
}

/// Writes every function, or only the one named.
pub fn write(
    recording: &Recording,
    format: Format,
    function: Option<&str>,
    output: &mut dyn io::Write,
) -> Result<(), Error> {
    let selection = Selection::new(recording, function)?;
    let written = match format {
        Format::Hdr => hdr::write(&selection, output),
        Format::Hgrm => hgrm::write(&selection, output),
    };
    written.and_then(|()| output.flush()).map_err(Error::Write)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use super::*;
    use crate::{
        capture::fixtures::{recording, run, tick},
        model::Note,
    };

    fn text(recording: &Recording, format: Format, function: Option<&str>) -> String {
        let mut output = Vec::new();
        write(recording, format, function, &mut output).unwrap();
        String::from_utf8(output).unwrap()
    }

    /// The tag, start and maximum of each histogram in a log.
    fn histograms(log: &str) -> Vec<(String, u64, f64)> {
        let entries = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(line) => Some((line.tag()?.to_string(), line.start_timestamp().as_secs(), line.max())),
            _ => None,
        });
        entries.collect()
    }

    #[test]
    fn the_log_has_a_histogram_per_function_and_interval() {
        let recording =
            recording(&[tick(0, "a", &[5, 900]), tick(1, "b", &[0]), tick(2, "a", &[]), tick(3, "a", &[7])]);
        let all = [("a".into(), 0, 900.0), ("b".into(), 1, 0.0), ("a".into(), 3, 7.0)];
        assert_eq!(histograms(&text(&recording, Format::Hdr, None)), all);
        assert_eq!(histograms(&text(&recording, Format::Hdr, Some("b"))), all[1..2]);
    }

    #[test]
    fn the_distribution_is_in_the_standard_layout() {
        let text = text(&recording(&run(&[vec![100], vec![300]])), Format::Hgrm, None);
        for line in [
            "# cudaMalloc",
            "       Value     Percentile TotalCount 1/(1-Percentile)",
            "     100.000 0.500000000000          1           2.00",
            "     300.000 1.000000000000          2",
            "#[Mean    =      200.000, StdDeviation   =      100.000]",
            "#[Max     =      300.000, Total count    =            2]",
        ] {
            assert!(text.lines().any(|written| written == line), "{line:?} is not in\n{text}");
        }
    }

    #[test]
    fn names_and_notes_cannot_break_a_format() {
        let mut recording = recording(&[tick(0, "a, b\nx%", &[1]), tick(1, "", &[u64::MAX])]);
        recording.meta.run.started_unix_ns = -1;
        recording.meta.notes.push(Note { text: "one\rx\nx\u{2028}x".into(), missed_calls: true });
        let tags: Vec<_> = histograms(&text(&recording, Format::Hdr, None)).into_iter().map(|line| line.0).collect();
        assert_eq!(tags, ["a%2C%20b%0Ax%25", "%"]);
        for format in [Format::Hdr, Format::Hgrm] {
            let text = text(&recording, format, None);
            assert!(text.contains("# Incomplete: one"));
            assert!(!text.split(['\n', '\r', '\u{2028}']).any(|line| line.starts_with('x')), "{text}");
        }
    }

    #[test]
    fn huge_counts_are_written_out() {
        let mut delta = tick(0, "a", &[]);
        let counts = BTreeMap::from([(1, 1 << 61), (2, 1), (1 << 59, 1)]);
        delta.intervals[0].calls.values_mut().for_each(|stats| stats.latency = counts.clone().into_iter().collect());
        let recording = recording(&[delta]);
        assert!(text(&recording, Format::Hgrm, None).contains("Total count    = 2305843009213693954]"));
        assert_eq!(histograms(&text(&recording, Format::Hdr, None)).len(), 1);
    }

    #[test]
    fn lost_calls_are_owned_up_to() {
        let mut deltas = run(&[vec![1]]);
        deltas[0].intervals[0].quality.lost_events = 3;
        deltas[0].intervals[0].calls.values_mut().for_each(|stats| stats.count = 4);
        let text = text(&recording(&deltas), Format::Hdr, None);
        assert!(text.contains("3 events were lost") && text.contains("cudaMalloc: 1 of 4 calls"), "{text}");
    }

    #[test]
    fn nothing_to_export_is_an_error_that_says_why() {
        let error = |recording: &Recording, name| check(recording, Format::Hdr, name).unwrap_err().to_string();
        assert!(error(&Recording::default(), None).contains("no CUDA calls"));
        assert!(error(&recording(&[tick(0, "a", &[])]), None).contains("--entry-only"));
        let mixed = recording(&[tick(0, "a", &[1]), tick(1, "b", &[1]), tick(2, "c", &[])]);
        assert!(error(&mixed, Some("c")).contains("no latencies for c"));
        assert!(error(&mixed, Some("d")).ends_with("one of: a, b"));
    }
}
