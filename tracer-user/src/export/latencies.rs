//! What the two HdrHistogram formats share: the chosen functions, and the comments that qualify their latencies.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    io::{self, Write},
};

use super::{Error, Input};
use crate::{
    model::{CallStats, Interval, Merge},
    text,
};

pub(super) struct Latencies<'a> {
    input: &'a Input<'a>,
    /// The totals of each chosen function. There is at least one, and each has latencies.
    pub functions: BTreeMap<&'a str, CallStats>,
}

impl<'a> Latencies<'a> {
    pub fn new(input: &'a Input<'a>) -> Result<Self, Error> {
        let (called, only) = (calls_by_name(&input.recording.total), input.choice.function.as_deref());
        if called.is_empty() {
            return Err(Error::NoCalls);
        }
        let was_called = only.is_some_and(|name| called.contains_key(name));
        let mut functions: BTreeMap<_, _> = called.into_iter().filter(|(_, stats)| stats.latency.count() > 0).collect();
        if functions.is_empty() {
            return Err(Error::NoLatencies("any function".into()));
        }
        match only {
            None => {}
            Some(only) if functions.contains_key(only) => functions.retain(|name, _| *name == only),
            Some(only) if was_called => return Err(Error::NoLatencies(tag(only))),
            Some(only) => {
                let present = functions.into_keys().map(tag).collect();
                return Err(Error::UnknownFunction { name: tag(only), present });
            }
        }
        Ok(Self { input, functions })
    }

    pub fn write_caveats(&self, output: &mut dyn Write) -> io::Result<()> {
        let (meta, quality) = (&self.input.recording.meta, &self.input.recording.total.quality);
        let mut say = |text: &str| comment(output, text);
        say("gputrace: latency of outermost CUDA calls over all processes, in nanoseconds.")?;
        self.input.caveats().iter().try_for_each(|caveat| say(caveat))?;
        say("This is host time, not GPU time: an asynchronous call returns before its work is done.")?;
        say(&match meta.run.probe_cost.and_then(|cost| cost.inside_ns) {
            Some(ns) => {
                format!("About {ns} ns of each value is the probe's own, and more if the call has nested calls.")
            }
            None => "Each value includes some of the probe's own time, which was not measured.".into(),
        })?;
        if quality.lost_events != 0 {
            say(&format!("Incomplete: {} events were lost, and are in no histogram.", quality.lost_events))?;
        }
        for (name, stats) in &self.functions {
            let timed = stats.latency.count();
            if timed < stats.count {
                say(&format!("{}: {timed} of {} calls have a latency.", tag(name), stats.count))?;
            }
        }
        Ok(())
    }
}

/// Writes a comment of one line, whatever the text. The space keeps it from being taken for a directive such as
/// `#[StartTime: ...]`.
pub(super) fn comment(output: &mut dyn Write, text: &str) -> io::Result<()> {
    writeln!(output, "# {}", text::printable(text))
}

/// Adds up each function's calls over all processes.
pub(super) fn calls_by_name(interval: &Interval) -> BTreeMap<&str, CallStats> {
    let mut functions = BTreeMap::<&str, CallStats>::new();
    for ((_, function), stats) in &interval.calls {
        functions.entry(&function.name).or_default().absorb(stats);
    }
    functions
}

/// Encodes a name as one word without commas. Percent-encoding keeps different names apart, and leaves CUDA's as they
/// are.
pub(super) fn tag(name: &str) -> String {
    let mut tag = String::from(if name.is_empty() { "%" } else { "" });
    for byte in name.bytes() {
        if byte.is_ascii_graphic() && !b",%".contains(&byte) {
            tag.push(byte.into());
        } else {
            write!(tag, "%{byte:02X}").expect("a string takes any text");
        }
    }
    tag
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use crate::{
        capture::fixtures::{recording, run, tick},
        export::{Format, tests::as_text},
        model::{Note, Recording},
    };

    fn text(recording: &Recording, format: Format, function: Option<&str>) -> String {
        as_text(recording, format, function).unwrap()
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
            assert!(text.contains("# Incomplete: ") && text.contains(r"# one\rx\nx"));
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
        let error = |recording: &Recording, name| as_text(recording, Format::Hdr, name).unwrap_err().to_string();
        assert!(error(&Recording::default(), None).contains("no CUDA calls"));
        assert!(error(&recording(&[tick(0, "a", &[])]), None).contains("--entry-only"));
        let mixed = recording(&[tick(0, "a", &[1]), tick(1, "b", &[1]), tick(2, "c", &[])]);
        assert!(error(&mixed, Some("c")).contains("no latencies for c"));
        assert!(error(&mixed, Some("d")).ends_with("one of: a, b"));
    }
}
