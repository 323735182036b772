//! What a GPU sampler reports.

use serde::{Deserialize, Serialize};

use crate::target::Pid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// NVML's index, which is not a CUDA device ordinal.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
}

/// The serialised names are the keys of `gpus[].metrics` in the JSON report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    UtilizationPercent,
    MemoryUtilizationPercent,
    MemoryUsedBytes,
    MemoryTotalBytes,
    /// Of the traced processes together.
    ProcessMemoryBytes,
    SmClockMhz,
    MemoryClockMhz,
    PowerWatts,
    TemperatureCelsius,
}

impl Metric {
    pub const ALL: [Self; 9] = [
        Self::UtilizationPercent,
        Self::MemoryUtilizationPercent,
        Self::MemoryUsedBytes,
        Self::MemoryTotalBytes,
        Self::ProcessMemoryBytes,
        Self::SmClockMhz,
        Self::MemoryClockMhz,
        Self::PowerWatts,
        Self::TemperatureCelsius,
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuSample {
    /// On `CLOCK_MONOTONIC`, like the events.
    pub time_ns: u64,
    /// [`Gpu::index`].
    pub gpu: u32,
    /// What NVML refused is left out, and so is [`Metric::ProcessMemoryBytes`], which the model derives.
    pub values: Vec<(Metric, f64)>,
    /// The processes that NVML lists on the device, with their memory where it says. `None` if it gave no list.
    pub processes: Option<Vec<(Pid, Option<u64>)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuEvent {
    /// NVML is up. Sent once, before any sample.
    Devices(Vec<Gpu>),
    Sample(GpuSample),
    /// There will be no samples, or no more, for the reason given in one line. Sent at most once. Samples follow it
    /// only if NVML had stopped answering and recovers.
    Absent(String),
}
