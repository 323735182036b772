//! Finds idle and throttled GPUs, and device memory that no traced allocation explains, from NVML's samples.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::{Counters, Gauge, Interval, Merge},
    probes::api,
    report::{Balance, Case, Finding, FindingKind, SETTLED_NS, Stake, costliest_stack, metric_label, metric_text},
    samplers::Metric,
    target::ProcessId,
    text::{bytes, counted, duration, percent},
    topics::regions::rows::waits::polls,
};

/// Fewer samples than this prove nothing.
const LEAST_SAMPLES: u64 = 5;
const IDLE_PERCENT: f64 = 20.0;
const BUSY_PERCENT: f64 = 80.0;
const THROTTLED_PERCENT: f64 = 10.0;
/// The least unexplained memory for each device that is a finding. A context with its code takes several hundred MiB.
const UNEXPLAINED_BYTES: u64 = 1 << 30;
const UNEXPLAINED_PART: u64 = 10;

/// Returns NVML's indices of the devices that the process is known to use.
fn gpus_of(case: &Case, process: ProcessId) -> BTreeSet<u32> {
    let listed = case.recording.total.residency.get(&process).into_iter().flat_map(|it| it.gpus.keys().copied());
    let identified = case.report.cuda_devices.iter().filter(|row| row.process == process).filter_map(|row| row.index);
    listed.chain(identified).collect()
}

pub(crate) fn launches(interval: &Interval, process: ProcessId) -> u64 {
    let own = interval.launches.iter().filter(|(key, _)| key.process == process);
    own.map(|(_, launches)| launches.count).fold(0, u64::saturating_add)
}

pub(crate) fn idle_gpu(case: &mut Case) -> Option<Finding> {
    let launchers: BTreeSet<_> = case.recording.total.launches.keys().map(|key| key.process).collect();
    let found = launchers.into_iter().filter_map(|process| Some((process, idle_gpu_of(case, process)?)));
    let (process, finding) = found.max_by_key(|(_, finding)| finding.ns_at_stake)?;
    let stack = costliest_stack(case, process, "Launch");
    Some(finding.at(case.pid(process), case.stack(stack)))
}

/// Returns the intervals from a process's first launch to its last, which leaves out start-up.
fn working_window<'a>(case: &Case<'a>, process: ProcessId) -> Option<&'a [Arc<Interval>]> {
    let (intervals, works) = (&case.recording.intervals, |it: &Arc<Interval>| launches(it, process) > 0);
    Some(&intervals[intervals.iter().position(works)?..=intervals.iter().rposition(works)?])
}

/// Returns the busiest of a process's GPUs, with its mean utilization while the process worked.
fn busiest_gpu(case: &Case, process: ProcessId) -> Option<(u32, f64)> {
    let window = working_window(case, process)?;
    let utilization = |gpu: u32| {
        let mut sum: Option<Gauge> = None;
        window.iter().for_each(|it| sum.absorb(&it.gpus.get(&(gpu, Metric::UtilizationPercent)).copied()));
        sum.filter(|sum| sum.samples >= LEAST_SAMPLES).map(|sum| (gpu, sum.mean()))
    };
    let all: Vec<_> = gpus_of(case, process).into_iter().map(utilization).collect::<Option<_>>()?;
    all.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))
}

pub(crate) fn utilization(case: &Case, process: ProcessId) -> Option<f64> {
    busiest_gpu(case, process).map(|(_, used)| used)
}

/// Says whether a process leaves its GPU idle.
fn idle_gpu_of(case: &Case, process: ProcessId) -> Option<Finding> {
    // Without return probes, a busy thread may be a spinning wait.
    case.recording.meta.processes.get(&process).filter(|it| !it.entry_only)?;
    let window = working_window(case, process)?;
    let window_ns = window.last()?.end_ns.checked_sub(window[0].start_ns).filter(|ns| *ns >= SETTLED_NS)?;
    let (gpu, used) = busiest_gpu(case, process).filter(|it| it.1 < IDLE_PERCENT)?;

    let (mut host, mut waited_ns) = (Counters::default(), 0u64);
    let is_wait = |name: &str| api::row_for_symbol(name.as_bytes()).is_some_and(|row| row.synchronises());
    for interval in window {
        host.by_thread.absorb(&interval.counters.get(&process).and_then(|it| it.by_thread));
        let waits = interval.calls.iter().filter(|((of, it), _)| *of == process && is_wait(&it.name));
        waits.for_each(|(_, stats)| waited_ns.absorb(&stats.total_ns));
        let polling = interval.waits.iter().filter(|((of, it), _)| *of == process && polls(&it.name));
        polling.for_each(|(_, waited)| waited_ns.absorb(&waited.total_ns));
    }
    let busy = host.busiest_thread_percent().filter(|busy| *busy >= BUSY_PERCENT && waited_ns < window_ns / 2)?;

    let thread = case.in_pid(case.pid(process));
    let message =
        format!("GPU {gpu} is idle {} of the time, behind a busy host thread{thread}.", percent(100.0 - used));
    let evidence = format!(
        "Over the {} from the first launch to the last, utilization averaged {}. The busiest thread was running, or \
         ready to, {} of that time, and waits for the device took {}.",
        duration(window_ns),
        percent(used),
        percent(busy),
        duration(waited_ns),
    );
    let advice = "The tables of gaps and steps say where the host's time goes, and --profile shows all of it. Move data \
                  loading to other threads, use larger batches, or replay many small launches as a CUDA graph.";
    let idle_ns = (window_ns as f64 * (1.0 - used / 100.0)) as u64;
    Some(Finding::new(FindingKind::IdleGpu, Stake::Time(idle_ns), message, evidence, advice))
}

