//! What a process's memory on a GPU is made of, in parts that add up to NVML's figure.

use serde::Serialize;

use super::cuda_blocks::{Use, allocators_of};
use crate::{
    model::{Level, Merge, Recording, Residency},
    probes::api::Space,
    report::{Allocator, CudaDevice, StackCache, groups, is_from_start, number_text, or_unknown},
    target::{Pid, ProcessId},
    text,
    topics::devices::rows::shares_memory,
};

/// One process's memory on a GPU. The five parts, less `overcounted_bytes`, make up `nvml_bytes`. A part that is
/// unknown is in `unexplained_bytes`.
#[derive(Clone, Debug, Serialize)]
pub struct Picture {
    #[serde(skip)]
    pub(crate) process: ProcessId,
    pub pid: Option<Pid>,
    /// CUDA ordinals, and NVML's indices. There are several only where it is ambiguous which is which.
    pub devices: Vec<u32>,
    pub gpus: Vec<u32>,
    /// What NVML says that this process holds there.
    pub nvml_bytes: Option<u64>,
    /// The bytes in tensors whose allocation was seen.
    pub tensor_bytes: u64,
    pub tensor_before_attach_bytes: Option<u64>,
    /// The bytes that PyTorch has reserved and that are in no tensor.
    pub cache_free_bytes: Option<u64>,
    /// The traced bytes that are not PyTorch's, such as NCCL's buffers.
    pub outside_bytes: u64,
    /// The context, loaded code, and what was allocated outside PyTorch before the attach.
    pub unexplained_bytes: Option<u64>,
    /// By how much the parts exceed NVML's figure, which is of a slightly earlier moment.
    pub overcounted_bytes: Option<u64>,
    /// NVML's last figure for those GPUs. It differs from `nvml_bytes` if the process has since shut down.
    #[serde(skip)]
    last_nvml_bytes: Option<u64>,
}

impl Picture {
    /// Returns text such as `GPU 0`, or `CUDA device 1` without NVML.
    pub fn device_text(&self) -> String {
        let list = |numbers: &[u32]| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(" and ");
        match (&self.gpus[..], &self.devices[..]) {
            ([], []) => "the GPU".into(),
            ([], devices) => format!("CUDA device {}", list(devices)),
            (gpus, _) => format!("GPU {}", list(gpus)),
        }
    }

    /// Says why `nvml_bytes` is not the last sample, which the other tables show. Returns `None` if it is.
    pub(crate) fn nvml_note(&self) -> Option<String> {
        let last = self.last_nvml_bytes.filter(|last| self.nvml_bytes.is_some_and(|shown| shown != *last))?;
        Some(format!(
            "NVML's figure for pid {} on {} is from before the shutdown, like the tensors. Its last sample was {}.",
            number_text(self.pid),
            self.device_text(),
            text::bytes(last)
        ))
    }

