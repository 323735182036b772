//! Asks NVML once how much device memory each process has.

use std::{collections::BTreeMap, sync::mpsc, time::Duration};

use crate::{
    samplers::{GpuEvent, start_nvml},
    scan::Deadline,
    target::Pid,
};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The bytes of each process on all GPUs together. It is `None` unless every GPU answers in time.
pub fn process_memory() -> Option<BTreeMap<Pid, Option<u64>>> {
    let ((sender, events), deadline) = (mpsc::channel(), Deadline::after(TIMEOUT));
    let _sampler = start_nvml(None, TIMEOUT / 10, move |event| drop(sender.send(event)));
    let (mut gpus, mut answers) = (None, BTreeMap::new());
    while gpus != Some(answers.len()) {
        match events.recv_timeout(deadline.left()).ok().filter(|_| deadline.check().is_ok())? {
            GpuEvent::Devices(devices) => gpus = Some(devices.len()),
            GpuEvent::Sample(sample) => answers.extend(sample.processes.map(|processes| (sample.gpu, processes))),
            GpuEvent::Stalled(_) | GpuEvent::Absent(_) => return None,
        }
    }
    let mut sums = BTreeMap::new();
    for (pid, bytes) in answers.into_values().flatten() {
        let sum = sums.entry(pid).or_insert(Some(0u64));
        *sum = sum.zip(bytes).map(|(sum, bytes)| sum.saturating_add(bytes));
    }
    Some(sums)
}
