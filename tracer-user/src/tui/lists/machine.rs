//! GPUs and processes.

use std::collections::BTreeMap;

use super::{Detail, Table, Value, correlation::balance_text, memory::holding};
use crate::{
    model::{Merge, Recording},
    probes::api::Space,
    report::{Gpu, Process, ProcessCounters, Report, metric_label, metric_text, or_unknown},
    samplers::Metric,
    target::ProcessId,
    text::{bytes, count, counted, duration},
    tui::{
        style::{DIM, MAGENTA, PLAIN},
        view::View,
    },
};

pub static GPUS: Table<Gpu> = Table {
    caption: "NVML's latest sample",
    rows: |view| &view.report.gpus,
    why_empty: |view| view.report.nvml_absent.clone().unwrap_or_else(|| "No sample from NVML.".into()),
    columns: &[
        ("GPU", 1, |gpu| Value::id(Some(gpu.index))),
        ("name", 0, |gpu| Value::text(or_unknown(gpu.name.clone(), |name| name))),
        ("utilization", 2, |gpu| latest(gpu, Metric::UtilizationPercent)),
        ("memory used", 3, |gpu| latest(gpu, Metric::MemoryUsedBytes)),
        ("memory total", 7, |gpu| latest(gpu, Metric::MemoryTotalBytes)),
        ("process memory", 4, |gpu| latest(gpu, Metric::ProcessMemoryBytes)),
        ("power", 5, |gpu| latest(gpu, Metric::PowerWatts)),
        ("temperature", 6, |gpu| latest(gpu, Metric::TemperatureCelsius)),
    ],
    main: "utilization",
    key: |gpu| gpu.index.into(),
    depth: None,
    stack: |_| None,
    detail: gpu,
};

fn latest<'a>(gpu: &Gpu, metric: Metric) -> Value<'a> {
    let now = gpu.reading(metric).and_then(|reading| reading.now);
    Value::worded(now, or_unknown(now, |now| metric_text(metric, now)))
}

fn gpu(gpu: &Gpu, view: &View) -> Detail {
    let readings = gpu.metrics.iter().map(|(metric, reading)| {
        let reading = or_unknown(*reading, |reading| {
            let show = |value| metric_text(*metric, value);
            format!("{} (mean {}, max {})", or_unknown(reading.now, show), show(reading.mean), show(reading.max))
        });
        format!("{} {reading}", metric_label(*metric))
    });
    let detail = Detail::new(format!("GPU {} {}", gpu.index, gpu.name.as_deref().unwrap_or_default()))
        .facts(gpu.uuid.clone(), DIM)
        .facts(["The stacks are those of the CUDA devices that can be this GPU.".into()], DIM);
    let others = view.report.cuda_devices.iter().filter(|device| !device.candidates.contains(&gpu.index));
    let others: Vec<_> = others.map(|device| (device.pid, device.device)).collect();
    let on_a_device = view.report.leak_rows().iter().filter(|leak| {
        matches!(leak.space, Space::Device | Space::Tensor) && !others.contains(&(leak.pid, leak.device))
    });
    holding(readings.fold(detail, Detail::fact), on_a_device)
}

/// A process, and its share of the run.
pub struct ProcessRow {
    pub id: ProcessId,
    pub process: Process,
    pub counters: Option<ProcessCounters>,
    calls: u64,
    errors: u64,
    total_ns: u64,
    /// Live bytes, in the spaces that have a ledger.
    held: BTreeMap<Space, u64>,
    /// In tensors allocated while tracing, on all devices. Without a cache they have no ledger of their own.
    tensor_bytes: Option<u64>,
}

impl ProcessRow {
    pub fn all(recording: &Recording, report: &Report) -> Vec<Self> {
        let mut counters: BTreeMap<_, _> = recording.total.counters.keys().zip(&report.process_counters).collect();
        let processes = recording.meta.processes.keys().zip(report.processes.iter().cloned());
        let mut rows: BTreeMap<_, _> = processes
            .map(|(&id, process)| {
                let counters = counters.remove(&id).cloned();
                (
                    id,
                    Self {
                        id,
                        process,
                        counters,
                        calls: 0,
                        errors: 0,
                        total_ns: 0,
                        held: BTreeMap::new(),
                        tensor_bytes: None,
                    },
                )
            })
            .collect();
        for ((process, _), stats) in &recording.total.calls {
            if let Some(row) = rows.get_mut(process) {
                row.calls.absorb(&stats.count);
                row.errors.absorb(&stats.errors);
                row.total_ns.absorb(&stats.total_ns);
            }
        }
        for (ledger, totals) in &recording.tables.ledgers {
            if let Some(row) = rows.get_mut(&ledger.process) {
                row.held.entry(ledger.space).or_default().absorb(&totals.live().bytes);
            }
        }
        for allocator in report.tensors.iter().flat_map(|tensors| &tensors.allocators) {
            if let Some(row) = rows.get_mut(&allocator.process) {
                let seen = allocator.allocated_bytes.saturating_sub(allocator.allocated_before_bytes.unwrap_or(0));
                row.tensor_bytes.get_or_insert(0).absorb(&seen);
            }
        }
        rows.into_values().collect()
    }

