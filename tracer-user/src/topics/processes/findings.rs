//! Resident memory that grows steadily, which needs no probe to be seen.

use std::sync::Arc;

use crate::{
    model::{Interval, Process},
    report::{Case, Finding, FindingKind, Stake},
    target::ProcessId,
    text::{bytes, duration, rate},
};

/// The working time is cut into this many slices, and the floor must rise in each by this part of the mean rise.
const SLICES: usize = 8;
const EVEN_PART: u64 = 3;
const LEAST_NS: u64 = 6_000_000_000;
const LEAST_BYTES: u64 = 16 << 20;

/// Returns by how much the floor of a process's anonymous memory has risen, and in what time, if it did so throughout.
fn growth(case: &Case, process: ProcessId) -> Option<(u64, u64)> {
    // Imports and the loading of a model grow steadily too, so only the time since the first launch counts.
    let is_working = |interval: &&Arc<Interval>| !interval.launches.is_empty() || !interval.graphs.is_empty();
    let intervals = case.recording.intervals.iter().skip_while(|interval| !is_working(interval));
    let floor = |it: &Arc<Interval>| Some((it.start_ns, it.counters.get(&process)?.memory.get("RssAnon")?.low));
    let floors: Vec<_> = intervals.filter_map(floor).filter(|(_, bytes)| *bytes > 0).collect();
    let (first_ns, last_ns) = (floors.first()?.0, floors.last()?.0);
    let slice_ns = Some(last_ns.saturating_sub(first_ns)).filter(|ns| *ns >= LEAST_NS)? / SLICES as u64;
    // The floor at a time is the least that the process has held since.
    let floor_from = |slice: usize| {
        let from = floors.partition_point(|(ns, _)| *ns < first_ns + slice as u64 * slice_ns);
        floors[from..].iter().map(|(_, bytes)| *bytes).min()
    };
    // The first slice has the warm-up.
    let levels: Vec<_> = (1..=SLICES).map(floor_from).collect::<Option<_>>()?;
    let risen = levels[SLICES - 1] - levels[0];
    let is_even = levels.windows(2).all(|pair| pair[1] - pair[0] >= risen / (SLICES as u64 - 1) / EVEN_PART);
    (risen >= LEAST_BYTES && is_even).then_some((risen, slice_ns * (SLICES as u64 - 1)))
}

pub(crate) fn growing_host_memory(case: &Case) -> Option<Finding> {
    // The row of a worker that has had predecessors is not one process's.
    let single = case.recording.meta.processes.iter().filter(|(_, process)| process.earlier_workers == 0);
    let growing: Vec<(&Process, _)> = single.filter_map(|(id, process)| Some((process, growth(case, *id)?))).collect();
    let (process, (risen, ns)) = growing.iter().max_by_key(|(_, (risen, _))| *risen)?;
    let (pid, per_second) = (process.pid, *risen as f64 * 1e9 / *ns as f64);
    let whose = if process.worker { format!(" of the worker with pid {pid}") } else { case.in_pid(Some(pid)) };
    let message = format!("Resident host memory{whose} grows steadily, by {}.", rate(per_second));
    let others = match growing.len() - 1 {
        0 => String::new(),
        1 => " That of 1 more process grows too.".into(),
        more => format!(" That of {more} more processes grows too."),
    };
    let evidence = format!(
        "The floor of its anonymous memory rose by {} in {}, and in every part of that time.{others}",
        bytes(*risen),
        duration(*ns),
    );
    let advice = format!(
        "For Python objects, run `gputrace dump --pid {pid} --save FILE` twice, a while apart, and `gputrace diff` the two. \
         For native code, trace with --host. A cache that is still filling looks the same."
    );
    Some(
        Finding::new(FindingKind::GrowingHostMemory, Stake::Bytes(*risen), message, evidence, advice)
            .at(Some(pid), None),
    )
}
