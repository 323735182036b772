//! NVML's view of each device.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{model::Recording, samplers::Metric, text};

#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// NVML's index, which is not a CUDA device ordinal.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    /// Has every metric.
    pub metrics: BTreeMap<Metric, Option<Reading>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Reading {
    pub mean: f64,
    pub max: f64,
    pub last: f64,
}

pub(super) fn gpus(recording: &Recording) -> Vec<Gpu> {
    let (listed, gauges) = (&recording.meta.gpus, &recording.total.gpus);
    let listed: BTreeMap<_, _> = listed.iter().map(|gpu| (gpu.index, gpu)).collect();
    let indices: BTreeSet<u32> = listed.keys().copied().chain(gauges.keys().map(|(index, _)| *index)).collect();
    let reading = |index, metric| {
        let gauge = gauges.get(&(index, metric))?;
        let (mean, max, last) = (gauge.mean(), gauge.max, gauge.last);
        [mean, max, last].iter().all(|value| value.is_finite()).then_some(Reading { mean, max, last })
    };
    let rows = indices.into_iter().map(|index| Gpu {
        index,
        uuid: listed.get(&index).and_then(|gpu| gpu.uuid.clone()),
        name: listed.get(&index).and_then(|gpu| gpu.name.clone()),
        metrics: Metric::ALL.into_iter().map(|metric| (metric, reading(index, metric))).collect(),
    });
    rows.collect()
}

pub fn metric_label(metric: Metric) -> &'static str {
    match metric {
        Metric::UtilizationPercent => "utilization",
        Metric::MemoryUtilizationPercent => "memory busy",
        Metric::MemoryUsedBytes => "memory used",
        Metric::MemoryTotalBytes => "memory total",
        Metric::ProcessMemoryBytes => "process memory",
        Metric::SmClockMhz => "SM clock",
        Metric::MemoryClockMhz => "memory clock",
        Metric::PowerWatts => "power",
        Metric::TemperatureCelsius => "temperature",
    }
}

/// A value with its unit.
pub fn metric_text(metric: Metric, value: f64) -> String {
    match metric {
        Metric::UtilizationPercent | Metric::MemoryUtilizationPercent => format!("{value:.0}%"),
        Metric::MemoryUsedBytes | Metric::MemoryTotalBytes | Metric::ProcessMemoryBytes => text::bytes(value as u64),
        Metric::SmClockMhz | Metric::MemoryClockMhz => format!("{value:.0} MHz"),
        Metric::PowerWatts => format!("{value:.0} W"),
        Metric::TemperatureCelsius => format!("{value:.0} °C"),
    }
}