pub(crate) fn throttling(case: &mut Case) -> Option<Finding> {
    let used: BTreeSet<_> = case.recording.meta.processes.keys().flat_map(|process| gpus_of(case, *process)).collect();
    used.into_iter().filter_map(|gpu| throttles(case, gpu)).max_by_key(|finding| finding.ns_at_stake)
}

fn throttles(case: &Case, gpu: u32) -> Option<Finding> {
    let gauge = |metric| case.recording.total.gpus.get(&(gpu, metric));
    let throttled =
        gauge(Metric::ThrottledPercent).filter(|it| it.samples >= LEAST_SAMPLES && it.mean() >= THROTTLED_PERCENT)?;
    let reasons = Metric::SLOWDOWNS.into_iter().filter_map(|metric| Some((metric, gauge(metric)?.mean())));
    let (reason, _) = reasons.max_by(|one, other| one.1.total_cmp(&other.1))?;

    // The clock while it was throttled, as nearly as the intervals tell.
    let (mut clock, mut throttled_ns): (Option<Gauge>, f64) = (None, 0.0);
    for interval in &case.recording.intervals {
        let share = interval.gpus.get(&(gpu, Metric::ThrottledPercent)).map_or(0.0, |it| it.mean() / 100.0);
        throttled_ns += share * interval.duration_ns() as f64;
        clock.absorb(&interval.gpus.get(&(gpu, Metric::SmClockMhz)).copied().filter(|_| share >= 0.5));
    }
    let clocks = clock.map(|it| it.mean()).zip(gauge(Metric::SmClockMaxMhz).map(|it| it.max).filter(|it| *it > 0.0));
    let lost = clocks.map_or(1.0, |(mhz, limit)| (1.0 - mhz / limit).max(0.0));

    let message = format!(
        "GPU {gpu} was throttled {} of the time, mostly by its {}.",
        percent(throttled.mean()),
        metric_label(reason)
    );
    let peaks = [Metric::PowerWatts, Metric::PowerLimitWatts, Metric::TemperatureCelsius].into_iter();
    let peaks = peaks.filter_map(|it| Some(format!("{} {}", metric_label(it), metric_text(it, gauge(it)?.max))));
    let facts: Vec<_> = [counted(throttled.samples, "sample")]
        .into_iter()
        .chain(clocks.map(|(mhz, limit)| format!("SM clock {mhz:.0} of {limit:.0} MHz while throttled")))
        .chain(peaks.map(|peak| format!("highest {peak}")))
        .collect();
    let advice = match reason {
        Metric::ThrottlePowerCapPercent => {
            "If the supply and the cooling allow, raise the limit with `nvidia-smi -pl`."
        }
        Metric::ThrottlePowerBrakePercent => "Check the power supply and its cables.",
        _ => "Check the airflow, the fans and the power supply; `nvidia-smi -q -d TEMPERATURE` gives the thresholds.",
    };
    let stake = Stake::Time((throttled_ns * lost) as u64);
    Some(Finding::new(FindingKind::Throttling, stake, message, format!("{}.", facts.join("; ")), advice))
}

pub(crate) fn unexplained_memory(case: &mut Case) -> Option<Finding> {
    // An allocation that was lost is in NVML's figure too.
    let processes = case.recording.total.residency.keys().filter(|_| case.recording.total.quality.lost_events == 0);
    processes.filter_map(|process| unexplained_in(case, *process)).max_by_key(|finding| finding.bytes_at_stake)
}

fn unexplained_in(case: &Case, process: ProcessId) -> Option<Finding> {
    let total = case.recording.total.residency.get(&process)?;
    let Balance { nvml_bytes, traced_bytes, before_attach_bytes, unexplained_bytes, .. } = Balance::of(total);
    let least = UNEXPLAINED_BYTES.saturating_mul(total.gpus.len().max(1) as u64).max(nvml_bytes? / UNEXPLAINED_PART);
    let latest = case.recording.intervals.iter().rev().filter_map(|it| Some((it, it.residency.get(&process)?.parts?)));
    let lasting = latest.take_while(|(_, parts)| parts.unexplained.low >= least);
    let (start_ns, end_ns) = lasting.map(|(it, _)| (it.start_ns, it.end_ns)).reduce(|later, it| (it.0, later.1))?;
    let lasted_ns = end_ns.checked_sub(start_ns).filter(|ns| *ns >= SETTLED_NS)?;

    let (pid, unexplained) = (case.pid(process), unexplained_bytes?);
    let message =
        format!("{} of device memory{} is held by no traced allocation.", bytes(unexplained), case.in_pid(pid));
    let evidence = format!(
        "NVML counts {}, of which {} is traced and {} is from before the attach. The gap has been {} or more for {}.",
        bytes(nvml_bytes?),
        bytes(traced_bytes?),
        bytes(before_attach_bytes?),
        bytes(least),
        duration(lasted_ns),
    );
    let advice = "Look at what the driver holds for the process: freed blocks in stream-ordered pools \
                  (cudaMemPoolTrimTo), kernels' stacks and local memory (cudaLimitStackSize), code that was loaded \
                  eagerly (CUDA_MODULE_LOADING=LAZY), and extra contexts.";
    let finding = Finding::new(FindingKind::UnexplainedMemory, Stake::Bytes(unexplained), message, evidence, advice);
    Some(finding.at(pid, None))
}
