//! Writes each thread's regions and in-flight call, and the user's marks.

use std::{cmp::Reverse, collections::BTreeMap, io};

use super::{
    threads::Threads,
    trace::Trace,
    track_group::{Overlap, TrackGroup},
};
use crate::{
    model::{Recording, RegionKind, Span},
    report::Report,
    text,
};

pub fn write(recording: &Recording, trace: &mut Trace<'_>, threads: &mut Threads<'_>) -> io::Result<()> {
    let tables = &recording.tables.regions;
    let open = tables.underway.iter().flat_map(|(process, underway)| {
        underway.regions.iter().map(|open| {
            let (thread, region, start_ns) = (open.thread, open.region, open.start_ns);
            (Span { process: *process, thread, region, start_ns, duration_ns: open.age_ns }, " (still open)")
        })
    });
    let mut spans: Vec<_> = tables.spans.values().map(|span| (*span, "")).chain(open).collect();
    spans.sort_by_key(|(span, _)| (span.start_ns, Reverse(span.duration_ns)));
    let mut tracks = BTreeMap::new();
    for (span, suffix) in spans {
        let Some(region) = tables.paths.get(&span.region) else { continue };
        let (name, overlap) = match region.kind {
            RegionKind::Interval => ("Start/end ranges", Overlap::Concurrent),
            _ => ("Regions", Overlap::Nests),
        };
        let group = (tracks.entry((span.process, span.thread, name)))
            .or_insert_with(|| TrackGroup::new(name.into(), threads.thread(trace, span.process, span.thread)));
        let end_ns = span.start_ns.saturating_add(span.duration_ns);
        let track = group.track(trace, span.start_ns, end_ns, overlap);
        let title = trace.title("region", &format!("{}{suffix}", region.name));
        trace.slice(track, title, span.start_ns, (region.kind != RegionKind::Mark).then_some(end_ns))?;
    }
    in_flight(recording, trace, threads)?;
    let mut track = None;
    for (number, mark) in &tables.marks {
        let track = *track.get_or_insert_with(|| trace.named_track("Marks", None));
        let title = trace.title("mark", &format!("mark {number}"));
        trace.slice(track, title, mark.at_ns, None)?;
    }
    Ok(())
}

/// Writes the calls that had not returned. Only a call's age is known, so it is drawn up to the end of the run.
fn in_flight(recording: &Recording, trace: &mut Trace<'_>, threads: &mut Threads<'_>) -> io::Result<()> {
    let end_ns = recording.elapsed_ns();
    for (process, underway) in &recording.tables.regions.underway {
        for call in &underway.calls {
            let thread = threads.thread(trace, *process, call.thread);
            let (track, title) =
                (trace.named_track("In flight", Some(thread)), trace.title("in flight", &call.function.name));
            trace.slice(track, title, end_ns.saturating_sub(call.age_ns), Some(end_ns))?;
        }
    }
    Ok(())
}

pub fn caveat(recording: &Recording, report: &Report) -> Option<String> {
    let passes = report.regions.iter().map(|region| region.count).fold(0, u64::saturating_add);
    let kept = recording.tables.regions.spans.len() as u64;
    (kept < passes)
        .then(|| format!("Of {} that ended, only {} are shown.", text::counted(passes, "region"), text::count(kept)))
}
