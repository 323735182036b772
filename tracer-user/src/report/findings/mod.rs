//! Applies the rules that raise findings, and ranks what they find. No rule concludes from a figure that is unknown.

pub mod case;
pub mod finding;
pub mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::{Case, Finding, FindingKind, Report, StackCache};
use crate::{
    model::Recording,
    samplers::Metric,
    topics::{
        calls, collectives, communicators, copies, devices, failures, gaps, handles, hidden_waits, memory, pools,
        processes, regions, threads,
    },
};

const MAX_FINDINGS: usize = 5;
/// What bytes are weighed against where NVML gives no device's size.
const NOMINAL_BYTES: f64 = (16u64 << 30) as f64;
/// A fault whose cost is unknown is ranked as if this share of a device, or of the run, were at stake.
const FAULT_SHARE: f64 = 0.01;

/// Applies every rule, and returns at most [`MAX_FINDINGS`], the most at stake first. `report` must have all else that
/// a live view has.
pub(crate) fn findings(recording: &Recording, report: &Report, stacks: &mut StackCache) -> Vec<Finding> {
    let case = &mut Case { recording, report, stacks };
    let mut found = Vec::from_iter(failures::findings::out_of_memory(case));
    found.extend(failures::findings::bad_free(case));
    found.extend(memory::findings::lost(case));
    found.extend(memory::findings::growing(case));
    found.extend(handles::findings::growing(case));
    found.extend(calls::findings::failing_calls(case));
    found.extend(pools::findings::pools(case));
    found.extend(memory::findings::hot_allocation(case));
    found.extend(copies::findings::pageable_copies(case));
    found.extend(copies::findings::tiny_copies(case));
    found.extend(regions::findings::spinning_wait(case));
    let stalls = gaps::findings::host_stalls(case);
    // The line that launches is not why the GPU is idle, if a stall is.
    found.extend(devices::findings::idle_gpu(case).map(|idle| {
        match stalls.iter().find(|it| it.pid == idle.pid && it.stack.is_some()) {
            Some(stall) => idle.at(stall.pid, stall.stack.clone()),
            None => idle,
        }
    }));
    found.extend(devices::findings::throttling(case));
    found.extend(devices::findings::unexplained_memory(case));
    found.extend(stalls);
    found.extend(hidden_waits::findings::blocking_sync(case));
    found.extend(collectives::findings::straggler(case).or_else(|| gaps::findings::slow_rank(case)));
    // With `--host`, a finding that names the line says more.
    let names_line = |it: &Finding| it.kind == FindingKind::GrowingLeak && report.run.host;
    let growing = processes::findings::growing_host_memory(case);
    found.extend(growing.filter(|new| !found.iter().any(|it| names_line(it) && it.pid == new.pid)));
    let sizes = report.gpus.iter().filter_map(|gpu| gpu.reading(Metric::MemoryTotalBytes)).map(|total| total.max);
    let device_bytes = sizes.filter(|bytes| *bytes > 0.0).reduce(f64::max).unwrap_or(NOMINAL_BYTES);
    // Nothing matters more than a job that stands still, but the reason why it does.
    let stuck = threads::findings::stuck_rank(case).into_iter().chain(communicators::findings::rank_behind(case));
    collectives::findings::mismatch(case)
        .into_iter()
        .chain(stuck)
        .chain(choose(found, device_bytes, report.run.elapsed_ns))
        .take(MAX_FINDINGS)
        .collect()
}

/// Ranks the findings, and keeps the first few. Bytes count as a share of a device, and time as a share of the run. The
/// worst of each kind gets a place before the second of any, so that many leaks do not hide everything else.
fn choose(mut found: Vec<Finding>, device_bytes: f64, elapsed_ns: u64) -> Vec<Finding> {
    let share = |finding: &Finding| {
        let bytes = finding.bytes_at_stake.map(|bytes| bytes as f64 / device_bytes);
        let known = bytes.or(finding.ns_at_stake.map(|ns| ns as f64 / elapsed_ns.max(1) as f64));
        known.unwrap_or(if finding.is_fault { FAULT_SHARE } else { -1.0 })
    };
    found.sort_by(|one, other| share(other).total_cmp(&share(one)));
    let mut kinds = BTreeSet::new();
    let (mut chosen, rest): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|it| share(it) >= 0.0 && kinds.insert(it.kind));
    chosen.extend(rest);
    chosen.truncate(MAX_FINDINGS);
    chosen.sort_by(|one, other| share(other).total_cmp(&share(one)));
    chosen
}
