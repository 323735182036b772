//! What a capture keeps of NVML's samples: metrics, each process's memory, and the devices' state during slow calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Level, Merge, merge_fields},
    samplers::Metric,
    symbols::StackId,
};

/// No shorter call is slow.
pub const SLOW_CALL_NS: u64 = 1_000_000;
/// The metrics that are set beside a call.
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
    /// By NVML's index: the devices that list its process, or else all.
    pub gpus: BTreeMap<u32, DeviceState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceState {
    /// The mean of the samples during the call, or else the nearest one.
    pub metrics: BTreeMap<Metric, f64>,
    /// How far the furthest of those lies outside the call.
    pub offset_ns: u64,
}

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
        self.samples.absorb(&later.samples);
        (self.sum, self.max, self.last) = (self.sum + later.sum, self.max.max(later.max), later.last);
    }
}

/// One process on the devices. It has samples only while NVML lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residency {
    /// Over all devices.
    pub nvml: Option<Level>,
    /// `None` without a ledger.
    pub parts: Option<Parts>,
    /// Its bytes on each device that lists it, by NVML's index, if NVML says.
    pub gpus: BTreeMap<u32, Option<Level>>,
    /// In how many samples each device gave no list, or no figure.
    pub silent_gpus: BTreeMap<u32, u64>,
    /// By CUDA ordinal, what its ledger held in both of two samples in a row.
    pub ordinals: BTreeMap<Option<u32>, Level>,
}

/// In each sample, `traced + before_attach + unexplained - overcounted` is NVML's figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub traced: Level,
    pub before_attach: Level,
    pub unexplained: Level,
    pub overcounted: Level,
}

impl Merge for Residency {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: nvml, parts, gpus, silent_gpus, ordinals);
    }
}

impl Merge for Parts {
    fn absorb(&mut self, later: &Self) {
        merge_fields!(self, later: traced, before_attach, unexplained, overcounted);
    }
}
