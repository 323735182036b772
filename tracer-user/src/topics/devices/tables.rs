//! The tables of GPUs: NVML's readings, which CUDA device is which GPU, and NVML's figure against the ledger.

use std::{collections::BTreeMap, io, sync::Arc};

use serde_json::json;

use crate::{
    glossary,
    probes::api::Space,
    report::{
        CudaDevice, Gpu, Reading, Reconciliation, Report, UNKNOWN, json_name, metric_label, metric_text, or_unknown,
        tables::{column::*, *},
    },
    samplers::Metric,
    text,
    topics::memory::tables::holding,
};

fn reading<'a>(metric: Metric, value: Option<f64>) -> Value<'a> {
    Value::spelled(or_unknown(value, |value| metric_text(metric, value)), value)
}

fn latest<'a>(gpu: &Gpu, metric: Metric) -> Value<'a> {
    reading(metric, gpu.reading(metric).and_then(|reading| reading.now))
}

/// Text and HTML have [`READINGS`] instead.
pub static GPUS: Table<Gpu> = Table {
    about: About {
        key: "gpus",
        title: "GPUs",
        caption: "NVML's latest sample",
        tab: Tab::Gpus,
        presence: |_, medium| if medium == Medium::Ui { Presence::Always } else { Presence::Never },
        why_empty: |report| report.nvml_absent.clone().unwrap_or_else(|| "No sample from NVML.".into()),
        ..About::DEFAULT
    },
    rows: |report| (&report.gpus).into(),
    columns: &[
        (id("GPU", 1), |gpu| gpu.index.into()),
        (label("name", NAME).means("The device's model, as NVML names it."), |gpu| gpu.name.as_deref().into()),
        (percent("utilization", 2).main(), |gpu| latest(gpu, Metric::UtilizationPercent)),
        (bytes("memory used", 3), |gpu| latest(gpu, Metric::MemoryUsedBytes)),
        (bytes("memory total", 7), |gpu| latest(gpu, Metric::MemoryTotalBytes)),
        (bytes("process memory", 4), |gpu| latest(gpu, Metric::ProcessMemoryBytes)),
        (count("power", 5), |gpu| latest(gpu, Metric::PowerWatts)),
        (count("temperature", 6), |gpu| latest(gpu, Metric::TemperatureCelsius)),
    ],
    csv: Csv::Rows(write_gpus),
    related: |detail, gpu, report| {
        let readings = gpu.metrics.iter().map(|(metric, reading)| {
            let show = |value| metric_text(*metric, value);
            let all =
                |it: Reading| format!("{} (mean {}, max {})", or_unknown(it.now, show), show(it.mean), show(it.max));
            format!("{} {}", metric_label(*metric), or_unknown(*reading, all))
        });
        let others = report.cuda_devices.iter().filter(|device| !device.candidates.contains(&gpu.index));
        let others: Vec<_> = others.map(|device| (device.pid, device.device)).collect();
        let leaks = report.leak_rows().iter().filter(|leak| {
            matches!(leak.space, Space::Device | Space::Tensor) && !others.contains(&(leak.pid, leak.device))
        });
        let scope = "The stacks are those of the CUDA devices that can be this GPU.".into();
        holding(
            detail.facts(gpu.uuid.clone().into_iter().chain([scope]), Tone::Dim).facts(readings, Tone::Plain),
            leaks,
        )
    },
    ..Table::DEFAULT
};