    /// Returns each part under its name in the glossary.
    pub fn parts(&self) -> [(&'static str, Option<u64>); 5] {
        [
            ("tensors seen", Some(self.tensor_bytes)),
            ("earlier tensors", self.tensor_before_attach_bytes),
            ("free in cache", self.cache_free_bytes),
            ("outside PyTorch", Some(self.outside_bytes)),
            ("unexplained", self.unexplained_bytes),
        ]
    }

    /// Returns text such as `1.0 GiB by NVML = 512.0 MiB tensors seen + …`.
    pub fn sum_text(&self) -> String {
        let parts = self.parts().map(|(name, bytes)| format!("{} {name}", or_unknown(bytes, text::bytes)));
        if let (Some(nvml), None) = (self.nvml_bytes, self.unexplained_bytes) {
            return format!("{} by NVML; {}", text::bytes(nvml), parts.join(", "));
        }
        let excess =
            self.overcounted_bytes.filter(|bytes| *bytes != 0).map(|it| format!(" - {} overcounted", text::bytes(it)));
        format!(
            "{} by NVML = {}{}",
            or_unknown(self.nvml_bytes, text::bytes),
            parts.join(" + "),
            excess.unwrap_or_default()
        )
    }
}

pub(crate) fn pictures(
    recording: &Recording,
    allocators: &[Allocator],
    cuda_devices: &[CudaDevice],
    stacks: &mut StackCache,
) -> Vec<Picture> {
    let mut pictures = Vec::new();
    for own in groups(allocators, |allocator| Some(allocator.process)) {
        let process = own[0].process;
        let residency = residency_at(recording, process, own.iter().find_map(|allocator| allocator.at_ns));
        let listed: Vec<u32> = residency.iter().flat_map(|it| it.gpus.keys().copied()).collect();
        let gpu_of =
            |it: &Allocator| cuda_devices.iter().find(|row| (row.process, row.device) == (process, it.device))?.index;
        let are_told_apart = listed.is_empty() || own.iter().all(|it| gpu_of(it).is_some());
        let sets = groups(own, |it| Some(are_told_apart.then(|| gpu_of(it).ok_or(it.device))));
        let is_only_set = sets.len() == 1;
        for set in sets {
            let gpus = if are_told_apart { Vec::from_iter(gpu_of(set[0])) } else { listed.clone() };
            let [nvml, last_nvml_bytes] = [residency, recording.total.residency.get(&process)].map(|residency| {
                let held = |gpu: &u32| Some(residency?.gpus.get(gpu).copied()??.last);
                gpus.iter().map(held).reduce(|sum, bytes| Some(sum?.saturating_add(bytes?))).flatten()
            });
            let is_here = |device: Option<u32>| match device {
                Some(_) => set.iter().any(|it| it.device == device || it.device.is_none()),
                None => is_only_set,
            };
            let outside = outside_bytes(recording, process, is_here, stacks);
            // On a GPU that shares the host's memory, it is unknown which of the parts NVML counts.
            let whole = nvml.filter(|_| !gpus.iter().any(|gpu| shares_memory(recording, *gpu)));
            pictures.push(Picture { nvml_bytes: nvml, last_nvml_bytes, ..picture(&set, gpus, whole, outside) });
        }
    }
    pictures
}

/// Returns NVML's latest figures for a process, or those of the interval that holds `at_ns`.
fn residency_at(recording: &Recording, process: ProcessId, at_ns: Option<u64>) -> Option<&Residency> {
    let Some(at_ns) = at_ns else { return recording.total.residency.get(&process) };
    let earlier = recording.intervals.iter().filter(|interval| interval.start_ns <= at_ns);
    earlier.rev().find_map(|interval| interval.residency.get(&process))
}

/// Returns the live bytes of device memory that PyTorch's allocator did not ask for.
fn outside_bytes(
    recording: &Recording,
    process: ProcessId,
    is_here: impl Fn(Option<u32>) -> bool,
    stacks: &mut StackCache,
) -> u64 {
    let (mut outside, mut stackless) = (0u64, 0u64);
    for site in recording.tables.sites.values() {
        let is_own =
            (site.ledger.process, site.ledger.space) == (process, Space::Device) && is_here(site.ledger.device);
        if is_own && Use::of_site(recording, site, stacks).is_none() {
            let held = site.shutdown.map_or(site.totals.live(), |then| then.held);
            if site.stack.is_some() { &mut outside } else { &mut stackless }.absorb(&held.bytes);
        }
    }
    // Without stacks, the cache's segments are known only by how much it has grown.
    let from_start = is_from_start(recording, process);
    let growth = |reserved: Level| reserved.last.saturating_sub(if from_start { 0 } else { reserved.low });
    let caches = allocators_of(recording, process).filter(|(device, _)| is_here(Some(*device)));
    let grown = caches.map(|(_, stats)| growth(stats.reserved)).fold(0, u64::saturating_add);
    outside.saturating_add(stackless.saturating_sub(grown))
}

fn picture(set: &[&Allocator], gpus: Vec<u32>, nvml_bytes: Option<u64>, outside_bytes: u64) -> Picture {
    let sum = |part: fn(&Allocator) -> Option<u64>| set.iter().filter_map(|it| part(it)).reduce(u64::saturating_add);
    let (allocated, before) = (sum(|it| Some(it.allocated_bytes)).unwrap_or(0), sum(|it| it.allocated_before_bytes));
    let in_use = allocated.saturating_add(outside_bytes);
    // `empty_cache()` makes no report, so the free part cannot be more than NVML has room for.
    let room = nvml_bytes.map_or(u64::MAX, |nvml| nvml.saturating_sub(in_use));
    let cache_free = sum(|it| Some(it.reserved_bytes?.saturating_sub(it.allocated_bytes))).map(|free| free.min(room));
    let known = in_use.saturating_add(cache_free.unwrap_or(0));
    Picture {
        process: set[0].process,
        pid: set[0].pid,
        devices: set.iter().filter_map(|it| it.device).collect(),
        gpus,
        nvml_bytes,
        tensor_bytes: allocated.saturating_sub(before.unwrap_or(0)),
        tensor_before_attach_bytes: before,
        cache_free_bytes: cache_free,
        outside_bytes,
        unexplained_bytes: nvml_bytes.map(|nvml| nvml.saturating_sub(known)),
        overcounted_bytes: nvml_bytes.map(|nvml| known.saturating_sub(nvml)),
        last_nvml_bytes: nvml_bytes,
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        model::Level,
        report::{Report, fixture::*},
        samplers::Metric,
        text::bytes,
    };

    #[test]
    fn nvmls_figure_is_that_of_the_other_tables_unless_a_note_says_why_not() {
        let mut recording = pytorch(20);
        let report = Report::new(&recording);
        let (picture, balance) = (&report.tensors.as_ref().unwrap().gpu_memory[0], &report.reconciliation[0]);
        let last = report.gpus[0].reading(Metric::ProcessMemoryBytes).unwrap().last as u64;
        assert_eq!([picture.nvml_bytes, balance.balance.nvml_bytes], [Some(last); 2]);
        assert_eq!([picture.nvml_note(), balance.nvml_note()], [None, None]);

        let stats = recording.total.allocators.get_mut(&(PROCESS, 0)).unwrap();
        stats.shutdown = Some((10 * TICK_NS, stats.last()));
        // Only an earlier sample could be compared with the ledger.
        let parts = crate::model::Parts { traced: Level::flat(MIB), ..Default::default() };
        recording.total.residency.get_mut(&PROCESS).unwrap().parts = Some(parts);
        let report = Report::new(&recording);
        let notes = [report.tensors.unwrap().gpu_memory[0].nvml_note(), report.reconciliation[0].nvml_note()];
        for (note, why) in notes.map(Option::unwrap).iter().zip(["before the shutdown", "an earlier sample"]) {
            assert!(note.contains(why) && note.ends_with(&format!("last sample was {}.", bytes(last))), "{note}");
        }
    }
}
