//! The tables of processes: their share of the run, their ranks side by side, and their counters from `/proc`.

use std::{cmp::Reverse, io, sync::Arc};

use serde_json::json;

use super::rows::shares::Share;
use crate::{
    probes::api::Space,
    report::{
        Extent, Process, ProcessCounters, Rank, Report, or_unknown,
        tables::{column::*, *},
    },
    target::ProcessId,
    text::{self, counted, duration},
    topics::{devices::tables::balance_text, memory::tables::holding},
};

/// The processes whose memory lines from `/proc` are listed.
const DETAILED: usize = 2;

#[derive(Clone)]
pub struct ProcessRow {
    pub id: ProcessId,
    pub process: Process,
    pub counters: Option<ProcessCounters>,
    is_late: bool,
    share: Share,
}

impl ProcessRow {
    fn all(report: &Report) -> Vec<Self> {
        let rows = report.shares.iter().zip(&report.processes).map(|((id, share), process)| Self {
            id: *id,
            process: process.clone(),
            counters: share.counters.and_then(|at| report.process_counters.get(at).cloned()),
            is_late: process.is_late(&report.run),
            share: share.clone(),
        });
        rows.collect()
    }

    /// Only a return probe can tell such a figure.
    fn returned<'a>(&self, figure: u64) -> Value<'a> {
        (!self.process.entry_only && !self.process.dumped).then_some(figure).into()
    }

    fn held<'a>(&self, space: Space) -> Value<'a> {
        match self.share.held.get(&space) {
            Some(bytes) if space == Space::Tensor => (*bytes).into(),
            held => self.returned(held.copied().unwrap_or(0)).only_if(held.is_some() || space == Space::Device),
        }
    }
}

/// The text report ends with a list of processes and their libraries instead.
pub static PROCESSES: Table<ProcessRow> = Table {
    about: About {
        key: "processes",
        title: "Processes",
        tab: Tab::Processes,
        presence: |_, medium| if medium == Medium::Text { Presence::Never } else { Presence::Always },
        why_empty: |_| "No process.".into(),
        ..About::DEFAULT
    },
    rows: |report| ProcessRow::all(report).into(),
    columns: &[
        (pid(1).when(|_, _| true), |row| row.process.pid.into()),
        (id("rank", 2), |row| Value::or_blank(row.process.rank)),
        (code("command", NAME).means("The process's command line."), |row| row.process.command.as_str().into()),
        (label("machine", 9).when(|report, _| has_machines(report)), |row| row.process.hostname.as_deref().into()),
        (
            status("traced", 10).means("Since when the process was traced. Earlier calls and blocks were not seen."),
            |row| match row.is_late {
                _ if row.process.dumped => "not probed, only dumped".into(),
                _ if row.process.worker => "forked worker, only sampled".into(),
                true => "attached while running".into(),
                false => "from its start".into(),
            },
        ),
        (count("calls", 4), |row| (!row.process.dumped).then_some(row.share.calls).into()),
        (trouble("errors", 4), |row| row.returned(row.share.errors)),
        (time("time in calls", 5), |row| row.returned(row.share.total_ns)),
        (percent("CPU", 5), |row| Value::or_blank(row.counters.as_ref().map(|it| it.activity.cpu_percent))),
        (bytes("VmRSS", 6), |row| Value::or_blank(row.counters.as_ref().map(resident_bytes))),
        (bytes("device held", 3).main(), |row| row.held(Space::Device)),
        (bytes("tensors held", 3), |row| row.held(Space::Tensor)),
        (bytes("managed held", 6), |row| row.held(Space::Managed)),
        (bytes("pinned held", 7), |row| row.held(Space::Pinned)),
        (bytes("heap held", 6), |row| row.held(Space::Heap)),
        (bytes("mapped held", 8), |row| row.held(Space::Mapped)),
    ],
    csv: Csv::Members(|row| json!(row.process)),
    identity: Some(|row| row.id.0.into()),
    detail: |detail, ProcessRow { process, .. }| {
        let libraries =
            process.libraries.iter().map(|it| format!("{} in {}", counted(it.probes.into(), "probe"), it.path));
        let allocators = process.allocators.iter().map(|path| format!("heap traced in {path}"));
        Detail { title: format!("pid {}", process.pid), ..detail }
            .headline(&process.command)
            .facts(process.remarks().into_iter().chain(libraries).chain(allocators), Tone::Dim)
    },
    related: process_in_other_tables,
    ..Table::DEFAULT
};

pub fn has_machines(report: &Report) -> bool {
    report.processes.windows(2).any(|pair| pair[0].hostname != pair[1].hostname)
}

fn resident_bytes(counters: &ProcessCounters) -> Option<u64> {
    counters.memory.get("VmRSS").map(|resident| resident.last)
}

fn process_in_other_tables(
    detail: Detail,
    ProcessRow { id, process, counters, .. }: &ProcessRow,
    report: &Report,
) -> Detail {
    let pid = process.pid;
    let standouts = report.ranks.standouts.iter().filter(|it| (it.pid, it.rank) == (pid, process.rank));
    let pictures = report.tensors.iter().flat_map(|tensors| &tensors.gpu_memory).filter(|it| it.process == *id);
    let detail = detail
        .facts(standouts.map(|standout| standout.message.clone()), Tone::Warning)
        .facts(pictures.clone().map(|it| format!("{}: {}", it.device_text(), it.sum_text())), Tone::Plain)
        .facts(pictures.filter_map(|it| it.nvml_note()), Tone::Plain)
        .facts(report.reconciliation.iter().filter(|row| row.pid == Some(pid)).map(balance_text), Tone::Plain)
        .facts(counters.iter().flat_map(counters_text), Tone::Plain);
    holding(detail, report.leak_rows().iter().filter(|leak| leak.pid == Some(pid)))
}

