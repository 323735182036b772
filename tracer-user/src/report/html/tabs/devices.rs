//! NVML's view of each device.

use crate::{
    report::{
        Gpu, Reading, Subject, UNKNOWN,
        html::{charts::Width, page::Page},
        json_name, metric_label, metric_text, or_unknown,
    },
    samplers::Metric::{self, *},
};

/// Each chart has its metrics of every device. Those that keep still are only in the tables.
const CHARTS: [(&str, &[Metric]); 8] = [
    ("Utilization", &[UtilizationPercent, MemoryUtilizationPercent]),
    ("Memory", &[MemoryUsedBytes, ProcessMemoryBytes]),
    ("Clocks", &[SmClockMhz, MemoryClockMhz]),
    ("Throttling", &[ThrottledPercent]),
    ("Power", &[PowerWatts]),
    ("Temperature", &[TemperatureCelsius]),
    ("PCIe", &[PcieTxBytesPerSecond, PcieRxBytesPerSecond]),
    ("NvLink", &[NvlinkTxBytesPerSecond, NvlinkRxBytesPerSecond]),
];
const MAX_TABLES: usize = 64;

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    page.list("GPU metrics are missing", report.nvml_absent.clone());
    for (title, metrics) in CHARTS {
        let names: Vec<_> = metrics.iter().map(json_name).collect();
        page.chart(title, Width::Half, "", |series| {
            matches!(series.subject, Subject::Gpu(_)) && names.contains(&series.metric)
        });
    }
    correlation(page);
    report.gpus.iter().take(MAX_TABLES).for_each(|gpu| readings(page, gpu));
    if report.gpus.len() > MAX_TABLES {
        page.list(
            "More GPUs",
            [format!("These are the first {MAX_TABLES} of {}. --format csv has them all.", report.gpus.len())],
        );
    }
}

fn correlation(page: &mut Page<'_>) {
    let report = page.report;
    let parts = ["nvml_bytes", "traced_bytes", "before_attach_bytes", "unexplained_bytes"];
    page.chart("NVML's figure against the ledger", Width::Full, "", |series| parts.contains(&series.metric.as_str()));
    page.table("Who holds the device memory", &report.reconciliation)
        .id("pid", |row| row.pid.map(|pid| pid.0))
        .bytes("NVML", |row| row.balance.nvml_bytes)
        .bytes("traced", |row| row.balance.traced_bytes)
        .bytes("before attach", |row| row.balance.before_attach_bytes)
        .bytes("unexplained", |row| row.balance.unexplained_bytes)
        .bytes("overcounted", |row| row.balance.overcounted_bytes)
        .optional()
        .add();
    if report.gpus.is_empty() {
        return;
    }
    page.table("CUDA devices", &report.cuda_devices)
        .id("device", |row| row.device)
        .pid(|row| row.pid)
        .text("GPU", |row| row.identity_text())
        .add();
    page.table("Slow calls, and the device's state then", &report.slow_calls)
        .code("function", |call| call.name.to_string())
        .code("from", |call| super::calls::place(call.stack.as_deref()))
        .optional()
        .pid(|call| call.pid)
        .time("at", |call| call.start_ns)
        .time("took", |call| call.duration_ns)
        .bar()
        .time("p50", |call| call.p50_ns)
        .details(|call| {
            let states = call.gpus.iter().map(|gpu| {
                let known = gpu.metrics.iter().filter_map(|(metric, value)| {
                    Some(format!("{} {}", metric_label(*metric), metric_text(*metric, (*value)?)))
                });
                let when = match gpu.sample_offset_ns {
                    0 => "during the call".into(),
                    ns => format!("within {} of the call", crate::text::duration(ns)),
                };
                format!("GPU {}, {when}: {}", gpu.index, known.collect::<Vec<_>>().join(", "))
            });
            states.collect::<Vec<_>>()
        })
        .stack(|call| call.stack.as_deref())
        .add();
}

fn readings(page: &mut Page<'_>, gpu: &Gpu) {
    let [name, uuid] = [&gpu.name, &gpu.uuid].map(|text| text.as_deref().unwrap_or(UNKNOWN));
    let never_applied = |metric: &Metric, reading: &Option<Reading>| {
        metric.is_throttle_reason() && reading.is_none_or(|it| it.max == 0.0)
    };
    let rows: Vec<_> = gpu.metrics.iter().filter(|(metric, reading)| !never_applied(metric, reading)).collect();
    let cell = |metric: &Metric, value: Option<f64>| (or_unknown(value, |value| metric_text(*metric, value)), value);
    page.table(&format!("GPU {}: {name} ({uuid})", gpu.index), &rows)
        .text("metric", |(metric, _)| metric_label(**metric).into())
        .figure("mean", |(metric, reading)| cell(metric, reading.map(|reading| reading.mean)))
        .unexplained()
        .figure("max", |(metric, reading)| cell(metric, reading.map(|reading| reading.max)))
        .unexplained()
        .figure("last", |(metric, reading)| cell(metric, reading.map(|reading| reading.last)))
        .details(|(metric, _)| crate::glossary::lookup(&json_name(metric)).map(|term| term.text()))
        .add();
}
