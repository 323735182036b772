//! Checks which device a block is on, which GPU that is, and NVML's readings in a report. It uses two GPUs if there are
//! two.

use nvml_wrapper::{Nvml, enum_wrappers::device::Clock, enums::device::UsedGpuMemory};

use super::{
    nvml::{NOT_LISTED, SHARED, TOLERANCE},
    *,
};

const MOST_DEVICES: i32 = 2;
/// How long samples are waited for, if NVML is known to list the process and if not.
const WAITS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];

pub fn work(arguments: &[OsString]) -> Result<Value> {
    let (cuda, nvml) = (Cuda::driver()?, nvml::open(arguments).ok());
    // SAFETY: the call writes its result.
    let ordinals = 0..unsafe { out(|count| cuda.cuDeviceGetCount(count)) }?.min(MOST_DEVICES);
    ordinals.clone().try_for_each(|ordinal| cuda.enter(ordinal))?;
    cuda.take_tally();
    workload::ready()?;
    let mut blocks = Vec::new();
    for ordinal in ordinals {
        cuda.enter(ordinal)?;
        let (bytes, uuid) = ((32 * MIB) << ordinal, cuda.uuid(ordinal)?);
        let block = cuda.allocate(bytes)?;
        // SAFETY: this attribute is an `int`.
        let device: i32 = unsafe {
            out(|it: *mut i32| cuda.cuPointerGetAttribute(it.cast(), CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block))
        }?;
        let readings = nvml.as_ref().and_then(|nvml| read(nvml, &uuid));
        blocks.push(json!({ "device": device, "bytes": bytes, "uuid": uuid, "nvml": readings }));
    }
    Ok(json!({ "blocks": blocks, "calls": cuda.take_tally() }))
}

/// Takes the readings that do not change, under their names in a report.
fn read(nvml: &Nvml, uuid: &str) -> Option<Value> {
    let mut devices =
        (0..nvml.device_count().ok()?).filter_map(|index| Some((index, nvml.device_by_index(index).ok()?)));
    let (index, device) = devices.find(|(_, device)| device.uuid().is_ok_and(|it| it == uuid))?;
    let own =
        device.running_compute_processes().unwrap_or_default().into_iter().find_map(|it| match it.used_gpu_memory {
            UsedGpuMemory::Used(bytes) if it.pid == std::process::id() => Some(bytes),
            _ => None,
        });
    let constants = json!({
        "memory_total_bytes": device.memory_info().ok().map(|memory| memory.total as f64),
        "sm_clock_max_mhz": device.max_clock_info(Clock::SM).ok().map(f64::from),
        "power_limit_watts": device.enforced_power_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
    });
    Some(json!({ "index": index, "own_bytes": own, "constants": constants }))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let mut tracing = rig.attach_to(&nvml::program(rig, "devices"))?;
    let known = tracing.workload.ask()?;
    let bytes = sum(&known["blocks"], json!({}), "bytes");
    let own: Option<u64> = all(&known["blocks"]).map(|block| block["nvml"]["own_bytes"].as_u64()).sum();
    let is_alone = all(&known["blocks"]).count() == 1;
    tracing.wait_saved(WAITS[usize::from(own.is_none())], |report| {
        let (balance, device) = (&report["reconciliation"][0], &report["cuda_devices"][0]);
        (balance["traced_bytes"] == bytes || shares_memory(report))
            && balance["nvml_bytes"]
                .as_u64()
                .is_some_and(|found| own.is_none_or(|own| own.abs_diff(found) <= TOLERANCE))
            && (device["ambiguous"] == false || !is_alone)
    });
    let trace = tracing.detach(known)?;
    check_calls(table, &trace);
    let Trace { known, report, .. } = &trace;
    for block in all(&known["blocks"]) {
        let device = &block["device"];
        let live = sum(&report["ledgers"], json!({ "space": "device", "device": device }), "live_bytes");
        table.equal(&format!("bytes on device {device}, by the driver"), &block["bytes"], live);
    }
    if is_alone {
        table.skip("a second device", "one GPU is visible");
    }
    let balance = &report["reconciliation"][0];
    match own {
        Some(own) => table.near("NVML's figure for the process", own, TOLERANCE, balance["nvml_bytes"].as_u64()),
        None => table.skip("NVML's figure for the process", NOT_LISTED),
    }
    // gputrace may have found the process under its PID on the host.
    let is_listed = own.is_some() || !balance["nvml_bytes"].is_null();
    if is_listed && shares_memory(report) {
        table.skip("traced bytes in that figure", SHARED);
    } else if is_listed {
        table.equal("traced bytes in that figure", bytes, &balance["traced_bytes"]);
        table.near("bytes by which the ledger exceeds it", 0, TOLERANCE, balance["overcounted_bytes"].as_u64());
    }
    all(&known["blocks"]).try_for_each(|block| check_gpu(table, report, block, is_listed, is_alone))
}

fn shares_memory(report: &Value) -> bool {
    all(&report["gpus"]).any(|gpu| gpu["metrics"]["host_available_bytes"].is_object())
}

fn check_gpu(table: &mut Table, report: &Value, block: &Value, is_listed: bool, is_alone: bool) -> Result<()> {
    let (device, readings) = (number(block, "device")?, &block["nvml"]);
    let check = format!("NVML's index of device {device}");
    if readings.is_null() {
        table.skip(&check, "NVML is missing, or has no GPU with the driver's UUID");
        return Ok(());
    }
    let candidates = &first(&report["cuda_devices"], json!({ "device": device }))["candidates"];
    // Two contexts can each have room for either block, and gputrace then names both GPUs.
    let is_right = all(candidates).any(|it| *it == readings["index"]) && (!is_alone || all(candidates).count() == 1);
    match is_listed {
        true => table.holds(&check, &readings["index"], candidates, is_right),
        false => table.skip(&check, NOT_LISTED),
    }
    let metrics = &first(&report["gpus"], json!({ "uuid": block["uuid"] }))["metrics"];
    for (name, value) in readings["constants"].as_object().into_iter().flatten() {
        let check = format!("{name} of device {device}");
        match value.as_f64() {
            Some(value) => table.near(&check, value as u64, 1, metrics[name]["last"].as_f64().map(|it| it as u64)),
            None => table.skip(&check, "NVML refuses it"),
        }
    }
    Ok(())
}
