//! Writes the work that the GPU ran: a track for each stream, and an arrow from the call that launched each piece.

use std::{cmp::Reverse, collections::BTreeMap, io};

use rustc_hash::FxHashMap;

use super::{
    threads::Threads,
    trace::{Table, Trace, Value},
    track_group::{Overlap, TrackGroup},
};
use crate::{
    model::{GpuWork, Recording},
    target::ProcessId,
    text,
};

/// The flows that start at each call, by its process, thread and start.
pub type Launches = FxHashMap<(ProcessId, u32, u64), Vec<u64>>;

pub fn write(recording: &Recording, trace: &mut Trace<'_>, threads: &mut Threads<'_>) -> io::Result<Launches> {
    let mut spans: Vec<_> = recording.gpu_spans.iter().collect();
    spans.sort_by_key(|span| (span.start_ns, Reverse(span.duration_ns)));
    let (mut streams, mut launches) = (BTreeMap::new(), Launches::default());
    let bytes = trace.intern(Table::Key, "bytes");
    for (span, flow) in spans.into_iter().zip(1..) {
        let group = streams.entry((span.process, span.device, span.stream)).or_insert_with(|| {
            let stream = span.stream.map_or("unified memory".into(), |stream| format!("stream {stream}"));
            TrackGroup::new(format!("Device {}, {stream}", span.device), threads.process(trace, span.process))
        });
        let end_ns = span.start_ns.saturating_add(span.duration_ns);
        let track = group.track(trace, span.start_ns, end_ns, Overlap::Concurrent);
        span.bytes.into_iter().for_each(|size| trace.argument(bytes, Value::Unsigned(size)));
        if let GpuWork::Kernel(_, Some(shape)) = span.work {
            for (key, [x, y, z]) in [("grid", shape.grid), ("block", shape.block)] {
                let (key, extent) =
                    (trace.intern(Table::Key, key), trace.intern(Table::Value, &format!("{x}×{y}×{z}")));
                trace.argument(key, Value::Text(extent));
            }
        }
        // The two clocks are matched only roughly, and an arrow must not point back at the call.
        if let Some((thread, start_ns)) = span.launch.filter(|(_, start_ns)| *start_ns < span.start_ns) {
            launches.entry((span.process, thread, start_ns)).or_default().push(flow);
            trace.flow(flow);
        }
        let title = trace.title("gpu", &span.work.label(&recording.tables));
        trace.slice(track, title, span.start_ns, Some(end_ns))?;
    }
    Ok(launches)
}

pub fn caveat(recording: &Recording) -> Option<String> {
    let timed = recording.total.gpu_timing.work.values().map(|stats| stats.running.count).fold(0, u64::saturating_add);
    let kept = recording.gpu_spans.len() as u64;
    (kept < timed).then(|| {
        format!(
            "Of {} of GPU work, only {} are shown: the first and the latest.",
            text::counted(timed, "piece"),
            text::count(kept)
        )
    })
}
