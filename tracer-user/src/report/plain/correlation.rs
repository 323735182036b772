//! NVML's readings beside the ledger and the calls, and the processes' counters.

use std::io;

use super::{Page, SEE_JSON};
use crate::{
    report::{Extent, ProcessCounters, UNKNOWN, metric_text, or_unknown, table},
    samplers::Metric,
    text::{self, bytes, count, duration},
};

/// Processes whose counters are shown, those with the most CPU time first.
const PROCESSES: usize = 16;
/// Of those, the ones whose memory lines are.
const DETAILED: usize = 2;

impl Page<'_> {
    pub(super) fn cuda_devices(&mut self) -> io::Result<()> {
        let devices = &self.report.cuda_devices;
        if self.report.gpus.len() == 1 && devices.iter().all(|device| !device.ambiguous) || devices.is_empty() {
            return Ok(());
        }
        self.heading("CUDA devices")?;
        let rows = devices.iter().map(|row| {
            let visible = row.visible_devices.as_ref().filter(|_| row.ambiguous);
            let hint = visible.map(|list| format!("; started with CUDA_VISIBLE_DEVICES={list}")).unwrap_or_default();
            let [pid, device] = [row.pid.map(|pid| pid.0), row.device].map(|it| or_unknown(it, |it| it.to_string()));
            [pid, device, row.identity_text() + &hint]
        });
        table::write(self.out, ["pid", "device", "<GPU"], rows)
    }

    pub(super) fn reconciliation(&mut self) -> io::Result<()> {
        if self.report.reconciliation.is_empty() {
            return Ok(());
        }
        self.heading("Device memory by NVML, at the last sample")?;
        let rows = self.report.reconciliation.iter().map(|row| {
            let gpus: Vec<_> = row.gpus.iter().map(u32::to_string).collect();
            let it = row.balance;
            let [peak, nvml, traced, before, unexplained] =
                [row.peak_nvml_bytes, it.nvml_bytes, it.traced_bytes, it.before_attach_bytes, it.unexplained_bytes]
                    .map(|value| or_unknown(value, bytes));
            let over = super::nonzero(it.overcounted_bytes.unwrap_or(0), bytes);
            [or_unknown(row.pid, |pid| pid.to_string()), gpus.join(","), peak, nvml, traced, before, unexplained, over]
        });
        let headings = ["pid", "<GPU", "peak", "NVML", "traced", "before attach", "unexplained", "overcounted"];
        table::write(self.out, headings, rows)?;
        self.report.reconciliation.iter().filter_map(|row| row.nvml_note()).try_for_each(|it| self.paragraph("  ", &it))
    }

    pub(super) fn slow_calls(&mut self) -> io::Result<()> {
        let calls = &self.report.slow_calls;
        if calls.iter().all(|call| call.gpus.is_empty()) {
            return Ok(());
        }
        self.heading("Slow calls, and the device at that time")?;
        let mut rows = Vec::new();
        for call in calls {
            let pid =
                call.pid.filter(|_| self.report.processes.len() > 1).map(|pid| pid.to_string()).unwrap_or_default();
            let place = call.stack.as_ref().and_then(|stack| stack.place()).map(|frame| frame.brief());
            let (name, took) = (call.name.to_string(), duration(call.duration_ns));
            let mut lead = [duration(call.start_ns), pid, name, took, place.unwrap_or_default()];
            for gpu in call.gpus.iter().map(Some).chain(call.gpus.is_empty().then_some(None)) {
                let value = |metric| gpu.and_then(|gpu| *gpu.metrics.get(&metric)?);
                let [busy, clock, used, throttled] =
                    [Metric::UtilizationPercent, Metric::SmClockMhz, Metric::MemoryUsedBytes, Metric::ThrottledPercent]
                        .map(|metric| or_unknown(value(metric), |value| metric_text(metric, value)));
                let index = gpu.map_or_else(|| UNKNOWN.into(), |gpu| gpu.index.to_string());
                let offset = super::nonzero(gpu.map_or(0, |gpu| gpu.sample_offset_ns), duration);
                let [at, pid, name, took, place] = std::mem::take(&mut lead);
                rows.push([at, pid, name, took, index, busy, clock, used, throttled, offset, place]);
            }
        }
        let headings = [
            "at",
            "pid",
            "<function",
            "took",
            "GPU",
            "util",
            "SM clock",
            "memory used",
            "throttled",
            "sample offset",
            "<called at",
        ];
        table::write(self.out, headings, rows)
    }

    pub(super) fn counters(&mut self) -> io::Result<()> {
        let mut all: Vec<_> = self.report.process_counters.iter().collect();
        if all.is_empty() {
            return Ok(());
        }
        all.sort_by_key(|row| {
            std::cmp::Reverse(row.activity.user_ns.map(|ns| ns.saturating_add(row.activity.system_ns.unwrap_or(0))))
        });
        let load = or_unknown(self.report.load_average, |load| format!("{:.2} to {:.2}", load.min, load.max));
        self.heading(&format!("Processes (the machine's load average: {load})"))?;
        let headings = [
            "pid",
            "CPU",
            "user",
            "system",
            "threads",
            "VmRSS",
            "minor/major faults",
            "voluntary/involuntary switches",
        ];
        table::write(self.out, headings, all.iter().take(PROCESSES).map(|row| activity(row)))?;
        self.more(all.len(), PROCESSES, SEE_JSON)?;
        for row in all.iter().filter(|row| !row.memory.is_empty()).take(DETAILED) {
            self.heading(&format!("Memory of pid {}", whose(row)))?;
            let lines = row
                .memory
                .iter()
                .map(|(name, Extent { min, max, last })| [name.to_string(), bytes(*min), bytes(*max), bytes(*last)]);
            table::write(self.out, ["</proc", "min", "max", "last"], lines)?;
        }
        Ok(())
    }
}

fn whose(row: &ProcessCounters) -> String {
    let pid = or_unknown(row.pid, |pid| pid.to_string());
    if row.earlier_workers == 0 { pid } else { format!("{pid} +{}", count(row.earlier_workers)) }
}

fn activity(row: &ProcessCounters) -> [String; 8] {
    let it = row.activity;
    let pair =
        |first: Option<u64>, second| or_unknown(first.zip(second), |(a, b)| format!("{} / {}", count(a), count(b)));
    [
        whose(row),
        or_unknown(it.cpu_percent, text::percent),
        or_unknown(it.user_ns, duration),
        or_unknown(it.system_ns, duration),
        or_unknown(row.threads, |threads| count(threads.max)),
        or_unknown(row.memory.get("VmRSS"), |resident| bytes(resident.last)),
        pair(it.minor_faults, it.major_faults),
        pair(it.voluntary_switches, it.involuntary_switches),
    ]
}
