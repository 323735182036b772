//! Writes the metrics of one job of `attach --all`, rank by rank.

use std::collections::{BTreeMap, BTreeSet};

use super::exposition::{Labels, Page};
use crate::{
    model::{Recording, Trend},
    probes::api::{Layer, Space},
    report::{Class, Leak, Report},
    target::{Pid, ProcessId},
};

/// The ranks of one job that have series of their own. The rest share those of the rank `other`.
const MAX_RANKS: usize = 16;

/// `labels` tell the job from others, and `running` has its processes that have not ended.
pub fn page(recording: &Recording, report: &Report, labels: &Labels, running: &BTreeSet<Pid>) -> Page {
    let ranks: BTreeSet<_> = recording.meta.probed_processes().filter_map(|(_, process)| process.rank).collect();
    let last_rank = ranks.into_iter().take(MAX_RANKS).next_back();
    let labelled = recording.meta.probed_processes().map(|(id, process)| {
        let rank = process.rank.map(|rank| if Some(rank) > last_rank { "other".into() } else { rank.to_string() });
        let labels: Labels = labels.iter().cloned().chain(rank.map(|rank| ("rank", rank))).collect();
        (*id, (labels, running.contains(&process.pid)))
    });
    let (processes, mut page): (BTreeMap<_, _>, _) = (labelled.collect(), Page::default());
    let mut add = |name: &str, help, values: &mut dyn Iterator<Item = (ProcessId, u64)>| {
        // A gauge is of the processes that run now, and a counter of all.
        let of = |id: &ProcessId| processes.get(id).filter(|(_, runs)| *runs || name.ends_with("_total"));
        let mut sums = BTreeMap::<Labels, f64>::new();
        for (id, value) in processes.keys().map(|id| (*id, 0)).chain(values) {
            of(&id).into_iter().for_each(|(labels, _)| *sums.entry(labels.clone()).or_default() += value as f64);
        }
        page.metric(&format!("job_{name}"), help, sums.into_iter().map(|(labels, sum)| (labels, Some(sum))));
    };
    add("processes", "Processes that use CUDA now.", &mut processes.keys().map(|id| (*id, 1)));
    let calls = || recording.total.calls.iter().filter(|((_, function), _)| function.layer != Layer::Host);
    add("calls_total", "Outermost calls.", &mut calls().map(|((id, _), stats)| (*id, stats.count)));
    add("call_errors_total", "Calls that failed.", &mut calls().map(|((id, _), stats)| (*id, stats.errors)));
    let launches = &mut recording.total.launches.iter().map(|(key, launches)| (key.process, launches.count));
    add("kernel_launches_total", "Kernels launched.", launches);
    let ledgers = recording.tables.ledgers.iter().filter(|(key, _)| key.space == Space::Device);
    let live = &mut ledgers.map(|(key, held)| (key.process, held.live().bytes));
    add("device_live_bytes", "Device memory allocated while tracing and not freed.", live);
    let growing = |row: &Leak| {
        let grows = row.trend == Some(Trend::Growing) && row.class != Class::Uncertain;
        (grows && matches!(row.space, Space::Device | Space::Tensor)).then_some((row.ledger.process, row.bytes))
    };
    add(
        "device_growing_bytes",
        "The part of that at sites which keep growing.",
        &mut report.leaks.iter().filter_map(growing),
    );
    let sites = &mut report.tensors.iter().flat_map(|it| &it.sites).filter_map(growing);
    add("tensor_growing_bytes", "Live bytes of the lines whose tensors keep growing.", sites);
    let allocators = || report.tensors.iter().flat_map(|it| &it.allocators);
    let allocated = allocators().map(|it| (it.process, Some(it.allocated_bytes)));
    let reserved = allocators().map(|it| (it.process, it.reserved_bytes));
    for (name, help, values) in [
        ("job_pytorch_allocated_bytes", "Bytes in all tensors.", allocated.collect::<Vec<_>>()),
        ("job_pytorch_reserved_bytes", "Bytes that PyTorch's cache has from CUDA.", reserved.collect()),
    ] {
        let of_running = values.into_iter().filter_map(|(id, value)| {
            processes.get(&id).filter(|(_, runs)| *runs).map(|(labels, _)| (labels.clone(), value))
        });
        page.metric(name, help, super::tensors::sums(of_running));
    }
    let error = report.sampling.as_ref().and_then(|it| it.error_percent).map(|percent| percent / 100.0);
    page.metric(
        "job_calls_error_ratio",
        "The error of the job's counts, where they are estimates.",
        [(labels.clone(), error)],
    );
    let has_missed = Some(u8::from(report.quality.has_missed).into());
    page.metric(
        "job_missed_calls",
        "1 if calls may have been missed other than by sampling.",
        [(labels.clone(), has_missed)],
    );
    page
}
