//! What each tab has around its tables: charts, flame graphs and lists.

use super::{
    overview,
    page::{Page, charts::Width},
};
use crate::{
    report::{Measure, Subject, json_name, or_unknown, tables::Tab},
    samplers::Metric::{self, *},
    text::{self, counted, duration},
};

/// Each chart has its metrics of every device. Those that keep still are only in the tables.
const GPU_CHARTS: [(&str, &[Metric]); 8] = [
    ("Utilization", &[UtilizationPercent, MemoryUtilizationPercent]),
    ("Memory", &[MemoryUsedBytes, ProcessMemoryBytes, HostAvailableBytes]),
    ("Clocks", &[SmClockMhz, MemoryClockMhz]),
    ("Throttling", &[ThrottledPercent]),
    ("Power", &[PowerWatts]),
    ("Temperature", &[TemperatureCelsius]),
    ("PCIe", &[PcieTxBytesPerSecond, PcieRxBytesPerSecond]),
    ("NvLink", &[NvlinkTxBytesPerSecond, NvlinkRxBytesPerSecond]),
];

pub fn fill(page: &mut Page<'_>) {
    page.tab("overview", "Overview", overview);
    page.tab("memory", "Memory", memory);
    page.tab("calls", "Calls", calls);
    page.tab("work", "Kernels and copies", work);
    page.tab("tasks", "Tasks and gaps", tasks);
    page.tab("gpus", "GPUs", gpus);
    page.tab("run", "Processes and quality", run);
}

fn overview(page: &mut Page<'_>) {
    overview::top(page);
    page.summaries(true);
    // Beside PyTorch's own totals, the chart of the ledgers would repeat the growth of its cache.
    if page.report.has_cached_tensors() {
        tensor_chart(page)
    } else {
        memory_chart(page)
    }
    page.summaries(false);
    page.list("Notes", page.report.quality.notes.iter().cloned());
}

fn memory(page: &mut Page<'_>) {
    let released = page.report.leaks.iter().any(|leak| leak.released_by.is_some());
    let measures = [Measure::Outstanding, Measure::Unfreed, Measure::Peak, Measure::Allocated];
    page.flames(&measures.into_iter().filter(|measure| released || *measure != Measure::Unfreed).collect::<Vec<_>>());
    tensor_chart(page);
    memory_chart(page);
    page.tables(Tab::Memory);
    let parts = ["nvml_bytes", "traced_bytes", "before_attach_bytes", "unexplained_bytes"];
    page.chart("NVML's figure against the ledger", Width::Full, "", |series| parts.contains(&series.metric.as_str()));
}

fn memory_chart(page: &mut Page<'_>) {
    let note = "A line is what was outstanding at the end of each interval, and its shade the highest within it.";
    page.chart("Memory over time", Width::Full, note, |series| {
        matches!(series.subject, Subject::Memory(_)) || series.metric == "process_memory_bytes"
    });
}

fn tensor_chart(page: &mut Page<'_>) {
    let note = "PyTorch's own totals, which are absolute. The shade is the most that was allocated within an interval.";
    let is_one = page.report.tensors.as_ref().is_some_and(|tensors| tensors.allocators.len() == 1);
    page.chart("Tensors over time", Width::Full, note, |series| {
        matches!(series.subject, Subject::Allocator(..)) && (is_one || series.metric != "allocated_before_bytes")
    });
}

fn calls(page: &mut Page<'_>) {
    page.latency();
    page.tables(Tab::Calls);
    let per_thread = "100% is all of one thread's time. A call counts in the interval in which it returned.";
    for (title, metric, note) in
        [("Time in calls", "time_percent", per_thread), ("Calls a second", "calls_per_second", "")]
    {
        page.chart(title, Width::Half, note, |series| {
            matches!(series.subject, Subject::Calls(_)) && series.metric == metric
        });
    }
    page.flames(&[Measure::Time]);
}

fn work(page: &mut Page<'_>) {
    page.tables(Tab::Kernels);
    let note = "Bytes asked for in each interval, over its length. This is not the speed of a copy.";
    page.chart("Copies over time", Width::Full, note, |series| matches!(series.subject, Subject::Copies(_)));
}

fn tasks(page: &mut Page<'_>) {
    page.tables(Tab::Tasks);
    page.flames(&[Measure::Gaps, Measure::Cpu, Measure::OffCpu]);
}

fn gpus(page: &mut Page<'_>) {
    page.list("GPU metrics are missing", page.report.nvml_absent.clone());
    for (title, metrics) in GPU_CHARTS {
        let names: Vec<_> = metrics.iter().map(json_name).collect();
        let note = "Each value is the mean of an interval's samples. Process memory is that of all traced processes.";
        page.chart(title, Width::Half, if metrics.contains(&ProcessMemoryBytes) { note } else { "" }, |series| {
            matches!(series.subject, Subject::Gpu(_)) && names.contains(&series.metric)
        });
    }
    page.tables(Tab::Gpus);
}

fn run(page: &mut Page<'_>) {
    let report = page.report;
    let quality = &report.quality;
    let verdict = quality.shortfall().unwrap_or("Complete");
    let verdict = format!("{verdict}; {} lost.", counted(quality.counters.lost_events, "event"));
    page.list("Quality", [verdict].into_iter().chain(quality.notes.iter().cloned()));
    page.chart("Lost events", Width::Full, "", |series| {
        series.subject == Subject::Run && series.metric == "lost_events_per_second"
    });
    page.tables(Tab::Processes);
    let charts: [(&str, &[&str]); 6] = [
        ("Resident memory", &["VmRSS_bytes", "RssAnon_bytes", "RssFile_bytes", "VmSwap_bytes"]),
        ("CPU", &["user_percent", "system_percent"]),
        ("Page faults", &["minor_faults_per_second", "major_faults_per_second"]),
        ("Context switches", &["voluntary_switches_per_second", "involuntary_switches_per_second"]),
        ("Threads", &["threads"]),
        ("Load average", &["load_average"]),
    ];
    for (title, metrics) in charts {
        page.chart(title, Width::Half, "", |series| metrics.contains(&series.metric.as_str()));
    }
    let overhead = report.overhead.as_ref().map_or(
        "Overhead is unknown: a probe's cost could not be measured.".into(),
        |overhead| {
            format!(
                "Estimated overhead: {} over all threads, and {} of the busiest thread's time.",
                duration(overhead.total_ns),
                or_unknown(overhead.busiest_thread_percent, text::percent),
            )
        },
    );
    let [version, release, links] = [&report.run.tracer_version, &report.run.kernel_release, &report.run.links]
        .map(|text| or_unknown(text.clone(), |text| text));
    page.list("Tracer", [overhead, format!("gputrace {version} on Linux {release}, with {links} links.")]);
}
