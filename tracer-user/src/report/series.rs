//! Turns everything that varies over a run into time series of one shape, for the formats that draw charts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Balance, Report, Unit, json_name, metric_label};
use crate::{
    model::{Interval, Level},
    probes::api::Space,
    samplers::Metric,
    target::{Pid, ProcessId},
    topics::sampling::saved::Counted,
};

/// What a series measures.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// One space of memory, by name, over all processes.
    Memory(&'static str),
    /// A function, over all processes.
    Calls(String),
    /// The copies in one direction.
    Copies(String),
    /// A GPU, by NVML's index.
    Gpu(u32),
    /// One process. The id is needed because merged captures can have one PID twice.
    Process(Pid, ProcessId),
    Run,
    /// A host name, in a merge of the captures of several machines.
    Machine(String),
    /// The tensors whose allocation was seen, over all processes. They lie inside device memory.
    Tensors,
    /// PyTorch's cache in one process, on one CUDA ordinal. Its figures are absolute.
    Allocator(Pid, ProcessId, u32),
}

#[derive(Clone, Debug)]
pub struct Series {
    pub subject: Subject,
    /// The name for scripts, such as `live_bytes`.
    pub metric: String,
    /// The name for people, such as `device memory`.
    pub label: String,
    /// Whether each value is a level at the end of its interval, rather than a mean or a rate over it.
    pub is_level: bool,
    /// One point for each interval in which something was measured.
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    pub start_ns: u64,
    pub end_ns: u64,
    /// A level at the interval's end, a gauge's mean, or a rate.
    pub value: f64,
    /// The highest within the interval, where that is known.
    pub max: Option<f64>,
}

impl Series {
    pub fn unit(&self) -> Unit {
        Unit::of(&self.metric)
    }

    /// Says whether it is of memory that comes and goes within an interval, so that a chart should show its highs too.
    pub(crate) fn has_peaks(&self) -> bool {
        matches!(self.subject, Subject::Memory(_) | Subject::Tensors) || self.metric == "allocated_bytes"
    }

    pub fn all(report: &Report) -> Vec<Self> {
        let mut all = Collected::default();
        let intervals = || report.intervals.iter().filter(|interval| interval.traced_ns() > 0);
        for interval in intervals() {
            for (space, level) in &interval.memory {
                let (subject, label) = match space {
                    Space::Tensor => (Subject::Tensors, "tensors seen".into()),
                    _ => (Subject::Memory(space.name()), format!("{} memory", space.name())),
                };
                all.series(subject, "live_bytes", &label).push_level(interval, *level, 1.0);
            }
            all.allocators(report, interval);
            all.processes(report, interval);
            for ((index, metric), gauge) in &interval.gpus {
                let label = format!("GPU {index} {}", metric_label(*metric));
                let series = all.series(Subject::Gpu(*index), &json_name::<Metric>(metric), &label);
                series.push(interval, gauge.mean(), Some(gauge.max));
            }
        }
        // A rate is 0, and not unknown, in an interval with no call.
        let mut totals = BTreeMap::<(Subject, &str, String), BTreeMap<u64, f64>>::new();
        for interval in intervals() {
            // An estimate is made at the end of the time that it stands for, and is spread over that.
            let mut add = |subject, metric, label: String, amount: f64, span_ns: u64| {
                let from_ns = interval.end_ns.saturating_sub(span_ns).min(interval.start_ns);
                let amounts = totals.entry((subject, metric, label)).or_default();
                let until = report.intervals.partition_point(|it| it.end_ns <= interval.end_ns);
                for it in report.intervals[..until].iter().rev().take_while(|it| it.end_ns > from_ns) {
                    let part = (it.end_ns - it.start_ns.max(from_ns)) as f64 / (interval.end_ns - from_ns) as f64;
                    *amounts.entry(it.start_ns).or_default() += amount * part;
                }
            };
            let span_ns = |process: &ProcessId, counted: Counted| {
                let sampling = interval.sampling.get(process).filter(|it| it.estimates.contains_key(&counted));
                sampling.map_or(0, |sampling| sampling.span_ns)
            };
            for ((process, function), stats) in &interval.calls {
                let (name, subject) = (&function.name, Subject::Calls(function.name.to_string()));
                let span_ns = span_ns(process, Counted::Calls(function.clone()));
                add(subject.clone(), "calls_per_second", format!("{name} calls"), stats.count as f64, span_ns);
                if stats.returned > 0 {
                    add(subject, "time_percent", format!("{name} time"), stats.total_ns as f64 / 1e7, span_ns);
                }
            }
            for ((process, direction), traffic) in &interval.copies {
                let (name, span_ns) = (json_name(direction), span_ns(process, Counted::Copies(*direction)));
                add(
                    Subject::Copies(name.clone()),
                    "bytes_per_second",
                    format!("{name} copies"),
                    traffic.bytes as f64,
                    span_ns,
                );
            }
            if interval.quality.lost_events > 0 {
                add(
                    Subject::Run,
                    "lost_events_per_second",
                    "lost events".into(),
                    interval.quality.lost_events as f64,
                    0,
                );
            }
        }
        for ((subject, metric, label), amounts) in totals {
            let series = all.series(subject, metric, &label);
            for interval in intervals() {
                let amount = amounts.get(&interval.start_ns).copied().unwrap_or(0.0);
                series.push(interval, amount * 1e9 / interval.duration_ns() as f64, None);
            }
        }
        all.0.into_values().filter(|series| !series.points.is_empty()).collect()
    }