fn write_gpus(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for gpu in &report.gpus {
        for (metric, reading) in &gpu.metrics {
            let names = json!({"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "metric": metric});
            sheet.row("gpus", reading, names)?;
        }
    }
    Ok(())
}

const OF_SAMPLES: &str = "The mean, the highest and the last of NVML's samples. A true extreme can fall between two.";

/// A row is a GPU's name, a metric, and its samples.
pub static READINGS: Table<(Arc<str>, Metric, Reading)> = Table {
    about: About {
        key: "gpu_readings",
        title: "NVML",
        tab: Tab::Gpus,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        notes: notes_on_missing_metrics,
        text_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| {
        let rows = report.gpus.iter().flat_map(|gpu| {
            let [name, uuid] = [&gpu.name, &gpu.uuid].map(|text| text.as_deref().unwrap_or(UNKNOWN));
            let name = Arc::from(format!("GPU {}, {name}, {uuid}", gpu.index));
            gpu.metrics.iter().filter_map(move |(metric, reading)| Some((Arc::clone(&name), *metric, (*reading)?)))
        });
        rows.filter(|(_, metric, reading)| !metric.is_throttle_reason() || reading.max > 0.0).collect()
    },
    columns: &[
        (label("GPU", 1).group(), |(gpu, ..)| gpu.into()),
        (label("metric", NAME).means("What NVML measures. `gputrace explain METRIC` says what each means."), |row| {
            format!("{}{}", if row.1.is_throttle_reason() { "  " } else { "" }, metric_label(row.1)).into()
        }),
        (count("mean", 1).means(OF_SAMPLES), |(_, metric, it)| {
            reading(*metric, Some(it.mean)).only_if(!metric.is_cumulative())
        }),
        (count("max", 2).means(OF_SAMPLES), |(_, metric, it)| reading(*metric, Some(it.max))),
        (count("last", 2).means(OF_SAMPLES), |(_, metric, it)| reading(*metric, Some(it.last))),
    ],
    csv: Csv::None,
    detail: |detail, (_, metric, _)| {
        detail.facts(glossary::lookup(&json_name(metric)).map(|it| it.text()), Tone::Plain)
    },
    ..Table::DEFAULT
};

fn notes_on_missing_metrics(report: &Report) -> Vec<String> {
    let mut gpus_without = BTreeMap::<_, Vec<_>>::new();
    for gpu in &report.gpus {
        let missing = gpu.metrics.iter().filter(|(metric, reading)| reading.is_none() && !metric.is_throttle_reason());
        let missing: Vec<_> = missing.map(|(metric, _)| metric_label(*metric)).collect();
        gpus_without.entry(missing).or_default().push(gpu.index.to_string());
    }
    let notes = gpus_without.into_iter().filter(|(missing, _)| !missing.is_empty());
    notes.map(|(missing, gpus)| format!("{UNKNOWN} on GPU {}: {}", gpus.join(", "), missing.join(", "))).collect()
}

pub static CUDA_DEVICES: Table<CudaDevice> = Table {
    about: About {
        key: "cuda_devices",
        title: "CUDA devices",
        tab: Tab::Gpus,
        presence: |Report { gpus, cuda_devices, .. }, _| {
            Presence::only_if(
                gpus.len() > 1 || (!gpus.is_empty() && cuda_devices.iter().any(|device| device.ambiguous)),
            )
        },
        text_rows: 64,
        ..About::DEFAULT
    },
    rows: |report| (&report.cuda_devices).into(),
    columns: &[
        (pid(1), |row| row.pid.into()),
        (id("device", 1), |row| row.device.into()),
        (status("GPU", NAME), |row| {
            let visible = row.visible_devices.as_ref().filter(|_| row.ambiguous);
            let hint = visible.map(|list| format!("; started with CUDA_VISIBLE_DEVICES={list}")).unwrap_or_default();
            (row.identity_text() + &hint).into()
        }),
    ],
    csv: Csv::Members(|row| members(row, json!({"note": row.identity_text()}))),
    ..Table::DEFAULT
};

pub static BALANCES: Table<Reconciliation> = Table {
    about: About {
        key: "reconciliation",
        title: "Device memory by NVML",
        short_title: Some("NVML"),
        caption: "of each process on all its GPUs, at the last sample",
        notes: |report| report.reconciliation.iter().filter_map(Reconciliation::nvml_note).collect(),
        text_rows: 64,
        ..About::DEFAULT
    },
    rows: |report| (&report.reconciliation).into(),
    columns: &[
        (pid(NAME), |row| row.pid.into()),
        (status("GPU", 5), |row| row.gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",").into()),
        (bytes("peak NVML", 5), |row| row.peak_nvml_bytes.into()),
        (
            bytes("NVML", 1)
                .main()
                .means("What NVML says that this process holds on all its GPUs, with its contexts and code."),
            |row| row.balance.nvml_bytes.into(),
        ),
        (bytes("traced", 2), |row| row.balance.traced_bytes.into()),
        (bytes("before attach", 3), |row| row.balance.before_attach_bytes.into()),
        (bytes("unexplained", 2), |row| row.balance.unexplained_bytes.into()),
        (bytes("overcounted", 4).unless_zero(), |row| Value::or_blank(row.balance.overcounted_bytes)),
    ],
    csv: Csv::Members(|row| members(row.balance, json!({"pid": row.pid, "peak_nvml_bytes": row.peak_nvml_bytes}))),
    detail: |detail, row| detail.facts(row.nvml_note(), Tone::Plain),
    related: |detail, row, report| {
        let devices = report.cuda_devices.iter().filter(|device| device.pid == row.pid).map(|device| {
            format!("CUDA device {} is {}", or_unknown(device.device, |it| it.to_string()), device.identity_text())
        });
        let leaks = report.leaks.iter().filter(|leak| leak.pid == row.pid && leak.space == Space::Device);
        holding(detail.facts(devices, Tone::Dim), leaks)
    },
    ..Table::DEFAULT
};

pub fn balance_text(Reconciliation { balance, .. }: &Reconciliation) -> String {
    let parts = [balance.nvml_bytes, balance.traced_bytes, balance.before_attach_bytes, balance.unexplained_bytes];
    let [nvml, traced, before, unexplained] = parts.map(|part| or_unknown(part, text::bytes));
    format!("NVML's figure is {nvml}: {traced} traced, {before} there before the attach, {unexplained} unexplained.")
}
