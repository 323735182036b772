//! The metrics that NVML sampled on each GPU, with their names and units.

pub mod ordinals;
pub mod reconciliation;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    model::{Interval, Recording},
    report::{Unit, bandwidth_text, json_name},
    samplers::Metric,
    text,
};

/// A metric is stale once it has had no sample for this long, and in this many rounds of sampling.
const STALE_NS: u64 = 5_000_000_000;
const STALE_ROUNDS: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// NVML's index, which is not a CUDA device ordinal.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    /// The major and minor number of its compute capability.
    pub compute_capability: Option<(u32, u32)>,
    /// Each of [`Metric::ALL`] is a key, also those that NVML refused. Any other is a key only if it has a reading.
    pub metrics: BTreeMap<Metric, Option<Reading>>,
}

impl Gpu {
    /// Returns `None` if NVML refused it.
    pub fn reading(&self, metric: Metric) -> Option<Reading> {
        *self.metrics.get(&metric)?
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Reading {
    pub mean: f64,
    pub max: f64,
    /// The last sample, however long ago it was taken.
    pub last: f64,
    /// This is `last`, unless that is stale.
    #[serde(skip)]
    pub now: Option<f64>,
}

/// Returns the intervals whose samples are not stale. A recording does not hold `--sample-interval`, but the load
/// average is read as often, so it marks the rounds.
fn recent(recording: &Recording) -> &[Arc<Interval>] {
    let intervals = &recording.intervals;
    let by_time = intervals.partition_point(|it| recording.elapsed_ns().saturating_sub(it.end_ns) >= STALE_NS);
    let by_rounds = (0..intervals.len()).rev().filter(|at| intervals[*at].load.is_some()).nth(STALE_ROUNDS - 1);
    &intervals[by_time.min(by_rounds.unwrap_or(0))..]
}

pub(crate) fn gpus(recording: &Recording) -> Vec<Gpu> {
    let (listed, gauges) = (&recording.meta.gpus, &recording.total.gpus);
    let listed: BTreeMap<_, _> = listed.iter().map(|gpu| (gpu.index, gpu)).collect();
    let indices: BTreeSet<u32> = listed.keys().copied().chain(gauges.keys().map(|(index, _)| *index)).collect();
    let recent = recent(recording);
    let reading = |index, metric| {
        let gauge = gauges.get(&(index, metric))?;
        let (mean, max, last) = (gauge.mean(), gauge.max, gauge.last);
        let now = recent.iter().rev().any(|interval| interval.gpus.contains_key(&(index, metric))).then_some(last);
        [mean, max, last].iter().all(|value| value.is_finite()).then_some(Reading { mean, max, last, now })
    };
    let rows = indices.into_iter().map(|index| Gpu {
        index,
        uuid: listed.get(&index).and_then(|gpu| gpu.uuid.clone()),
        name: listed.get(&index).and_then(|gpu| gpu.name.clone()),
        compute_capability: listed.get(&index).and_then(|gpu| gpu.compute_capability),
        metrics: (Metric::every().map(|metric| (metric, reading(index, metric))))
            .filter(|(metric, reading)| reading.is_some() || Metric::ALL.contains(metric))
            .collect(),
    });
    rows.collect()
}

/// Whether a GPU has no memory but the host's, as on GB10.
pub(crate) fn shares_memory(recording: &Recording, gpu: u32) -> bool {
    recording.total.gpus.contains_key(&(gpu, Metric::HostAvailableBytes))
}

/// Says what is unknown about the GPUs that share the host's memory.
pub(crate) fn sharing_note(recording: &Recording) -> Option<String> {
    let sharing = recording.total.gpus.keys().filter(|(_, metric)| *metric == Metric::HostAvailableBytes);
    let list = sharing.map(|(gpu, _)| gpu.to_string()).reduce(|list, gpu| format!("{list}, {gpu}"))?;
    Some(format!(
        "GPU {list} shares the host's memory, and NVML gives no total for it. How full it is, when it will be full, and \
         what part of a process's figure is unexplained are unknown."
    ))
}

pub fn metric_label(metric: Metric) -> &'static str {
    match metric {
        Metric::UtilizationPercent => "utilization",
        Metric::MemoryUtilizationPercent => "memory busy",
        Metric::MemoryUsedBytes => "memory used",
        Metric::MemoryFreeBytes => "memory free",
        Metric::MemoryTotalBytes => "memory total",
        Metric::ProcessMemoryBytes => "process memory",
        Metric::HostAvailableBytes => "host memory available",
        Metric::SmClockMhz => "SM clock",
        Metric::SmClockMaxMhz => "SM clock limit",
        Metric::MemoryClockMhz => "memory clock",
        Metric::PowerWatts => "power",
        Metric::PowerLimitWatts => "power limit",
        Metric::EnergyJoules => "energy",
        Metric::TemperatureCelsius => "temperature",
        Metric::PcieTxBytesPerSecond => "PCIe sent",
        Metric::PcieRxBytesPerSecond => "PCIe received",
        Metric::PcieGeneration => "PCIe generation",
        Metric::PcieLanes => "PCIe lanes",
        Metric::NvlinkTxBytesPerSecond => "NvLink sent",
        Metric::NvlinkRxBytesPerSecond => "NvLink received",
        Metric::NvlinkLinks => "NvLinks",
        Metric::NvlinkSpeedBytesPerSecond => "NvLink speed",
        Metric::EccCorrectedErrors => "ECC corrected",
        Metric::EccUncorrectedErrors => "ECC uncorrected",
        Metric::ThrottledPercent => "throttled",
        Metric::ThrottlePowerCapPercent => "power cap",
        Metric::ThrottleSwThermalPercent => "thermal slowdown",
        Metric::ThrottleHwThermalPercent => "hardware thermal slowdown",
        Metric::ThrottlePowerBrakePercent => "power brake",
        Metric::ThrottleHwSlowdownPercent => "hardware slowdown",
        Metric::ThrottleIdlePercent => "idle clocks",
        Metric::ThrottleClockSettingPercent => "clock setting",
        Metric::ThrottleSyncBoostPercent => "sync boost",
        Metric::ThrottleDisplayPercent => "display clock",
    }
}

/// Spells a value with the unit that the metric's name in the JSON ends in.
pub fn metric_text(metric: Metric, value: f64) -> String {
    match Unit::of(&json_name(&metric)) {
        Unit::Percent => format!("{value:.0}%"),
        Unit::Bytes => text::bytes(value as u64),
        Unit::BytesPerSecond => bandwidth_text(Some(value)),
        Unit::Megahertz => format!("{value:.0} MHz"),
        Unit::Watts => format!("{value:.0} W"),
        Unit::Joules => format!("{value:.0} J"),
        Unit::Celsius => format!("{value:.0} °C"),
        Unit::Count | Unit::PerSecond | Unit::Nanoseconds => text::count(value.round() as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Delta, Gauge, Level},
        report::fixture::TICK_NS,
    };

    #[test]
    fn a_value_is_stale_after_five_seconds_and_three_rounds() {
        // NVML answers in the first tick, and never again.
        let reading = |ticks_a_round: u64, ticks: u64| {
            let mut recording = Recording::default();
            let tick = |at: u64| Interval {
                start_ns: at * TICK_NS,
                end_ns: (at + 1) * TICK_NS,
                load: at.is_multiple_of(ticks_a_round).then(Level::default),
                gpus: (at == 0).then_some(((0, Metric::PowerWatts), Gauge::of(70.0))).into_iter().collect(),
                ..Interval::default()
            };
            recording.apply(Delta { intervals: (0..ticks).map(tick).collect(), ..Delta::default() });
            gpus(&recording)[0].reading(Metric::PowerWatts).map(|it| (it.last, it.now)).unwrap()
        };
        assert_eq!([reading(1, 10), reading(1, 11)], [(70.0, Some(70.0)), (70.0, None)]);
        assert_eq!([reading(40, 120), reading(40, 121)], [(70.0, Some(70.0)), (70.0, None)]);
    }
}
