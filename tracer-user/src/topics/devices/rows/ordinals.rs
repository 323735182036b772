//! Which GPU each CUDA ordinal is.
//!
//! A process can renumber its devices with `setenv`, which nothing outside it shows. So the environment decides nothing
//! here: an ordinal can be any device on which NVML found the process with room for what its ledger held.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    model::{Interval, Recording, Residency},
    probes::api::{self, Layer, Space},
    report::{UNKNOWN, pid},
    target::{Pid, ProcessId},
};

/// A device on which a process allocated.
#[derive(Clone, Debug, Serialize)]
pub struct CudaDevice {
    #[serde(skip)]
    pub(crate) process: ProcessId,
    pub pid: Option<Pid>,
    /// The CUDA ordinal. `None` if it was chosen before the attach.
    pub device: Option<u32>,
    /// NVML's index and the UUID, unless it is ambiguous.
    pub index: Option<u32>,
    pub uuid: Option<String>,
    pub ambiguous: bool,
    /// NVML's indices of the devices that it can be.
    pub candidates: Vec<u32>,
    /// `CUDA_VISIBLE_DEVICES` as the process was started with it.
    pub visible_devices: Option<String>,
}

impl CudaDevice {
    /// Returns text such as `GPU 2 (GPU-1234)`, or `ambiguous: GPU 0 or 1`.
    pub fn identity_text(&self) -> String {
        let candidates: Vec<_> = self.candidates.iter().map(u32::to_string).collect();
        match self.index {
            Some(index) => format!("GPU {index} ({})", self.uuid.as_deref().unwrap_or(UNKNOWN)),
            None if candidates.is_empty() => "ambiguous: it matches no GPU that NVML sees".into(),
            None => format!("ambiguous: GPU {}", candidates.join(" or ")),
        }
    }
}

type Candidates = BTreeMap<Option<u32>, BTreeSet<u32>>;

/// Lists the devices on which each process allocated. The list is empty without NVML.
pub(crate) fn cuda_devices(recording: &Recording) -> Vec<CudaDevice> {
    let gpus = &recording.meta.gpus;
    let mut used = BTreeMap::<ProcessId, BTreeSet<Option<u32>>>::new();
    // OpenCL's device can be the CPU or another maker's, unless NVML lists the process.
    let elsewhere: BTreeSet<_> = (recording.tables.sites.values())
        .filter(|site| site.ledger.space == Space::Device && site.ledger.device.is_none())
        .filter(|site| !recording.total.residency.contains_key(&site.ledger.process))
        .filter(|site| api::row_for_symbol(site.allocator.as_bytes()).is_some_and(|row| row.layer == Layer::OpenCl))
        .map(|site| site.ledger)
        .collect();
    let on_gpus = recording.tables.ledgers.keys().filter(|key| !elsewhere.contains(*key));
    for key in on_gpus.filter(|key| matches!(key.space, Space::Device | Space::Tensor) && !gpus.is_empty()) {
        used.entry(key.process).or_default().insert(key.device);
    }
    for (process, device) in recording.total.allocators.keys().filter(|_| !gpus.is_empty()) {
        used.entry(*process).or_default().insert(Some(*device));
    }
    // A missed free leaves the ledger too high.
    let sizes_hold = recording.total.quality.lost_events == 0;
    let mut rows = Vec::new();
    for (process, ordinals) in used.into_iter().filter(|(id, _)| recording.meta.gpus_of(*id).next().is_some()) {
        let residency = recording.total.residency.get(&process);
        let possible = |ordinal| {
            let traced = residency.and_then(|it| it.ordinals.get(&ordinal)).map_or(0, |level| level.high);
            let held = |gpu: u32| {
                let was_silent = residency.is_some_and(|it| it.silent_gpus.contains_key(&gpu));
                let traced = if was_silent { held_while_answering(recording, process, ordinal, gpu) } else { traced };
                traced.max(reserved(recording, process, ordinal, gpu))
            };
            let all = recording.meta.gpus_of(process).map(|gpu| gpu.index);
            (ordinal, all.filter(|gpu| is_possible(*gpu, residency, ordinal, held(*gpu), sizes_hold)).collect())
        };
        // An ordinal that a filter has left out still takes a GPU.
        let rivals = residency.iter().flat_map(|it| it.ordinals.keys());
        let all = eliminate(ordinals.iter().chain(rivals).copied().map(possible).collect());
        for (device, candidates) in all.into_iter().filter(|(device, _)| ordinals.contains(device)) {
            let index = candidates.first().copied().filter(|_| candidates.len() == 1);
            rows.push(CudaDevice {
                process,
                pid: pid(recording, process),
                device,
                index,
                uuid: gpus.iter().find(|gpu| Some(gpu.index) == index).and_then(|gpu| gpu.uuid.clone()),
                ambiguous: index.is_none(),
                candidates: candidates.into_iter().collect(),
                visible_devices: recording.meta.processes.get(&process).and_then(|it| it.visible_devices.clone()),
            });
        }
    }
    rows
}

/// Returns the intervals in which NVML listed a process, and a GPU missed no sample.
fn answered(recording: &Recording, process: ProcessId, gpu: u32) -> impl Iterator<Item = (&Interval, &Residency)> {
    let listed = recording.intervals.iter().filter_map(move |it| Some((&**it, it.residency.get(&process)?)));
    listed.filter(move |(_, residency)| !residency.silent_gpus.contains_key(&gpu))
}

