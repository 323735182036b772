//! The devices, metrics and events that the NVML sampler reports.

use serde::{Deserialize, Serialize};

use crate::target::Pid;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// NVML's index, which is not a CUDA device ordinal.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    /// The major and minor version.
    #[serde(default)]
    pub compute_capability: Option<(u32, u32)>,
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $metric:ident,)+) => {
        /// The serialised names are the keys of `gpus[].metrics` in the JSON report.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Metric {
            $($(#[$doc])* $metric,)+
            /// The host's available memory. Only a GPU that has no memory but the host's has this metric.
            HostAvailableBytes,
        }

        impl Metric {
            /// The metrics that any GPU may have.
            pub const ALL: [Self; [$(Self::$metric),+].len()] = [$(Self::$metric),+];
        }
    };
}

metrics! {
    UtilizationPercent,
    MemoryUtilizationPercent,
    MemoryUsedBytes,
    MemoryFreeBytes,
    MemoryTotalBytes,
    /// The memory of the traced processes together.
    ProcessMemoryBytes,
    SmClockMhz,
    SmClockMaxMhz,
    MemoryClockMhz,
    PowerWatts,
    PowerLimitWatts,
    /// The energy used since the first sample.
    EnergyJoules,
    TemperatureCelsius,
    PcieTxBytesPerSecond,
    PcieRxBytesPerSecond,
    PcieGeneration,
    PcieLanes,
    /// The throughput of all links together.
    NvlinkTxBytesPerSecond,
    NvlinkRxBytesPerSecond,
    NvlinkLinks,
    /// The speed of one link.
    NvlinkSpeedBytesPerSecond,
    /// The errors since the driver was loaded.
    EccCorrectedErrors,
    EccUncorrectedErrors,
    /// This is 100 in a sample that has one of [`Metric::SLOWDOWNS`], and 0 in any other. Each reason below is likewise
    /// 100 or 0.
    ThrottledPercent,
    ThrottlePowerCapPercent,
    ThrottleSwThermalPercent,
    ThrottleHwThermalPercent,
    ThrottlePowerBrakePercent,
    ThrottleHwSlowdownPercent,
    ThrottleIdlePercent,
    ThrottleClockSettingPercent,
    ThrottleSyncBoostPercent,
    ThrottleDisplayPercent,
}

impl Metric {
    /// Every variant: those of [`Self::ALL`], and those that only some kinds of GPU have.
    pub(crate) fn every() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain([Self::HostAvailableBytes])
    }

    /// The reasons for low clocks that nobody asked for.
    pub const SLOWDOWNS: [Self; 5] = [
        Self::ThrottlePowerCapPercent,
        Self::ThrottleSwThermalPercent,
        Self::ThrottleHwThermalPercent,
        Self::ThrottlePowerBrakePercent,
        Self::ThrottleHwSlowdownPercent,
    ];

    pub fn is_throttle_reason(self) -> bool {
        (Self::ThrottlePowerCapPercent..=Self::ThrottleDisplayPercent).contains(&self)
    }

    /// Whether it only ever adds up, so that its mean says nothing.
    pub fn is_cumulative(self) -> bool {
        matches!(self, Self::EnergyJoules | Self::EccCorrectedErrors | Self::EccUncorrectedErrors)
    }
}

/// The answers to some of a device's queries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuSample {
    /// The time of the last answer, on `CLOCK_MONOTONIC` like the events.
    pub time_ns: u64,
    /// The device's [`Gpu::index`].
    pub gpu: u32,
    /// What NVML refused is left out, and so is [`Metric::ProcessMemoryBytes`], which the model derives.
    pub values: Vec<(Metric, f64)>,
    /// The processes that NVML lists on the device, with their memory where it says. `None` if it gave no list.
    pub processes: Option<Vec<(Pid, Option<u64>)>>,
}

impl GpuSample {
    /// Whether it shows that the GPU has no memory but the host's.
    pub(crate) fn shares_memory(&self) -> bool {
        self.values.iter().any(|(metric, _)| *metric == Metric::HostAvailableBytes)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuEvent {
    /// NVML is up. Sent before any sample, and again when a device that was slow to say what it is has done so.
    Devices(Vec<Gpu>),
    Sample(GpuSample),
    /// Some samples are missing, as this sentence says. The others go on.
    Stalled(String),
    /// There will be no samples, or no more, for the reason given in one line. Samples follow it only if NVML was
    /// slow to start or had stopped answering, and recovers.
    Absent(String),
}
