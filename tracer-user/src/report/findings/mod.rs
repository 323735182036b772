//! What the reader should look at first. No rule draws a verdict from a figure that is unknown.

mod calls;
mod devices;
mod failures;
mod handles;
mod incidents;
mod leaks;
mod pools;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{Place, Report, Stack, StackCache, run::pid};
use crate::{
    model::Recording,
    samplers::Metric,
    symbols::{Cut, StackId},
    target::{Pid, ProcessId},
    text,
};

const MAX_FINDINGS: usize = 5;
/// What bytes are weighed against where NVML gives no device's size.
const NOMINAL_BYTES: f64 = (16u64 << 30) as f64;
/// Memory that has grown to less than this is no finding.
pub(super) const LEAST_GROWTH_BYTES: u64 = 1 << 20;
/// A fault whose cost is unknown is ranked as if this share of a device, or of the run, were at stake.
const FAULT_SHARE: f64 = 0.01;
/// The least time for which a state must have lasted.
const SETTLED_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    LostMemory,
    GrowingLeak,
    GrowingPool,
    LevelledPool,
    HotAllocation,
    PageableCopies,
    TinyCopies,
    SpinningWait,
    IdleGpu,
    Throttling,
    UnexplainedMemory,
    OutOfMemory,
    BadFree,
    GrowingTensors,
    Fragmentation,
    GrowingHandles,
    FailingCalls,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// One sentence.
    pub message: String,
    /// The figures that raised it.
    pub evidence: String,
    /// What to try.
    pub advice: String,
    /// At most one of these two is set, and neither if nothing is wrong or the cost is unknown.
    pub bytes_at_stake: Option<u64>,
    pub ns_at_stake: Option<u64>,
    pub pid: Option<Pid>,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    #[serde(skip)]
    pub(super) is_fault: bool,
}

enum Stake {
    Bytes(u64),
    Time(u64),
    /// Something is wrong, and what it costs is unknown.
    Fault,
    Nothing,
}

impl Finding {
    fn new(kind: FindingKind, stake: Stake, message: String, evidence: String, advice: impl Into<String>) -> Self {
        let is_fault = matches!(stake, Stake::Fault);
        let (bytes_at_stake, ns_at_stake) = match stake {
            Stake::Bytes(bytes) => (Some(bytes), None),
            Stake::Time(ns) => (None, Some(ns)),
            Stake::Fault | Stake::Nothing => (None, None),
        };
        let advice = advice.into();
        Self {
            kind,
            message,
            evidence,
            advice,
            bytes_at_stake,
            ns_at_stake,
            pid: None,
            place: None,
            stack: None,
            stack_end: None,
            is_fault,
        }
    }

    fn at(self, pid: Option<Pid>, stack: Option<Arc<Stack>>) -> Self {
        let place = stack.as_ref().and_then(|stack| stack.place.clone());
        Self { pid, place, stack_end: stack.as_ref().and_then(|stack| stack.cut), stack, ..self }
    }
}

/// What the rules read.
struct Case<'a> {
    recording: &'a Recording,
    report: &'a Report,
    stacks: &'a mut StackCache,
}

impl Case<'_> {
    fn pid(&self, process: ProcessId) -> Option<Pid> {
        pid(self.recording, process)
    }

    fn stack(&mut self, id: Option<StackId>) -> Option<Arc<Stack>> {
        self.stacks.get(&self.recording.tables, id?)
    }

    /// Such as ` in pid 42`, if there is more than one process.
    fn in_pid(&self, pid: Option<Pid>) -> String {
        pid.filter(|_| self.report.processes.len() > 1).map(|pid| format!(" in pid {pid}")).unwrap_or_default()
    }

    /// What PyTorch's cache on a device has reserved beyond its tensors. A device that is unknown can be its only one.
    fn cache_free_bytes(&self, process: ProcessId, device: Option<u32>) -> Option<u64> {
        let mut own = self.report.tensors.as_ref()?.gpu_memory.iter().filter(|row| row.process == process);
        let picture = match device {
            Some(device) => own.find(|row| row.devices == [device]),
            None => own.next().filter(|_| own.next().is_none()),
        };
        picture?.cache_free_bytes
    }

    /// From 0 to 1 for one thread.
    fn share_of_run(&self, ns: u64) -> f64 {
        ns as f64 / self.report.run.elapsed_ns.max(1) as f64
    }

    /// Such as `1.20 s, 12% of the run`.
    fn time_text(&self, ns: u64) -> String {
        format!("{}, {} of the run", text::duration(ns), text::percent(100.0 * self.share_of_run(ns)))
    }
}

/// At most [`MAX_FINDINGS`], the most at stake first. `report` has all else that a live view has.
pub(super) fn findings(recording: &Recording, report: &Report, stacks: &mut StackCache) -> Vec<Finding> {
    let case = &mut Case { recording, report, stacks };
    let rules: [fn(&mut Case) -> Vec<Finding>; _] = [
        incidents::out_of_memory,
        incidents::bad_free,
        leaks::lost,
        leaks::growing,
        handles::growing,
        failures::failing_calls,
        pools::pools,
        calls::hot_allocation,
        calls::pageable_copies,
        calls::tiny_copies,
        calls::spinning_wait,
        devices::idle_gpu,
        devices::throttling,
        devices::unexplained_memory,
    ];
    let found = rules.into_iter().flat_map(|rule| rule(case)).collect();
    let sizes = report.gpus.iter().filter_map(|gpu| gpu.reading(Metric::MemoryTotalBytes)).map(|total| total.max);
    choose(found, sizes.filter(|bytes| *bytes > 0.0).reduce(f64::max).unwrap_or(NOMINAL_BYTES), report.run.elapsed_ns)
}

/// Bytes count as a share of a device, and time as a share of the run. The worst of each kind gets a place before the
/// second of any, so that many leaks do not hide everything else.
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
