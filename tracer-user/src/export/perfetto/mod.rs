//! Exports a Perfetto trace: the calls and regions of each thread, GPU work, and a counter for each series. Time 0 is
//! the run's start.

mod gpu;
mod regions;
mod samples;
mod schema;
mod threads;
mod trace;
mod track_group;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use rustc_hash::FxHashMap;

use self::{
    schema::{CounterDescriptor, TrackDescriptor},
    threads::Threads,
    trace::{Table, Trace, Value},
};
use super::{Error, Input};
use crate::{
    probes::api,
    report::{Frame, HOST_TIME, Series, StackCache, Subject, Unit},
};

/// How many frames of a call's stack its slice shows, from the program's own innermost one.
const FRAMES: usize = 16;

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (mut trace, mut threads) = (Trace::new(output), Threads::new(input.recording));
    for process in input.recording.meta.processes.keys() {
        threads.process(&mut trace, *process);
    }
    caveats(input, &mut trace)?;
    counters(input, &mut trace)?;
    regions::write(input.recording, &mut trace, &mut threads)?;
    samples::write(input.recording, &mut trace, &mut threads)?;
    let launches = gpu::write(input.recording, &mut trace, &mut threads)?;
    calls(input, &mut trace, &mut threads, &launches)?;
    Ok(trace.flush()?)
}

/// Writes each caveat as a slice over the time to which it applies, so that it is read with the timeline.
fn caveats(input: &Input<'_>, trace: &mut Trace<'_>) -> io::Result<()> {
    let (track, end_ns) = (trace.named_track("Caveats", None), input.recording.elapsed_ns());
    let dropped = [gpu::caveat(input.recording), regions::caveat(input.recording, input.report())];
    for caveat in input.caveats().into_iter().chain([HOST_TIME.into()]).chain(dropped.into_iter().flatten()) {
        let title = trace.title("caveat", &caveat);
        trace.slice(track, title, 0, Some(end_ns))?;
    }
    if let Some((caveat, gap)) = input.dropped_calls().zip(input.recording.calls.gap_ns()) {
        let (track, title) = (trace.named_track("Calls not kept", None), trace.title("caveat", &caveat));
        trace.slice(track, title, gap.start, Some(gap.end.min(end_ns)))?;
    }
    let mut gaps = input.recording.intervals.iter().filter(|interval| interval.is_gap()).peekable();
    if gaps.peek().is_some() {
        let (track, title) =
            (trace.named_track("Not traced", None), trace.title("caveat", "No capture covers this time"));
        gaps.try_for_each(|gap| trace.slice(track, title, gap.start_ns, Some(gap.end_ns)))?;
    }
    Ok(())
}

fn counters(input: &Input<'_>, trace: &mut Trace<'_>) -> io::Result<()> {
    let mut groups = BTreeMap::new();
    // A counter cannot have a break, so it drops to 0 just after the start of a gap between merged captures.
    let gaps = input.recording.intervals.iter().filter(|interval| interval.is_gap());
    let breaks: Vec<_> = gaps.map(|gap| gap.start_ns.saturating_add(1)).collect();
    for series in Series::all(input.report()) {
        let group = match &series.subject {
            Subject::Memory(_) => "Memory".into(),
            Subject::Calls(_) => "Call rates".into(),
            Subject::Copies(_) => "Copies".into(),
            Subject::Gpu(index) => format!("GPU {index} (NVML)"),
            Subject::Process(pid, _) => format!("Process {pid}"),
            Subject::Run | Subject::Machine(_) => "Run".into(),
            Subject::Tensors | Subject::Allocator(..) => "Tensors (inside device memory)".into(),
        };
        let parent_uuid = groups.entry(group).or_insert_with_key(|name| trace.named_track(name, None)).0;
        let track = |trace: &mut Trace<'_>, name: String| {
            let counter = Some(unit(series.unit()));
            trace.track(TrackDescriptor { name, parent_uuid, counter, ..TrackDescriptor::default() })
        };
        // A counter holds its value until the next, so what describes a whole interval goes at its start.
        let values = track(trace, series.label.clone());
        for point in &series.points {
            trace.counter(values, if series.is_level { point.end_ns } else { point.start_ns }, point.value)?;
        }
        let own_breaks = || breaks.iter().filter(|at_ns| series.points.first().is_some_and(|it| it.start_ns < **at_ns));
        own_breaks().try_for_each(|at_ns| trace.counter(values, *at_ns, 0.0))?;
        if series.has_peaks() {
            let highs = track(trace, format!("{}, highest in interval", series.label));
            for point in &series.points {
                trace.counter(highs, point.start_ns, point.max.unwrap_or(point.value))?;
            }
            own_breaks().try_for_each(|at_ns| trace.counter(highs, *at_ns, 0.0))?;
        }
    }
    Ok(())
}

fn unit(unit: Unit) -> CounterDescriptor {
    let (unit, name) = match unit {
        Unit::Bytes => (schema::UNIT_BYTES, ""),
        Unit::Count => (schema::UNIT_COUNT, ""),
        Unit::Nanoseconds => (schema::UNIT_NANOSECONDS, ""),
        Unit::BytesPerSecond => (0, "B/s"),
        Unit::PerSecond => (0, "/s"),
        Unit::Percent => (0, "%"),
        Unit::Megahertz => (0, "MHz"),
        Unit::Watts => (0, "W"),
        Unit::Joules => (0, "J"),
        Unit::Celsius => (0, "°C"),
    };
    CounterDescriptor { unit, unit_name: name.into() }
}

fn calls(
    input: &Input<'_>,
    trace: &mut Trace<'_>,
    threads: &mut Threads<'_>,
    launches: &gpu::Launches,
) -> io::Result<()> {
    let tables = &input.recording.tables;
    let [bytes, status, error, stack] = ["bytes", "status", "error", "stack"].map(|key| trace.intern(Table::Key, key));
    let (mut titles, mut errors, mut stacks) = (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    let mut expanded = StackCache::default();
    for call in input.calls() {
        let function = || tables.functions.get(&call.function);
        let title = *titles.entry(call.function.0).or_insert_with(|| match function() {
            Some(function) => trace.title(function.layer.name(), &function.name),
            None => trace.title("unknown", "(unknown function)"),
        });
        call.bytes.into_iter().for_each(|size| trace.argument(bytes, Value::Unsigned(size)));
        if let Some((_, code)) = call.returned.filter(|(_, code)| *code != 0) {
            let name = errors
                .entry((call.function.0, code))
                .or_insert_with(|| Some(trace.intern(Table::Value, &api::error_name(function()?.layer, code)?)));
            name.iter().for_each(|name| trace.argument(error, Value::Text(*name)));
            trace.argument(status, Value::Signed(code.into()));
        }
        let frames = call.stack.and_then(|id| {
            *stacks.entry(id).or_insert_with(|| {
                let stack = expanded.get(tables, id)?;
                let mut frames: Vec<_> = stack.place_and_callers().take(FRAMES + 1).map(Frame::brief).collect();
                if frames.len() > FRAMES || stack.cut.is_some() {
                    frames.truncate(FRAMES);
                    frames.push("…".into());
                }
                Some(trace.intern(Table::Value, &frames.join(" ← ")))
            })
        });
        frames.into_iter().for_each(|frames| trace.argument(stack, Value::Text(frames)));
        launches.get(&(call.process, call.thread, call.start_ns)).into_iter().flatten().for_each(|id| trace.flow(*id));
        let track = threads.thread(trace, call.process, call.thread);
        trace.slice(track, title, call.start_ns, call.returned.map(|_| call.end_ns()))?;
    }
    Ok(())
}
