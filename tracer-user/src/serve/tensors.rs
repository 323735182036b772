//! Writes the metrics of PyTorch's tensors. They lie inside device memory, so none has a name that begins with
//! `memory_`.

use std::collections::BTreeMap;

use super::exposition::{Labels, Page};
use crate::{
    model::Trend,
    report::{Allocator, Backend, Class, Report, Usage},
    target::ProcessId,
};

/// The values of the label `part`, in the order of [`Picture::parts`](crate::report::Picture::parts).
const PARTS: [&str; 5] = ["tensors_seen", "earlier_tensors", "free_in_cache", "outside_pytorch", "unexplained"];

pub fn write(report: &Report, page: &mut Page) {
    let tensors = report.tensors.as_ref();
    let total = |value: fn(&Usage) -> u64| tensors.map(|tensors| value(&tensors.totals) as f64);
    let help = "Bytes of tensors allocated during the run and not freed.";
    page.single("tensor_live_bytes", help, total(|it| it.live_bytes));
    page.single("tensor_live_blocks", "Tensors allocated during the run and not freed.", total(|it| it.live_blocks));
    page.single("tensor_allocated_bytes_total", "Bytes of tensors allocated.", total(|it| it.bytes_allocated));
    page.single("tensor_freed_bytes_total", "The part of those that was freed.", total(|it| it.bytes_freed));
    let growing = tensors.map(|tensors| {
        let rows =
            tensors.sites.iter().filter(|row| row.trend == Some(Trend::Growing) && row.class != Class::Uncertain);
        rows.fold(0.0, |sum, row| sum + row.bytes.saturating_sub(row.freed_in_shutdown_bytes) as f64)
    });
    page.single("tensor_growing_bytes", "Live bytes of the lines whose tensors keep growing.", growing);
    // Only the caching allocator reports its failures.
    let is_reported = tensors.is_some_and(|tensors| tensors.allocators.iter().all(|it| it.backend == Backend::Caching));
    let failures = report.out_of_memory.iter().filter(|row| row.diagnosis.is_some());
    let failures = is_reported.then(|| failures.fold(0.0, |sum, row| sum + row.failures.count as f64));
    page.single("tensor_out_of_memory_total", "Requests for which PyTorch raised OutOfMemoryError.", failures);
    levels(report, page);
}

/// Writes the absolute figures of the caches that exist now. A report also has those of processes that have exited.
fn levels(report: &Report, page: &mut Page) {
    let latest = report.intervals.last();
    let is_running = |id: ProcessId| latest.is_some_and(|it| it.allocators.keys().any(|(process, _)| *process == id));
    let each = |value: fn(&Allocator) -> Option<u64>| {
        let allocators = report.tensors.iter().flat_map(|it| &it.allocators).filter(|it| is_running(it.process));
        sums(allocators.filter_map(|it| Some((vec![("device", it.device?.to_string())], value(it)))))
    };
    let help = "Bytes in all tensors, as torch.cuda.memory_allocated() gives them.";
    page.metric("pytorch_allocated_bytes", help, each(|it| Some(it.allocated_bytes)));
    let help = "Bytes that PyTorch's cache has from CUDA, as torch.cuda.memory_reserved() gives them.";
    page.metric("pytorch_reserved_bytes", help, each(|it| it.reserved_bytes));
    let pictures = report.tensors.iter().flat_map(|it| &it.gpu_memory).filter(|it| is_running(it.process));
    let parts = pictures.flat_map(|picture| {
        let gpu = picture.gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let labelled = move |(part, (_, bytes)): (&str, _)| (vec![("gpu", gpu.clone()), ("part", part.into())], bytes);
        PARTS.into_iter().zip(picture.parts()).map(labelled)
    });
    page.metric("pytorch_gpu_memory_bytes", "What the PyTorch processes hold on a GPU, by part.", sums(parts));
}

/// Adds up the samples that have the same labels. A sum with an unknown term is unknown.
pub(super) fn sums(samples: impl Iterator<Item = (Labels, Option<u64>)>) -> BTreeMap<Labels, Option<f64>> {
    let mut sums = BTreeMap::new();
    for (labels, value) in samples {
        let sum = sums.entry(labels).or_insert(Some(0.0));
        *sum = sum.zip(value).map(|(sum, value)| sum + value as f64);
    }
    sums
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::{
        model::{Interval, Recording},
        report::{Report, fixture::*},
        serve::metrics::page,
    };

    fn sample(recording: &Recording, series: &str) -> Option<u64> {
        let (page, name) = (page(&Report::new(recording)).to_string(), format!("gputrace_{series} "));
        page.lines().find_map(|line| line.strip_prefix(&name)).map(|value| value.parse::<u64>().unwrap() / MIB)
    }

    #[test]
    fn tensors_have_metrics_of_their_own() {
        let recording = pytorch(20);
        for (series, mib) in [
            ("tensor_live_bytes", 132),
            ("tensor_growing_bytes", 120),
            ("pytorch_allocated_bytes{device=\"0\"}", 632),
            ("pytorch_reserved_bytes{device=\"0\"}", 760),
            ("pytorch_gpu_memory_bytes{gpu=\"0\",part=\"earlier_tensors\"}", 500),
            ("pytorch_gpu_memory_bytes{gpu=\"0\",part=\"free_in_cache\"}", 128),
            ("pytorch_gpu_memory_bytes{gpu=\"0\",part=\"outside_pytorch\"}", 32),
            ("pytorch_gpu_memory_bytes{gpu=\"0\",part=\"unexplained\"}", 300),
            ("memory_live_bytes{space=\"device\"}", 192),
        ] {
            assert_eq!(sample(&recording, series), Some(mib), "{series}");
        }
        assert!(!page(&Report::new(&recording)).to_string().contains("space=\"tensor\""));
        assert_eq!(sample(&training(4), "tensor_live_bytes"), None);
    }

    #[test]
    fn a_process_that_has_exited_reserves_nothing() {
        let mut recording = pytorch(20);
        recording.intervals.push(Arc::new(Interval::default()));
        assert_eq!(sample(&recording, "pytorch_reserved_bytes{device=\"0\"}"), None);
    }
}