    /// What only a return probe can tell.
    fn returned(&self, number: u64) -> Option<u64> {
        (!self.process.entry_only).then_some(number)
    }

    fn held<'a>(&self, space: Space) -> Value<'a> {
        match self.held.get(&space) {
            None if space != Space::Device => Value::Blank,
            held => Value::Bytes(self.returned(held.copied().unwrap_or(0))),
        }
    }
}

pub static PROCESSES: Table<ProcessRow> = Table {
    caption: "P chooses one",
    rows: |view| &view.processes,
    why_empty: |_| "No process.".into(),
    columns: &[
        ("pid", 1, |row| Value::id(Some(row.process.pid.0))),
        ("rank", 2, |row| row.process.rank.map_or(Value::Blank, |rank| Value::id(Some(rank)))),
        ("command", 0, |row| Value::text(&row.process.command)),
        ("count", 4, |row| Value::Count(Some(row.calls))),
        ("errors", 4, |row| Value::Trouble(row.returned(row.errors))),
        ("total", 5, |row| Value::Time(row.returned(row.total_ns))),
        ("CPU", 5, |row| row.counters.as_ref().map_or(Value::Blank, |it| Value::Percent(it.activity.cpu_percent))),
        ("VmRSS", 6, |row| {
            row.counters.as_ref().map_or(Value::Blank, |it| Value::Bytes(it.memory.get("VmRSS").map(|it| it.last)))
        }),
        ("device held", 3, |row| row.held(Space::Device)),
        ("tensors held", 3, |row| row.tensor_bytes.map_or(Value::Blank, |bytes| Value::Bytes(Some(bytes)))),
        ("managed held", 6, |row| row.held(Space::Managed)),
        ("pinned held", 7, |row| row.held(Space::Pinned)),
        ("heap held", 6, |row| row.held(Space::Heap)),
        ("mapped held", 8, |row| row.held(Space::Mapped)),
    ],
    main: "device held",
    key: |row| row.id.0.into(),
    depth: None,
    stack: |_| None,
    detail: process,
};

fn process(ProcessRow { id, process, counters, .. }: &ProcessRow, view: &View) -> Detail {
    let (report, pid) = (&view.report, process.pid);
    let standouts =
        report.ranks.standouts.iter().filter(|standout| (standout.pid, standout.rank) == (pid, process.rank));
    let pictures = report.tensors.iter().flat_map(|tensors| &tensors.gpu_memory).filter(|it| it.process == *id);
    let libraries = process.libraries.iter().map(|it| format!("{} in {}", counted(it.probes.into(), "probe"), it.path));
    let detail = Detail::new(format!("pid {pid}"))
        .headline(&process.command)
        .facts(standouts.map(|standout| standout.message.clone()), MAGENTA)
        .facts(pictures.map(|it| format!("{}: {}", it.device_text(), it.sum_text())), PLAIN)
        .facts(report.reconciliation.iter().filter(|row| row.pid == Some(pid)).map(balance_text), PLAIN)
        .facts(counters.iter().flat_map(counters_text), PLAIN)
        .facts(process.remarks(), DIM)
        .facts(libraries.chain(process.allocators.iter().map(|path| format!("heap probes in {path}"))), DIM);
    holding(detail, report.leak_rows().iter().filter(|leak| leak.pid == Some(pid)))
}

fn counters_text(ProcessCounters { activity, memory, .. }: &ProcessCounters) -> [String; 2] {
    let [user, system] = [activity.user_ns, activity.system_ns].map(|ns| or_unknown(ns, duration));
    let counts =
        [activity.minor_faults, activity.major_faults, activity.voluntary_switches, activity.involuntary_switches];
    let [minor, major, voluntary, involuntary] = counts.map(|number| or_unknown(number, count));
    let lines: Vec<_> = memory.iter().map(|(line, extent)| format!("{line} {}", bytes(extent.last))).collect();
    [
        format!(
            "CPU: {user} user, {system} system. Faults: {minor} minor, {major} major. Context switches: {voluntary} \
             voluntary, {involuntary} not."
        ),
        lines.join(", "),
    ]
}
