//! What to look at first.

use super::{memory, tensors};
use crate::{
    report::{
        Report,
        html::page::{Block, Finding, Page},
        or_unknown,
    },
    text::{self, bytes, counted},
};

const TOP_ROWS: usize = 5;

pub fn fill(page: &mut Page<'_>) {
    let report = page.report;
    page.add(Block::Tiles { tiles: tiles(report) });
    let findings = report.findings.iter().map(|finding| Finding {
        message: finding.message.clone(),
        details: vec![finding.evidence.clone(), finding.advice.clone()],
        stack: finding.stack.as_deref().map(|stack| page.stacks.add(stack)),
    });
    let findings = findings.collect();
    page.add(Block::Findings { findings });
    tensors::pictures(page);
    page.list("Ranks that stand out", report.ranks.standouts.iter().map(|standout| standout.message.clone()));
    memory::failures(page);
    super::tasks::in_flight(page);
    tensors::lines(page, TOP_ROWS);
    // Beside PyTorch's own totals, the chart of the ledgers would repeat the growth of its cache.
    if report.has_cached_tensors() {
        tensors::chart(page)
    } else {
        memory::chart(page)
    }
    memory::leaks(page, "Largest sites never freed", TOP_ROWS);
    page.table("Calls that took the most time", &report.calls[..report.calls.len().min(TOP_ROWS)])
        .code("function", |call| call.name.to_string())
        .count("calls", |call| call.count)
        .time("total", |call| call.total_ns)
        .bar()
        .time("p50", |call| call.p50_ns)
        .time("p99", |call| call.p99_ns)
        .time("max", |call| call.max_ns)
        .add();
    page.list("Notes", report.quality.notes.iter().cloned());
}

fn tiles(report: &Report) -> Vec<[String; 3]> {
    let used =
        report.memory.spaces().filter_map(|(space, usage)| Some((space, usage.filter(|usage| usage.allocs > 0)?)));
    let is_late = report.processes.iter().any(|process| process.is_late(&report.run));
    let scope = if is_late { "since the attach" } else { "live" };
    let memory = used.map(|(space, usage)| {
        [
            format!("{} memory", space.name()),
            bytes(usage.live_bytes),
            format!("{scope}; peak {}", bytes(usage.peak_bytes)),
        ]
    });
    let allocators = || report.tensors.iter().flat_map(|tensors| &tensors.allocators);
    let tensors = allocators().map(|it| it.allocated_bytes).reduce(u64::saturating_add).map(|allocated| {
        let before = allocators().try_fold(0, |sum: u64, it| Some(sum.saturating_add(it.allocated_before_bytes?)));
        let scope = match before {
            None => "since the attach".into(),
            Some(0) => "live".into(),
            Some(before) => format!("with {} from before the attach", bytes(before)),
        };
        ["In tensors".into(), bytes(allocated), scope]
    });
    let calls = report.calls.iter().map(|call| call.count).fold(0, u64::saturating_add);
    let errors = report.calls.iter().filter_map(|call| call.errors).reduce(u64::saturating_add);
    let launches = report.kernels.iter().map(|kernel| kernel.count).fold(0, u64::saturating_add);
    let overhead = report.overhead.as_ref().and_then(|overhead| overhead.busiest_thread_percent);
    let failed = errors.map(|errors| format!("{} failed", text::count(errors))).unwrap_or_default();
    let others = [
        Some(["Calls".into(), text::count(calls), failed]),
        (launches > 0).then(|| ["Kernel launches".into(), text::count(launches), String::new()]),
        Some(["Estimated overhead".into(), or_unknown(overhead, text::percent), "of the busiest thread".into()]),
        Some([
            "Capture".into(),
            if report.quality.complete { "complete" } else { "incomplete" }.into(),
            format!("{} lost", counted(report.quality.counters.lost_events, "event")),
        ]),
    ];
    tensors.into_iter().chain(memory).chain(others.into_iter().flatten()).collect()
}
