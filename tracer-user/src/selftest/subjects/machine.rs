//! Describes the driver and the GPU that the other subjects run on.

use std::{ffi::CStr, fs};

use super::*;

/// Queries the driver. It makes no context, and so takes no device memory.
pub fn work(_: &[OsString]) -> Result<Value> {
    let started = Instant::now();
    let cuda = Cuda::driver()?;
    let init_ns = started.elapsed().as_nanos() as u64;
    let library = cuda.export("cuInit").and_then(cuda::locate).and_then(|(file, _)| fs::canonicalize(file).ok());
    let mut name = [0u8; 256];
    // SAFETY: each call writes its result, and the name's length leaves its last zero alone.
    unsafe {
        let devices = out(|count| cuda.cuDeviceGetCount(count))?;
        ensure!(devices > 0, "the driver shows no device");
        let device = cuda.device(0)?;
        cuda.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)?;
        Ok(json!({
            "name": CStr::from_bytes_until_nul(&name)?.to_string_lossy(),
            "devices": devices,
            "capability": [
                cuda.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                cuda.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ],
            "total_bytes": out(|bytes| cuda.cuDeviceTotalMem_v2(bytes, device))?,
            "cuda_version": out(|version| cuda.cuDriverGetVersion(version))?,
            "library": library.map(|path| path.to_string_lossy().into_owned()),
            "init_ns": init_ns,
        }))
    }
}

pub fn describe(table: &mut Table, machine: &Value) {
    let figure = |name: &str| machine[name].as_u64().unwrap_or(0);
    let (capability, version) = (&machine["capability"], figure("cuda_version"));
    table.note("GPU", &machine["name"]);
    table.note("its compute capability", format!("{}.{}", capability[0], capability[1]));
    table.note("its memory", text::bytes(figure("total_bytes")));
    table.note("visible GPUs", &machine["devices"]);
    table.note("driver", &machine["library"]);
    table.note("its CUDA version", format!("{}.{}", version / 1000, version % 1000 / 10));
    table.note("time to load and initialise it", text::duration(figure("init_ns")));
}