fn counters_text(ProcessCounters { activity, memory, .. }: &ProcessCounters) -> [String; 2] {
    let [user, system] = [activity.user_ns, activity.system_ns].map(|ns| or_unknown(ns, duration));
    let counts =
        [activity.minor_faults, activity.major_faults, activity.voluntary_switches, activity.involuntary_switches];
    let [minor, major, voluntary, involuntary] = counts.map(|number| or_unknown(number, text::count));
    let lines: Vec<_> = memory.iter().map(|(line, extent)| format!("{line} {}", text::bytes(extent.last))).collect();
    [
        format!(
            "CPU: {user} user, {system} system. Faults: {minor} minor, {major} major. Context switches: {voluntary} \
             voluntary, {involuntary} not."
        ),
        lines.join(", "),
    ]
}

pub static RANKS: Table<Rank> = Table {
    about: About {
        key: "ranks",
        title: "Processes side by side",
        tab: Tab::Processes,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        text_rows: 64,
        ..About::DEFAULT
    },
    rows: |report| (&report.ranks.rows).into(),
    columns: &[
        (id("rank", 1).key("rank"), |row| Value::or_blank(row.rank)),
        (pid(NAME), |row| row.pid.into()),
        (label("machine", 4).key("hostname"), |row| row.hostname.as_deref().into()),
        (count("calls", 2).key("calls"), |row| row.calls.into()),
        (trouble("errors", 2).key("errors"), |row| row.errors.into()),
        (time("time in calls", 1).main().key("call_ns"), |row| row.call_ns.into()),
        (bytes("outstanding", 3).key("outstanding_bytes"), |row| row.outstanding_bytes.into()),
    ],
    ..Table::DEFAULT
};

/// Those with the most CPU time come first.
fn busiest(report: &Report) -> Vec<&ProcessCounters> {
    let mut all: Vec<_> = report.process_counters.iter().collect();
    all.sort_by_key(|row| {
        Reverse(row.activity.user_ns.map(|ns| ns.saturating_add(row.activity.system_ns.unwrap_or(0))))
    });
    all
}

fn whose(row: &ProcessCounters) -> String {
    let pid = or_unknown(row.pid, |pid| pid.to_string());
    if row.earlier_workers == 0 { pid } else { format!("{pid} +{}", text::count(row.earlier_workers)) }
}

/// The UI draws these as charts below [`PROCESSES`].
pub static COUNTERS: Table<ProcessCounters> = Table {
    about: About {
        key: "process_counters",
        title: "Counters of each process",
        tab: Tab::Processes,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        notes: |report| {
            let load = or_unknown(report.load_average, |load| format!("{:.2} to {:.2}", load.min, load.max));
            vec![format!("The machine's load average: {load}")]
        },
        text_rows: 16,
        ..About::DEFAULT
    },
    rows: |report| busiest(report).into_iter().cloned().collect(),
    columns: &[
        (pid(NAME), |row| Value::spelled(whose(row), row.pid.map(|pid| pid.0.into()))),
        (percent("CPU", 1).main(), |row| row.activity.cpu_percent.into()),
        (time("user", 2), |row| row.activity.user_ns.into()),
        (time("system", 2), |row| row.activity.system_ns.into()),
        (count("threads", 3).means("The most threads that the process had in any sample."), |row| {
            row.threads.map(|threads| threads.max).into()
        }),
        (bytes("VmRSS", 1), |row| resident_bytes(row).into()),
        (count("minor faults", 4), |row| row.activity.minor_faults.into()),
        (count("major faults", 4), |row| row.activity.major_faults.into()),
        (count("voluntary switches", 5), |row| row.activity.voluntary_switches.into()),
        (count("involuntary switches", 5), |row| row.activity.involuntary_switches.into()),
    ],
    csv: Csv::Rows(write_counters),
    detail: |detail, row| detail.facts(counters_text(row).into_iter().skip(1), Tone::Plain),
    ..Table::DEFAULT
};

fn write_counters(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for row in &report.process_counters {
        let memory = row.memory.iter().map(|(name, extent)| (&**name, extent));
        for (metric, extent) in memory.chain(row.threads.iter().map(|it| ("threads", it))) {
            sheet.row("process_counters", extent, json!({"pid": row.pid, "metric": metric}))?;
        }
        for (metric, value) in json!(row.activity).as_object().into_iter().flatten() {
            sheet.row("process_counters", (), json!({"pid": row.pid, "metric": metric, "value": value}))?;
        }
    }
    report
        .load_average
        .iter()
        .try_for_each(|load| sheet.row("process_counters", load, json!({"metric": "load_average"})))
}

/// A row is a process, a line of its `/proc/PID/status`, and that line's samples.
pub static STATUS_LINES: Table<(String, Arc<str>, Extent)> = Table {
    about: About {
        key: "process_memory",
        title: "Host memory",
        tab: Tab::Processes,
        presence: |_, medium| Presence::only_if(medium == Medium::Text),
        ..About::DEFAULT
    },
    rows: |report| {
        let rows = busiest(report).into_iter().filter(|row| !row.memory.is_empty()).take(DETAILED);
        rows.flat_map(|row| row.memory.iter().map(|(line, it)| (format!("pid {}", whose(row)), line.clone(), *it)))
            .collect()
    },
    columns: &[
        (label("pid", 1).group(), |(pid, ..)| pid.as_str().into()),
        (label("/proc", NAME), |(_, line, _)| line.into()),
        (bytes("min", 2), |(.., extent)| extent.min.into()),
        (bytes("max", 1), |(.., extent)| extent.max.into()),
        (bytes("last", 1), |(.., extent)| extent.last.into()),
    ],
    csv: Csv::None,
    ..Table::DEFAULT
};
