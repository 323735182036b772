//! Exports HdrHistogram's interval log: a line per interval and function, tagged with the function's name.

use std::{
    io::{self, Write},
    time::Duration,
};

use hdrhistogram::{
    Histogram,
    serialization::{
        V2DeflateSerializer,
        interval_log::{IntervalLogWriterBuilder, IntervalLogWriterError, Tag},
    },
};

use super::{
    Error, Input,
    latencies::{Latencies, calls_by_name, comment, tag},
};
use crate::model::{Recording, SIGNIFICANT_DIGITS};

pub(super) fn write(input: &Input<'_>, mut output: &mut dyn Write) -> Result<(), Error> {
    let (latencies, recording) = (Latencies::new(input)?, input.recording);
    writeln!(output, "#[Histogram log format version 1.3]")?;
    latencies.write_caveats(output)?;
    if has_merged_intervals(recording) {
        comment(output, "Intervals differ in length: a long run merges its old ones. No call is dropped by that.")?;
    }
    let started = Duration::from_nanos(recording.meta.run.started_unix_ns.try_into().unwrap_or(0)).as_secs_f64();
    writeln!(output, "#[StartTime: {started:.3} (seconds since epoch)]")?;
    writeln!(output, "#[BaseTime: {started:.3} (seconds since epoch)]")?;
    writeln!(output, r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#)?;

    // All lines have one range, because Python's histograms do not grow: any of them can then be added to any other.
    let highest = latencies.functions.values().map(|stats| stats.latency.histogram().max()).fold(2, u64::max);
    let mut histogram = Histogram::<u64>::new_with_max(highest, SIGNIFICANT_DIGITS).map_err(io::Error::other)?;
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new().begin_log_with(&mut output, &mut serializer)?;
    for interval in &recording.intervals {
        let (start, length) = (Duration::from_nanos(interval.start_ns), Duration::from_nanos(interval.duration_ns()));
        for (name, stats) in calls_by_name(interval) {
            if !latencies.functions.contains_key(name) || stats.latency.count() == 0 {
                continue;
            }
            histogram.reset();
            stats.latency.buckets().for_each(|(ns, count)| histogram.saturating_record_n(ns, count));
            log.write_histogram(&histogram, start, length, Tag::new(&tag(name))).map_err(|error| match error {
                IntervalLogWriterError::IoError(error) => error,
                IntervalLogWriterError::SerializeError(error) => io::Error::other(error),
            })?;
        }
    }
    Ok(())
}

/// Whether some intervals are much longer than others. The last is left out, because the end of the run cuts it short.
fn has_merged_intervals(recording: &Recording) -> bool {
    let lengths =
        recording.intervals.iter().rev().skip(1).filter(|it| !it.is_gap()).map(|interval| interval.duration_ns());
    lengths.clone().min().zip(lengths.max()).is_some_and(|(shortest, longest)| longest - shortest > shortest / 4 * 3)
}
