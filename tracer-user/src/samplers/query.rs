//! Makes NVML's calls for one device, and turns the answers into metrics.

use std::{fs, sync::OnceLock, time::Duration};

use nvml_wrapper::{
    Device,
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{Clock, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor},
    enums::device::UsedGpuMemory,
    error::NvmlError,
    struct_wrappers::device::ProcessInfo,
};

use super::{GpuSample, Metric, nvlink};
use crate::target::{Pid, proc_file};

macro_rules! queries {
    ($($query:ident: $subject:literal,)+) => {
        /// A group of NVML calls that is made together, and that can be slow or hang apart from the others.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Query {
            $($query,)+
        }

        impl Query {
            pub const ALL: [Self; [$($subject),+].len()] = [$(Self::$query),+];

            /// What a note calls the query's result.
            pub fn subject(self) -> &'static str {
                [$($subject),+][self as usize]
            }
        }
    };
}

// They are made in this order. The processes come last of those that answer at once, so the sample's time is theirs.
queries! {
    Utilization: "utilization",
    Memory: "memory",
    SmClock: "SM clock",
    MemoryClock: "memory clock",
    Throttling: "throttle reasons",
    Power: "power",
    Energy: "energy",
    Temperature: "temperature",
    PcieLink: "PCIe link",
    NvLink: "NvLinks",
    Ecc: "ECC errors",
    Processes: "processes",
    PcieThroughput: "PCIe throughput",
}

impl Query {
    /// How long NVML measures before it answers: for PCIe, 20 ms in each direction.
    pub fn measures_for(self) -> Duration {
        Duration::from_millis(if self == Self::PcieThroughput { 40 } else { 0 })
    }
}

/// What one sample of a device needs of the earlier ones.
#[derive(Default)]
pub(super) struct Earlier {
    first_millijoules: OnceLock<u64>,
    max_sm_mhz: OnceLock<Option<u32>>,
    nvlinks: nvlink::Counters,
}

const REASONS: [(Metric, ThrottleReasons); 9] = [
    (Metric::ThrottlePowerCapPercent, ThrottleReasons::SW_POWER_CAP),
    (Metric::ThrottleSwThermalPercent, ThrottleReasons::SW_THERMAL_SLOWDOWN),
    (Metric::ThrottleHwThermalPercent, ThrottleReasons::HW_THERMAL_SLOWDOWN),
    (Metric::ThrottlePowerBrakePercent, ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
    (Metric::ThrottleHwSlowdownPercent, ThrottleReasons::HW_SLOWDOWN),
    (Metric::ThrottleIdlePercent, ThrottleReasons::GPU_IDLE),
    (Metric::ThrottleClockSettingPercent, ThrottleReasons::APPLICATIONS_CLOCKS_SETTING),
    (Metric::ThrottleSyncBoostPercent, ThrottleReasons::SYNC_BOOST),
    (Metric::ThrottleDisplayPercent, ThrottleReasons::DISPLAY_CLOCK_SETTING),
];

fn host_available_bytes() -> Option<f64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let kib: u64 = proc_file::field(&meminfo, "MemAvailable")?.strip_suffix(" kB")?.parse().ok()?;
    Some(kib as f64 * 1024.0)
}

/// Adds what the device answers to `sample`.
pub(super) fn ask(device: &Device, query: Query, earlier: &Earlier, sample: &mut GpuSample) {
    let mut put = |metric, value: Option<f64>| sample.values.extend(value.map(|value| (metric, value)));
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    match query {
        Query::Utilization => {
            let rates = device.utilization_rates().ok();
            put(Metric::UtilizationPercent, rates.as_ref().map(|rates| rates.gpu.into()));
            put(Metric::MemoryUtilizationPercent, rates.map(|rates| rates.memory.into()));
        }
        Query::Memory => match device.memory_info() {
            Ok(bytes) if bytes.total != 0 => {
                put(Metric::MemoryUsedBytes, Some(bytes.used as f64));
                put(Metric::MemoryFreeBytes, Some(bytes.free as f64));
                put(Metric::MemoryTotalBytes, Some(bytes.total as f64));
            }
            // nvml.h gives this error for an integrated GPU, which shares the system's memory, and for no other.
            Err(NvmlError::NotSupported) => put(Metric::HostAvailableBytes, host_available_bytes()),
            Ok(_) | Err(_) => {}
        },
        Query::SmClock => {
            put(Metric::SmClockMhz, device.clock_info(Clock::SM).ok().map(f64::from));
            let max = earlier.max_sm_mhz.get_or_init(|| device.max_clock_info(Clock::SM).ok());
            put(Metric::SmClockMaxMhz, max.map(f64::from));
        }
        Query::MemoryClock => put(Metric::MemoryClockMhz, device.clock_info(Clock::Memory).ok().map(f64::from)),
        Query::Throttling => {
            let Ok(active) = device.current_throttle_reasons() else { return };
            let percent = |holds: bool| Some(if holds { 100.0 } else { 0.0 });
            let slowed =
                REASONS.iter().any(|(metric, bit)| active.contains(*bit) && Metric::SLOWDOWNS.contains(metric));
            put(Metric::ThrottledPercent, percent(slowed));
            REASONS.into_iter().for_each(|(metric, bit)| put(metric, percent(active.contains(bit))));
        }
        Query::Power => {
            put(Metric::PowerWatts, device.power_usage().ok().map(watts));
            put(Metric::PowerLimitWatts, device.enforced_power_limit().ok().map(watts));
        }
        Query::Energy => {
            let total = device.total_energy_consumption().ok();
            let used = total.and_then(|total| total.checked_sub(*earlier.first_millijoules.get_or_init(|| total)));
            put(Metric::EnergyJoules, used.map(|millijoules| millijoules as f64 / 1000.0));
        }
        Query::Temperature => {
            put(Metric::TemperatureCelsius, device.temperature(TemperatureSensor::Gpu).ok().map(f64::from));
        }
        Query::PcieLink => {
            put(Metric::PcieGeneration, device.current_pcie_link_gen().ok().map(f64::from));
            put(Metric::PcieLanes, device.current_pcie_link_width().ok().map(f64::from));
        }
        Query::PcieThroughput => {
            let rate = |counter| device.pcie_throughput(counter).ok().map(|kib| f64::from(kib) * 1024.0);
            put(Metric::PcieTxBytesPerSecond, rate(PcieUtilCounter::Send));
            put(Metric::PcieRxBytesPerSecond, rate(PcieUtilCounter::Receive));
        }
        Query::NvLink => {
            nvlink::read(device, &earlier.nvlinks).into_iter().for_each(|(metric, value)| put(metric, value))
        }
        Query::Ecc => {
            let errors = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok().map(|count| count as f64);
            put(Metric::EccCorrectedErrors, errors(MemoryError::Corrected));
            put(Metric::EccUncorrectedErrors, errors(MemoryError::Uncorrected));
        }
        Query::Processes => {
            // Drivers 535.43 to 535.86 fill in a longer struct for the newer call, under the same name.
            let list = match device.running_compute_processes_v2() {
                Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
                    device.running_compute_processes()
                }
                list => list,
            };
            let process = |info: &ProcessInfo| match info.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => (Pid(info.pid), Some(bytes)),
                UsedGpuMemory::Unavailable => (Pid(info.pid), None),
            };
            sample.processes = list.ok().map(|list| list.iter().map(process).collect());
        }
    }
}
