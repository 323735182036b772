//! Checks gputrace's NVML sampler against the driver, with no tracing.

use std::{
    collections::BTreeMap,
    path,
    sync::mpsc::{self, Receiver},
};

use anyhow::Context;
use nvml_wrapper::{Nvml, error::NvmlError};

use super::*;
use crate::{
    collect::now_ns,
    samplers::{self, Gpu, GpuEvent, Metric},
};

const BYTES: u64 = 64 * MIB;
/// The driver takes memory in granules of 2 MiB, and some for its own page tables.
pub const TOLERANCE: u64 = 8 * MIB;
pub const NOT_LISTED: &str = "NVML has no figure under the PID that the workload has here, as in a container or on MIG";
pub const SHARED: &str = "the GPU shares the host's memory";
const PERIOD: Duration = Duration::from_millis(50);
/// How many whole samples of the GPU are waited for, so that slow queries have answered too.
const SAMPLES: usize = 3;

/// A workload that takes the NVML library as its argument.
pub fn program(rig: &Rig, name: &str) -> Program {
    rig.own(name).args(&rig.options.nvml_library)
}

/// Opens NVML directly, without the sampler.
pub fn open(arguments: &[OsString]) -> Result<Nvml> {
    let path = arguments.first().map_or(Ok("libnvidia-ml.so.1".into()), path::absolute)?;
    match Nvml::builder().lib_path(path.as_os_str()).init() {
        Err(NvmlError::LibloadingError(_)) => {
            absent(format!("{} cannot be loaded. --nvml-lib names another", path.display()))
        }
        nvml => Ok(nvml?),
    }
}

/// What the sampler has said of one GPU.
struct Samples {
    events: Receiver<GpuEvent>,
    uuid: String,
    gpus: Vec<Gpu>,
    values: BTreeMap<Metric, f64>,
}

impl Samples {
    fn gpu(&self) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(&self.uuid))
    }

    /// Waits for samples that are taken from now on, and returns this process's memory in the last.
    fn own_bytes(&mut self) -> Result<Option<u64>> {
        let (since_ns, mut own, mut samples) = (now_ns(), None, 0);
        while samples < SAMPLES {
            match self.events.recv().context("the sampler has given up")? {
                GpuEvent::Devices(gpus) => self.gpus = gpus,
                GpuEvent::Sample(sample) if self.gpu().is_some_and(|gpu| gpu.index == sample.gpu) => {
                    let has_memory = sample.shares_memory()
                        || sample.values.iter().any(|(metric, _)| *metric == Metric::MemoryTotalBytes);
                    samples += usize::from(sample.time_ns > since_ns && (has_memory || sample.processes.is_some()));
                    self.values.extend(sample.values);
                    if let Some(listed) = sample.processes {
                        own = listed.iter().find(|(pid, _)| pid.0 == std::process::id()).and_then(|(_, bytes)| *bytes);
                    }
                }
                // NVML may yet answer. If it does not, the failure quotes this line.
                GpuEvent::Absent(reason) | GpuEvent::Stalled(reason) => eprintln!("{reason}"),
                _ => {}
            }
            if !self.gpus.is_empty() && self.gpus.iter().all(|gpu| gpu.uuid.is_some()) && self.gpu().is_none() {
                bail!("the driver's GPU is {}, and NVML has none with that UUID", self.uuid);
            }
        }
        Ok(own)
    }
}

pub fn work(arguments: &[OsString]) -> Result<Value> {
    let (nvml, cuda) = (open(arguments)?, Cuda::in_context()?);
    workload::ready()?;
    let (started, (sender, events)) = (Instant::now(), mpsc::channel());
    let _sampler = samplers::start_nvml(arguments.first().map(Into::into), PERIOD, move |it| drop(sender.send(it)));
    let mut samples = Samples { events, uuid: cuda.uuid(0)?, gpus: Vec::new(), values: BTreeMap::new() };
    let before = samples.own_bytes()?;
    let sampled_ns = started.elapsed().as_nanos() as u64;
    cuda.allocate(BYTES)?;
    let after = samples.own_bytes()?;
    Ok(json!({
        "version": nvml.sys_driver_version().ok(),
        "gpu": samples.gpu(),
        "values": samples.values,
        "sampled_ns": sampled_ns,
        "before": before,
        "after": after,
    }))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let (known, machine) = (rig.alone(&program(rig, "nvml"))?, &rig.machine);
    let (name, drivers_name) = (shown(&known["gpu"]["name"]), shown(&machine["name"]));
    table.note("driver version", &known["version"]);
    table.note("time to the first samples", text::duration(number(&known, "sampled_ns")?));
    // The driver adds a MIG instance's profile to the name.
    table.holds("name of the GPU with the driver's UUID", &drivers_name, &name, drivers_name.starts_with(&name));
    table.equal("its compute capability", &machine["capability"], &known["gpu"]["compute_capability"]);
    let total = number(machine, "total_bytes")?;
    match known["values"]["memory_total_bytes"].as_f64().filter(|_| name == drivers_name) {
        // NVML's figure includes what the driver reserves.
        Some(sampled) => table.near("its memory, against the driver's figure", total, total / 8, Some(sampled as u64)),
        None if known["values"]["host_available_bytes"].is_number() => table.skip("its memory", SHARED),
        None => table.skip("its memory", "NVML has no figure for this device"),
    }
    let check = "growth of the process's memory by an allocation";
    match known["before"].as_u64() {
        Some(before) => {
            table.note("memory of a process that has only a context", text::bytes(before));
            table.near(check, BYTES, TOLERANCE, known["after"].as_u64().and_then(|after| after.checked_sub(before)));
        }
        None => table.skip(check, NOT_LISTED),
    }
    // These two are worked out later, from the samples.
    let derived = [Metric::ProcessMemoryBytes, Metric::ThrottledPercent];
    let names = Metric::ALL.iter().filter(|metric| !derived.contains(metric)).map(|metric| shown(&json!(metric)));
    table.note("metrics with no reading", names.filter(|name| known["values"][name].is_null()).collect::<Vec<_>>());
    Ok(())
}