    fn push_level(&mut self, interval: &Interval, level: Level, per_unit: f64) {
        self.is_level = true;
        self.push(interval, level.last as f64 / per_unit, Some(level.high as f64 / per_unit));
    }

    fn push(&mut self, interval: &Interval, value: f64, max: Option<f64>) {
        let (start_ns, end_ns, max) = (interval.start_ns, interval.end_ns, max.filter(|max| max.is_finite()));
        self.points.extend(value.is_finite().then_some(Point { start_ns, end_ns, value, max }));
    }
}

#[derive(Default)]
struct Collected(BTreeMap<(Subject, String), Series>);

impl Collected {
    fn allocators(&mut self, report: &Report, interval: &Interval) {
        let are_several = report.tensors.as_ref().is_some_and(|tensors| tensors.allocators.len() > 1);
        for (&(id, device), stats) in &interval.allocators {
            let Some(&pid) = report.pids.get(&id) else { continue };
            let who = if are_several { format!("pid {pid} device {device} ") } else { String::new() };
            for (metric, name, level) in [
                ("allocated_bytes", "PyTorch allocated", stats.allocated),
                ("reserved_bytes", "PyTorch reserved", stats.reserved),
                ("allocated_before_bytes", "earlier tensors", stats.before_attach),
            ] {
                let series = self.series(Subject::Allocator(pid, id, device), metric, &format!("{who}{name}"));
                series.push_level(interval, level, 1.0);
            }
        }
    }

    fn processes(&mut self, report: &Report, interval: &Interval) {
        if let Some(load) = interval.load {
            self.series(Subject::Run, "load_average", "load average").push_level(interval, load, 100.0);
        }
        for (name, load) in &interval.machine_loads {
            let series =
                self.series(Subject::Machine(name.clone()), "load_average", &format!("load average on {name}"));
            series.push_level(interval, *load, 100.0);
        }
        let named = |id: &ProcessId| {
            let pid = *report.pids.get(id)?;
            let who = if report.pids.len() > 1 { format!("pid {pid} ") } else { String::new() };
            Some((Subject::Process(pid, *id), who))
        };
        for ((subject, who), counters) in interval.counters.iter().filter_map(|(id, it)| Some((named(id)?, it))) {
            let lines = counters.memory.iter().map(|(name, level)| (format!("{name}_bytes"), &**name, *level));
            for (metric, name, level) in lines.chain(counters.threads.map(|level| ("threads".into(), "threads", level)))
            {
                self.series(subject.clone(), &metric, &format!("{who}{name}")).push_level(interval, level, 1.0);
            }
            let (spent, threads) = (counters.spent, counters.by_thread);
            let rate = |count: u64, ns: u64| count as f64 * 1e9 / ns as f64;
            let voluntary = threads.map(|it| rate(it.voluntary_switches, it.elapsed_ns));
            let involuntary = threads.map(|it| rate(it.involuntary_switches, it.elapsed_ns));
            let rates = [
                ("cpu_percent", "CPU", counters.cpu_percent()),
                ("user_percent", "user CPU", spent.map(|it| rate(it.user_ns, it.elapsed_ns) / 1e7)),
                ("system_percent", "system CPU", spent.map(|it| rate(it.system_ns, it.elapsed_ns) / 1e7)),
                ("minor_faults_per_second", "minor faults", spent.map(|it| rate(it.minor_faults, it.elapsed_ns))),
                ("major_faults_per_second", "major faults", spent.map(|it| rate(it.major_faults, it.elapsed_ns))),
                ("voluntary_switches_per_second", "voluntary switches", voluntary),
                ("involuntary_switches_per_second", "involuntary switches", involuntary),
            ];
            for (metric, name, value) in rates {
                let Some(value) = value else { continue };
                self.series(subject.clone(), metric, &format!("{who}{name}")).push(interval, value, None);
            }
        }
        for ((subject, who), residency) in interval.residency.iter().filter_map(|(id, it)| Some((named(id)?, it))) {
            let balance = Balance::of(residency);
            let parts = [
                ("nvml_bytes", "NVML's figure", balance.nvml_bytes),
                ("traced_bytes", "traced", balance.traced_bytes),
                ("before_attach_bytes", "before the attach", balance.before_attach_bytes),
                ("unexplained_bytes", "unexplained", balance.unexplained_bytes),
                ("overcounted_bytes", "overcounted", balance.overcounted_bytes),
            ];
            for (metric, name, bytes) in parts {
                let Some(bytes) = bytes else { continue };
                let series = self.series(subject.clone(), metric, &format!("{who}{name}"));
                series.is_level = true;
                series.push(interval, bytes as f64, None);
            }
        }
    }

    fn series(&mut self, subject: Subject, metric: &str, label: &str) -> &mut Series {
        self.0.entry((subject, metric.into())).or_insert_with_key(|(subject, metric)| Series {
            subject: subject.clone(),
            metric: metric.clone(),
            label: label.into(),
            is_level: false,
            points: Vec::new(),
        })
    }
}
