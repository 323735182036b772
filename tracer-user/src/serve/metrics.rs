//! Turns a report into metrics. Every label takes its values from a fixed list or from the machine's devices, never
//! from the target.

use super::exposition::{Labels, Page};
use crate::{
    model::Trend,
    probes::api::Space,
    report::{Call, Class, Copies, Leak, Report, Usage, json_name},
    samplers::Metric,
};

/// The upper ends of the latency buckets, in microseconds.
const BUCKETS_US: [u64; 15] =
    [3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000, 60_000_000];

pub fn page(report: &Report) -> Page {
    let mut page = Page::default();
    quality(report, &mut page);
    calls(report, &mut page);
    memory(report, &mut page);
    super::tensors::write(report, &mut page);
    super::handles::write(report, &mut page);
    gpus(report, &mut page);
    page
}

fn number(value: u64) -> Option<f64> {
    Some(value as f64)
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn quality(report: &Report, page: &mut Page) {
    let counters = &report.quality.counters;
    page.single("complete", "0 if calls were, or may have been, missed.", number(report.quality.complete.into()));
    page.single(
        "missed_calls",
        "1 if calls may have been missed other than by sampling.",
        number(report.quality.has_missed.into()),
    );
    page.single("sampled", "1 while frequent calls are traced only in windows.", number(report.run.sampled.into()));
    page.single("elapsed_seconds", "How long the run has lasted.", Some(seconds(report.run.elapsed_ns)));
    let traced = report.processes.iter().filter(|process| !process.worker).count();
    page.single("processes", "Processes that have been traced.", number(traced as u64));
    for (name, help, value) in [
        ("lost_events_total", "Calls that found no room in the buffer.", counters.lost_events),
        ("unknown_frees_total", "Frees of blocks that are in no ledger.", counters.unknown_frees),
        ("missed_frees_total", "Blocks whose address was handed out again with no free seen.", counters.missed_frees),
        ("abandoned_calls_total", "Calls that never returned.", counters.abandoned_calls),
        ("unreadable_allocs_total", "Allocations whose address could not be read.", counters.unreadable_allocs),
        ("unsized_blocks_total", "Blocks whose size is unknown.", counters.unsized_blocks),
        ("short_stacks_total", "Calls whose stack is not whole.", counters.short_stacks.values().sum()),
    ] {
        page.single(name, help, number(value));
    }
    let overhead = report.overhead.as_ref().and_then(|overhead| overhead.latest_percent).map(|percent| percent / 100.0);
    page.single("overhead_ratio", "Estimated share of the busiest thread's time that the probes take.", overhead);
}

fn calls(report: &Report, page: &mut Page) {
    let labels = |call: &Call| vec![("function", call.name.to_string()), ("layer", call.layer.name().to_owned())];
    let each = |value: fn(&Call) -> Option<u64>| {
        report.calls.iter().map(move |call| (labels(call), value(call).and_then(number)))
    };
    page.metric("calls_total", "Outermost calls, lost ones included.", each(|call| Some(call.count)));
    page.metric("call_errors_total", "Calls that failed.", each(|call| call.errors));
    page.metric("call_bytes_total", "Bytes that calls asked for.", each(|call| call.bytes));
    let errors = report.calls.iter().map(|call| (labels(call), call.error_percent.map(|percent| percent / 100.0)));
    page.metric("calls_error_ratio", "The error of the calls' figures, where they are estimated from windows.", errors);

    page.describe("call_duration_seconds", "Host time in a call, which is not GPU time.", "histogram");
    for call in report.calls.iter().filter(|call| call.total_ns.is_some()) {
        let (buckets, count) = (call.latency.buckets(), call.latency.count());
        let below = |top: u64| buckets.clone().take_while(|(ns, _)| *ns <= top).map(|(_, count)| count).sum::<u64>();
        let tops = BUCKETS_US.into_iter().map(|us| us * 1000).map(|top| (seconds(top).to_string(), below(top)));
        for (top, count) in tops.chain([("+Inf".into(), count)]) {
            page.sample("_bucket", [labels(call), vec![("le", top)]].concat(), count as f64);
        }
        // The report's total also covers lost calls, which are in no bucket.
        let sum = buckets.clone().map(|(ns, count)| seconds(ns) * count as f64).sum();
        page.sample("_sum", labels(call), sum);
        page.sample("_count", labels(call), count as f64);
    }

    let copies = |value: fn(&Copies) -> Option<u64>| {
        report
            .copies
            .iter()
            .map(move |row| (vec![("direction", json_name(&row.direction))], value(row).and_then(number)))
    };
    page.metric("copies_total", "Copies.", copies(|row| Some(row.count)));
    page.metric("copy_bytes_total", "Bytes copied.", copies(|row| row.bytes));
    let launches = number(report.kernels.iter().map(|kernel| kernel.count).sum());
    page.single("kernel_launches_total", "Kernels launched.", launches.filter(|_| !report.run.no_launches));
}

fn memory(report: &Report, page: &mut Page) {
    let spaces = || report.memory.spaces().filter_map(|(space, usage)| Some((space, usage?)));
    let labels = |space: Space| vec![("space", space.name().to_owned())];
    let each = |value: fn(&Usage) -> u64| spaces().map(move |(space, usage)| (labels(space), number(value(&usage))));
    page.metric("memory_live_bytes", "Bytes allocated during the run and not freed.", each(|it| it.live_bytes));
    page.metric("memory_live_blocks", "Blocks allocated during the run and not freed.", each(|it| it.live_blocks));
    page.metric("memory_peak_bytes", "The most that was live at once.", each(|it| it.peak_bytes));
    page.metric("memory_allocated_bytes_total", "Bytes allocated.", each(|it| it.bytes_allocated));
    page.metric("memory_freed_bytes_total", "Bytes freed.", each(|it| it.bytes_freed));
    let of_leaks = |value: fn(&Leak) -> Option<f64>| {
        spaces().map(move |(space, _)| {
            let leaks = report.leaks.iter().filter(|leak| leak.space == space);
            (labels(space), Some(leaks.filter_map(value).fold(0.0, |sum, value| sum + value)))
        })
    };
    let growing = |leak: &Leak| {
        number(leak.bytes).filter(|_| leak.trend == Some(Trend::Growing) && leak.class != Class::Uncertain)
    };
    page.metric("memory_growing_bytes", "Live bytes of the sites that keep growing.", of_leaks(growing));
    let uncertain = |leak: &Leak| number(leak.bytes).filter(|_| leak.class == Class::Uncertain);
    page.metric("memory_uncertain_bytes", "Live bytes whose free may have been missed.", of_leaks(uncertain));
}

fn gpus(report: &Report, page: &mut Page) {
    /// Prometheus wants base units.
    const UNITS: [(&str, &str, f64); 2] = [("_percent", "_ratio", 0.01), ("_mhz", "_hertz", 1e6)];
    for metric in Metric::every() {
        let name = json_name(&metric);
        let converted = UNITS
            .into_iter()
            .find_map(|(ours, base, factor)| Some((name.strip_suffix(ours)?.to_owned() + base, factor)));
        let (name, factor) = converted.unwrap_or((name, 1.0));
        let samples = report.gpus.iter().map(|gpu| {
            let labels: Labels = vec![("gpu", gpu.index.to_string()), ("uuid", gpu.uuid.clone().unwrap_or_default())];
            (labels, gpu.reading(metric).and_then(|reading| Some(reading.now? * factor)))
        });
        let name = format!("gpu_{name}{}", if metric.is_cumulative() { "_total" } else { "" });
        let help = match metric {
            Metric::HostAvailableBytes => "The host's available memory, for a GPU that has none of its own.",
            _ => "NVML's latest answer.",
        };
        page.metric(&name, help, samples);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture::waiting;

    #[test]
    fn launches_that_had_no_probe_are_left_out() {
        for no_launches in [false, true] {
            let mut recording = waiting();
            recording.meta.run.no_launches = no_launches;
            assert_eq!(
                page(&Report::new(&recording)).to_string().contains("\ngputrace_kernel_launches_total 0"),
                !no_launches
            );
        }
    }
}
