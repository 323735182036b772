//! The first tab: what to look at first.

use super::page::{Bar, Block, Finding, Page};
use crate::{
    glossary,
    report::{Report, or_unknown},
    text::{self, bytes, counted},
    topics::sampling::rows::error_text,
};

const MAX_PICTURES: usize = 16;

/// The part above the tables.
pub fn top(page: &mut Page<'_>) {
    let report = page.report;
    if !report.run.dump {
        page.add(Block::Tiles { tiles: tiles(report) });
    }
    let findings = report.findings.iter().map(|finding| Finding {
        message: finding.message.clone(),
        details: vec![finding.evidence.clone(), finding.advice.clone()],
        stack: finding.stack.as_deref().map(|stack| page.stacks.add(stack)),
    });
    let findings = findings.collect();
    page.add(Block::Findings { findings });
    pictures(page);
    page.list("Ranks that stand out", report.ranks.standouts.iter().map(|standout| standout.message.clone()));
}

fn pictures(page: &mut Page<'_>) {
    let Some(tensors) = page.report.tensors.as_ref().filter(|it| !it.gpu_memory.is_empty()) else { return };
    let bars = tensors.gpu_memory.iter().take(MAX_PICTURES).map(|picture| {
        let (pid, nvml) = (or_unknown(picture.pid, |pid| pid.to_string()), or_unknown(picture.nvml_bytes, bytes));
        let excess = picture.overcounted_bytes.filter(|it| *it != 0).map(|it| format!(", {} overcounted", bytes(it)));
        let part = |(name, part): (&'static str, Option<u64>)| {
            (name, or_unknown(part, bytes), part.unwrap_or(0), glossary::lookup(name).map(glossary::Term::text))
        };
        let title = format!("{}, pid {pid}: {nvml} by NVML{}", picture.device_text(), excess.unwrap_or_default());
        Bar { title, parts: picture.parts().map(part) }
    });
    let adds_up = tensors.gpu_memory.iter().all(|picture| picture.unexplained_bytes.is_some());
    let mut notes =
        vec![format!("The figures are absolute{}.", if adds_up { ", and the parts add up to NVML's" } else { "" })];
    notes.extend(tensors.gpu_memory.iter().take(MAX_PICTURES).filter_map(|picture| picture.nvml_note()));
    if tensors.gpu_memory.len() > MAX_PICTURES {
        notes.push(format!(
            "These are the first {MAX_PICTURES} of {}. --format csv has them all.",
            tensors.gpu_memory.len()
        ));
    }
    page.add(Block::Pictures { bars: bars.collect(), notes });
}

fn tiles(report: &Report) -> Vec<[String; 3]> {
    let used =
        report.memory.spaces().filter_map(|(space, usage)| Some((space, usage.filter(|usage| usage.allocs > 0)?)));
    let is_late = report.processes.iter().any(|process| process.is_late(&report.run));
    let scope = if is_late { "traced since the attach" } else { "traced and live" };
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
    let error =
        report.sampling.as_ref().and_then(|it| it.error_percent).map(|it| format!("estimated, {}", error_text(it)));
    let others = [
        Some([
            "Calls".into(),
            text::count(calls),
            error.iter().cloned().chain([failed]).collect::<Vec<_>>().join("; "),
        ]),
        (launches > 0).then(|| ["Kernel launches".into(), text::count(launches), error.clone().unwrap_or_default()]),
        Some(["Estimated overhead".into(), or_unknown(overhead, text::percent), "of the busiest thread".into()]),
        Some([
            "Capture".into(),
            report.quality.word().into(),
            format!("{} lost", counted(report.quality.counters.lost_events, "event")),
        ]),
    ];
    tensors.into_iter().chain(memory).chain(others.into_iter().flatten()).collect()
}