/// Returns the most that PyTorch's cache held on an ordinal throughout an interval in which a GPU answered.
fn reserved(recording: &Recording, process: ProcessId, ordinal: Option<u32>, gpu: u32) -> u64 {
    let Some(key) = ordinal.map(|it| (process, it)).filter(|key| recording.total.allocators.contains_key(key)) else {
        return 0;
    };
    let sampled = answered(recording, process, gpu).map(|(interval, _)| interval);
    // The first interval may have its sample from before the first report.
    sampled.filter_map(|interval| Some(interval.allocators.get(&key)?.reserved.low)).skip(1).max().unwrap_or(0)
}

/// Returns the most that the ledger held on an ordinal, in the intervals in which a GPU answered.
fn held_while_answering(recording: &Recording, process: ProcessId, ordinal: Option<u32>, gpu: u32) -> u64 {
    let held = answered(recording, process, gpu).filter_map(|(_, residency)| residency.ordinals.get(&ordinal));
    held.map(|level| level.high).max().unwrap_or(0)
}

/// Says whether an ordinal can be this GPU. `held` is what the process is known to have had on it while NVML looked
/// there.
fn is_possible(gpu: u32, residency: Option<&Residency>, ordinal: Option<u32>, held: u64, sizes_hold: bool) -> bool {
    // NVML may never have looked while the ordinal was in use.
    let Some(residency) = residency.filter(|_| held != 0) else { return true };
    // An unknown ordinal can stand for several.
    let needed = if sizes_hold && ordinal.is_some() { held } else { 0 };
    residency.gpus.get(&gpu).is_some_and(|bytes| bytes.is_none_or(|it| it.high >= needed))
}

/// Narrows the candidates, given that no two ordinals of a process are one device.
fn eliminate(mut candidates: Candidates) -> Candidates {
    let mut settled = BTreeSet::new();
    while let Some((ordinal, gpu)) = (candidates.iter())
        .filter(|(ordinal, gpus)| ordinal.is_some() && gpus.len() == 1 && !settled.contains(*ordinal))
        .find_map(|(ordinal, gpus)| Some((*ordinal, *gpus.first()?)))
    {
        settled.insert(ordinal);
        let is_rival = |other: &Option<u32>| other.is_some() && *other != ordinal;
        let contested = candidates.iter().any(|(other, gpus)| is_rival(other) && gpus.iter().eq([&gpu]));
        for (_, gpus) in candidates.iter_mut().filter(|(other, _)| is_rival(other) || (contested && **other == ordinal))
        {
            gpus.remove(&gpu);
        }
    }
    candidates
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::{LedgerKey, Level, Merge},
        samplers::Gpu,
    };

    #[test]
    fn two_ordinals_that_both_need_the_only_device_are_neither() {
        let left = eliminate([(Some(0), [0].into()), (Some(1), [0].into())].into());
        assert!(left.values().all(BTreeSet::is_empty));
    }

    #[test]
    fn a_gpu_that_misses_a_sample_is_ruled_out_by_those_that_it_answers() {
        let process = ProcessId(0);
        let candidates = |silences: [bool; 2]| {
            let mut recording = Recording::default();
            recording.meta.gpus = (0..2).map(|index| Gpu { index, ..Gpu::default() }).collect();
            recording.tables.ledgers.entry(LedgerKey { process, space: Space::Device, device: Some(0) }).or_default();
            for is_silent in silences {
                let residency = Residency {
                    gpus: [(1, Some(Level::flat(10)))].into(),
                    silent_gpus: is_silent.then_some((0, 1)).into_iter().collect(),
                    ordinals: [(Some(0), Level::flat(10))].into(),
                    ..Residency::default()
                };
                let interval = Interval { residency: [(process, residency)].into(), ..Interval::default() };
                recording.total.absorb(&interval);
                recording.intervals.push(interval.into());
            }
            cuda_devices(&recording).remove(0).candidates
        };
        assert_eq!([candidates([true, false]), candidates([true, true])], [vec![1], vec![0, 1]]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_true_device_stays_a_candidate_and_clear_sizes_single_it_out(
            order in Just(vec![0u32, 1, 2, 3]).prop_shuffle(),
            held in prop::collection::vec(1..6u64, 1..5),
            context in 0..3u64,
        ) {
            let mut residency = Residency::default();
            for (ordinal, bytes) in held.iter().enumerate() {
                residency.ordinals.insert(Some(ordinal as u32), Level::flat(*bytes));
                residency.gpus.insert(order[ordinal], Some(Level::flat(bytes + context)));
            }
            let possible = |it, held| (0..4).filter(|gpu| is_possible(*gpu, Some(&residency), it, held, true)).collect();
            let each = residency.ordinals.iter().map(|(it, held)| (*it, possible(*it, held.high)));
            let is_clear = held.iter().all(|one| held.iter().filter(|other| one.abs_diff(**other) <= context).count() == 1);
            for (ordinal, candidates) in eliminate(each.collect()) {
                prop_assert!(candidates.contains(&order[ordinal.unwrap() as usize]));
                prop_assert!(!is_clear || candidates.len() == 1);
            }
        }
    }
}
