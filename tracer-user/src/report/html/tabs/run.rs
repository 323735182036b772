//! What was traced, how well, and at what cost.

use crate::{
    report::{
        Subject,
        html::{charts::Width, page::Page},
        or_unknown,
    },
    text::{self, counted, duration},
};

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    let quality = &report.quality;
    let verdict = if quality.complete { "Complete" } else { "Incomplete: calls were, or may have been, missed" };
    let verdict = format!("{verdict}; {} lost.", counted(quality.counters.lost_events, "event"));
    page.list("Quality", [verdict].into_iter().chain(quality.notes.iter().cloned()));
    page.chart("Lost events", Width::Full, "", |series| {
        series.subject == Subject::Run && series.metric == "lost_events_per_second"
    });
    page.table("Processes", &report.processes)
        .id("pid", |process| Some(process.pid.0))
        .maybe("rank", |process| process.rank)
        .optional()
        .maybe("host", |process| process.hostname.clone())
        .optional()
        .code("command", |process| process.command.clone())
        .text("traced", |process| match process.is_late(&report.run) {
            _ if process.worker => "forked worker, only sampled".into(),
            true => "attached while running".into(),
            false => "from its start".into(),
        })
        .details(|process| {
            let libraries = process.libraries.iter().map(|library| {
                format!("{}: {} ({})", library.layer.name(), library.path, counted(library.probes.into(), "probe"))
            });
            libraries
                .chain(process.allocators.iter().map(|path| format!("heap: {path}")))
                .chain(process.remarks())
                .collect::<Vec<_>>()
        })
        .add();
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
    page.table("Counters", &report.process_counters)
        .id("pid", |row| row.pid.map(|pid| pid.0))
        .bytes("VmRSS", |row| row.memory.get("VmRSS").map(|extent| extent.last))
        .count("threads", |row| row.threads.map(|extent| extent.last))
        .time("user", |row| row.activity.user_ns)
        .time("system", |row| row.activity.system_ns)
        .count("minor faults", |row| row.activity.minor_faults)
        .count("major faults", |row| row.activity.major_faults)
        .count("voluntary switches", |row| row.activity.voluntary_switches)
        .count("involuntary switches", |row| row.activity.involuntary_switches)
        .details(|row| {
            let lines = row
                .memory
                .iter()
                .map(|(name, it)| format!("{name}: {}, at most {}", text::bytes(it.last), text::bytes(it.max)));
            lines.collect::<Vec<_>>()
        })
        .add();
    page.table("Ranks", &report.ranks.rows)
        .id("rank", |row| row.rank)
        .id("pid", |row| Some(row.pid.0))
        .maybe("host", |row| row.hostname.clone())
        .count("calls", |row| row.calls)
        .count("errors", |row| row.errors)
        .time("time in calls", |row| row.call_ns)
        .bar()
        .bytes("outstanding", |row| row.outstanding_bytes)
        .bar()
        .add();

    let overhead = report.overhead.as_ref().map_or(
        "Overhead is unknown: a probe's cost could not be measured.".into(),
        |overhead| {
            format!(
                "Estimated overhead, without stack walks: {} over all threads, and {} of the busiest thread's time.",
                duration(overhead.total_ns),
                or_unknown(overhead.busiest_thread_percent, text::percent),
            )
        },
    );
    let [version, release, links] = [&report.run.tracer_version, &report.run.kernel_release, &report.run.links]
        .map(|text| or_unknown(text.clone(), |text| text));
    page.list("Tracer", [overhead, format!("gputrace {version} on Linux {release}, with {links} links.")]);
}
