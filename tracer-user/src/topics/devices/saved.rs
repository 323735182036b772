//! What a capture keeps of NVML's samples: metrics, each process's memory, and the devices' state during slow calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Edit, Level, Merge, Saved,
        edit::{gpu, thread, time},
        edit_map, plain, saved,
    },
    samplers::{Gpu, Metric},
    symbols::StackId,
};

/// The shortest call that counts as slow.
pub const SLOW_CALL_NS: u64 = 1_000_000;
/// The metrics that are shown beside a slow call.
pub const STATE_METRICS: [Metric; 9] = [
    Metric::UtilizationPercent,
    Metric::MemoryUtilizationPercent,
    Metric::MemoryUsedBytes,
    Metric::SmClockMhz,
    Metric::PowerWatts,
    Metric::TemperatureCelsius,
    Metric::PcieTxBytesPerSecond,
    Metric::PcieRxBytesPerSecond,
    Metric::ThrottledPercent,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    pub thread: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub stack: Option<StackId>,
    /// The state of the GPUs that list its process, or else of all, by NVML's index.
    pub gpus: BTreeMap<u32, DeviceState>,
}

saved! { SlowCall { thread as thread, start_ns as time, duration_ns, stack, gpus as by_gpu } weight += |_| 8; }

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceState {
    /// The mean of the samples during the call, or else the nearest one.
    pub metrics: BTreeMap<Metric, f64>,
    /// How far the furthest of those lies outside the call.
    pub offset_ns: u64,
}

saved! { DeviceState { metrics, offset_ns } weight = 20; }

impl Merge for SlowCall {
    fn absorb(&mut self, later: &Self) {
        if later.duration_ns > self.duration_ns {
            self.clone_from(later);
        }
    }
}

/// One or more samples of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub samples: u64,
    pub sum: f64,
    pub max: f64,
    pub last: f64,
}

saved! { Gauge { samples, sum, max, last } weight = 4; keep = |gauge, edit| edit.accepts(gauge.samples != 0); }

impl Gauge {
    pub fn of(value: f64) -> Self {
        Self { samples: 1, sum: value, max: value, last: value }
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.samples as f64
    }
}

impl Merge for Gauge {
    fn absorb(&mut self, later: &Self) {
        let samples = self.samples.saturating_add(later.samples);
        *self = Self { samples, sum: self.sum + later.sum, max: self.max.max(later.max), last: later.last };
    }
}

/// The GPU memory of one process. It has samples only while NVML lists the process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residency {
    /// NVML's figure, summed over all devices.
    pub nvml: Option<Level>,
    /// What makes up that figure, or `None` without a ledger, and on a GPU that shares the host's memory.
    pub parts: Option<Parts>,
    /// Its bytes on each device that lists it, by NVML's index, if NVML says.
    pub gpus: BTreeMap<u32, Option<Level>>,
    /// For each GPU, the samples in which it gave no list of processes, or no figure for this one.
    pub silent_gpus: BTreeMap<u32, u64>,
    /// By CUDA ordinal, what its ledger held in both of two samples in a row.
    pub ordinals: BTreeMap<Option<u32>, Level>,
}

saved! { Residency: Merge { nvml, parts, gpus as by_gpu, silent_gpus as by_gpu, ordinals } weight = 32; }

/// In each sample, `traced + before_attach + unexplained - overcounted` is NVML's figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub traced: Level,
    pub before_attach: Level,
    pub unexplained: Level,
    pub overcounted: Level,
}

saved! { Parts: Merge { traced, before_attach, unexplained, overcounted } }

saved! { Gpu { index as gpu, uuid, name, compute_capability } }
plain!(Metric);

/// The role of a map whose keys are NVML's indices.
fn by_gpu(values: &mut BTreeMap<u32, impl Saved>, edit: &mut Edit) -> bool {
    edit_map(values, edit, gpu)
}

/// The role of a map whose keys are NVML's indices and metrics.
pub(crate) fn by_gpu_and_metric(gauges: &mut BTreeMap<(u32, Metric), Gauge>, edit: &mut Edit) -> bool {
    edit_map(gauges, edit, |(index, _), edit| gpu(index, edit))
}
