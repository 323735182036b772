//! NVML's readings of each device.

use std::io;

use super::{Page, SEE_REPORT};
use crate::{
    report::{UNKNOWN, metric_label, metric_text, table},
    samplers::Metric,
};

/// Devices that a summary shows.
const SUMMARY_GPUS: usize = 8;

impl Page<'_> {
    /// A line for each device: how busy it was over the run, and how it stood at the end.
    pub(super) fn gpu_states(&mut self) -> io::Result<()> {
        let gpus = &self.report.gpus;
        if !gpus.is_empty() {
            self.heading("GPUs (by NVML, for all of their processes)")?;
        }
        for gpu in gpus.iter().take(SUMMARY_GPUS) {
            let mean = |metric| Some(metric_text(metric, gpu.reading(metric)?.mean));
            let last = |metric| Some(metric_text(metric, gpu.reading(metric)?.last));
            let was_throttled = gpu.reading(Metric::ThrottledPercent).is_some_and(|reading| reading.max > 0.0);
            let memory = last(Metric::MemoryUsedBytes).zip(last(Metric::MemoryTotalBytes));
            let parts = [
                gpu.name.clone(),
                mean(Metric::UtilizationPercent).map(|busy| format!("busy {busy} of the time")),
                mean(Metric::ThrottledPercent).filter(|_| was_throttled).map(|share| format!("throttled {share}")),
                memory.map(|(used, total)| format!("{used} of {total} used at the end")),
                last(Metric::TemperatureCelsius),
                last(Metric::PowerWatts),
            ];
            let state = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
            self.paragraph(&format!("  GPU {}: ", gpu.index), if state.is_empty() { UNKNOWN } else { &state })?;
        }
        self.more(gpus.len(), SUMMARY_GPUS, SEE_REPORT)
    }

    pub(super) fn gpus(&mut self) -> io::Result<()> {
        for gpu in &self.report.gpus {
            let [name, uuid] = [&gpu.name, &gpu.uuid].map(|text| text.as_deref().unwrap_or(UNKNOWN));
            self.heading(&format!("GPU {}: {name} ({uuid})", gpu.index))?;
            let rows = gpu.metrics.iter().filter_map(|(&metric, reading)| {
                let reading = reading.filter(|reading| !metric.is_throttle_reason() || reading.max > 0.0)?;
                let [mean, max, last] = [reading.mean, reading.max, reading.last].map(|it| metric_text(metric, it));
                let indent = if metric.is_throttle_reason() { "  " } else { "" };
                let mean = if metric.is_cumulative() { String::new() } else { mean };
                Some([format!("{indent}{}", metric_label(metric)), mean, max, last])
            });
            table::write(self.out, ["<NVML", "mean", "max", "last"], rows)?;
            let refused =
                gpu.metrics.iter().filter(|(metric, reading)| reading.is_none() && !metric.is_throttle_reason());
            let refused: Vec<_> = refused.map(|(metric, _)| metric_label(*metric)).collect();
            if !refused.is_empty() {
                self.paragraph(&format!("  {UNKNOWN}: "), &refused.join(", "))?;
            }
        }
        Ok(())
    }
}
