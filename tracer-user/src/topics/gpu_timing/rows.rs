//! The time that kernels and copies took on the GPU, which CUPTI records under `run --gpu-timing`.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    collect::event::Shape,
    model::{GpuKey, GpuStats, GpuWork, Merge, Recording},
    probes::api::Direction,
    report::{Kernel, Stack, StackCache, pid},
    symbols::Cut,
    target::Pid,
    text::counted,
};

#[derive(Clone, Debug, Serialize)]
pub struct GpuTiming {
    /// The processes in which CUPTI recorded.
    pub pids: Vec<Pid>,
    /// This is `None` if there are no such processes.
    pub lost_records: Option<u64>,
    /// Sorted by time, with the most first.
    pub work: Vec<GpuRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuKind {
    Kernel,
    Copy,
    Memset,
    Migration,
    CpuFault,
    GpuFault,
}

/// The work of one kind that one call, from one stack, gave to one device.
#[derive(Clone, Debug, Serialize)]
pub struct GpuRow {
    pub pid: Option<Pid>,
    pub device: Option<u32>,
    pub kind: GpuKind,
    pub name: String,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub dynamic_shared_bytes: Option<u64>,
    pub direction: Option<Direction>,
    pub pageable: Option<bool>,
    pub count: u64,
    /// How many of `count` the times cover.
    pub timed: u64,
    pub bytes: Option<u64>,
    pub bytes_per_second: Option<f64>,
    pub total_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// This and the next two delays are means.
    pub queue_delay_ns: Option<u64>,
    pub submit_delay_ns: Option<u64>,
    pub start_delay_ns: Option<u64>,
    pub launched_by: Option<Arc<str>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

impl GpuRow {
    fn new(recording: &Recording, stacks: &mut StackCache, key: &GpuKey, stats: &GpuStats) -> Self {
        let (kind, shape, direction, pageable) = match key.work {
            GpuWork::Kernel(_, shape) => (GpuKind::Kernel, shape, None, None),
            GpuWork::Copy { direction, pageable } => (GpuKind::Copy, None, Some(direction), Some(pageable)),
            GpuWork::Memset => (GpuKind::Memset, None, None, None),
            GpuWork::Migration(direction) => (GpuKind::Migration, None, Some(direction), None),
            GpuWork::CpuFault => (GpuKind::CpuFault, None, None, None),
            GpuWork::GpuFault => (GpuKind::GpuFault, None, None, None),
        };
        let has_bytes = matches!(kind, GpuKind::Copy | GpuKind::Memset | GpuKind::Migration);
        let running = stats.running;
        let stack = stacks.of(recording, key.stack);
        Self {
            pid: pid(recording, key.process),
            device: key.device,
            kind,
            name: key.work.label(&recording.tables),
            grid: shape.map(|shape| shape.grid),
            block: shape.map(|shape| shape.block),
            dynamic_shared_bytes: shape.map(|shape| shape.dynamic_shared_bytes),
            direction,
            pageable,
            count: stats.count,
            timed: running.count,
            bytes: has_bytes.then_some(stats.bytes),
            bytes_per_second: (has_bytes && running.total_ns > 0)
                .then(|| stats.timed_bytes as f64 * 1e9 / running.total_ns as f64),
            total_ns: (running.count > 0).then_some(running.total_ns),
            mean_ns: running.mean_ns(),
            min_ns: running.range_ns.map(|(min, _)| min),
            max_ns: running.range_ns.map(|(_, max)| max),
            queue_delay_ns: stats.queued.mean_ns(),
            submit_delay_ns: stats.submitted.mean_ns(),
            start_delay_ns: stats.since_call.mean_ns(),
            launched_by: key.call.as_ref().map(|call| call.name.clone()),
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack,
        }
    }
}

impl GpuTiming {
    /// Returns `None` unless it was asked for.
    pub(crate) fn new(recording: &Recording, stacks: &mut StackCache) -> Option<Self> {
        let timing = &recording.total.gpu_timing;
        if !recording.meta.run.gpu_timing && timing.lost.is_empty() {
            return None;
        }
        let mut merged = BTreeMap::<GpuKey, GpuStats>::new();
        for (key, stats) in &timing.work {
            merged.entry(GpuKey { launched: None, ..key.clone() }).or_default().absorb(stats);
        }
        let mut work: Vec<_> = merged.iter().map(|(key, stats)| GpuRow::new(recording, stacks, key, stats)).collect();
        work.sort_by_cached_key(|row| Reverse((row.total_ns, row.count)));
        Some(Self {
            pids: timing.lost.keys().filter_map(|process| pid(recording, *process)).collect(),
            lost_records: timing.lost.values().copied().reduce(u64::saturating_add),
            work,
        })
    }

    /// Gives each kernel its time on the GPU, and returns what the reader should know of it.
    pub(crate) fn annotate(&self, recording: &Recording, kernels: &mut [Kernel]) -> Vec<String> {
        if self.lost_records.is_none() {
            return Vec::new();
        }
        let mut times = BTreeMap::<(Option<&str>, Option<Shape>), GpuStats>::new();
        for (key, stats) in &recording.total.gpu_timing.work {
            if let GpuWork::Kernel(named, shape) = key.work {
                let name = key.launched.or(named).and_then(|kernel| recording.tables.kernels.get(&kernel));
                times.entry((name.map(String::as_str), shape)).or_default().absorb(stats);
            }
        }
        let mut untimed = 0;
        for kernel in kernels {
            let shape = (kernel.grid.zip(kernel.block).zip(kernel.dynamic_shared_bytes))
                .map(|((grid, block), dynamic_shared_bytes)| Shape { grid, block, dynamic_shared_bytes });
            let stats = shape.and_then(|shape| times.get(&(Some(kernel.name.as_deref()?), Some(shape))));
            let running = stats.map(|stats| stats.running).unwrap_or_default();
            kernel.gpu_total_ns = (running.count > 0).then_some(running.total_ns);
            kernel.gpu_timed = Some(running.count);
            untimed.absorb(&kernel.count.saturating_sub(running.count));
        }
        let lost = self.lost_records.filter(|lost| *lost > 0).map(|lost| {
            let records = counted(lost, "record");
            format!("At least {records} of GPU work found no room in a buffer, and is in no GPU time.")
        });
        // While the run goes on, the records of the latest launches are always still on their way.
        let untimed = (untimed > 0 && recording.meta.run.ending.is_some()).then(|| {
            let starts = counted(untimed, "kernel start");
            format!("The GPU time of {starts} is unknown, and missing from that of kernels.")
        });
        let timed = times.values().map(|stats| stats.running.count).fold(0, u64::saturating_add);
        let launched = recording.total.launches.values().map(|launches| launches.count).fold(0, u64::saturating_add);
        let uncounted = timed.saturating_sub(launched);
        let uncounted = (uncounted > 0 && recording.meta.run.ending.is_some()).then(|| {
            let starts = counted(uncounted, "kernel start");
            format!("CUPTI timed {starts} beyond the counts of kernels, as a graph with unknown contents would cause.")
        });
        [lost, untimed, uncounted].into_iter().flatten().collect()
    }
}
