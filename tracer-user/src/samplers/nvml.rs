//! Reads GPUs through NVML.

use std::{
    error::Error,
    path::{self, PathBuf},
    sync::mpsc,
    time::Duration,
};

use nvml_wrapper::{
    Nvml,
    enum_wrappers::device::{Clock, TemperatureSensor},
    enums::device::UsedGpuMemory,
    error::NvmlError,
    struct_wrappers::device::ProcessInfo,
};
use rustix::time::{ClockId, clock_gettime};

use super::{
    Gpu, GpuEvent, GpuSample, Metric,
    poll::{self, Sampler, Source},
};
use crate::target::Pid;

const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";
/// How long NVML may take to answer before it is reported as hanging.
const PATIENCE: Duration = Duration::from_secs(5);

/// Samples every GPU once a period, from `library` or else the host's NVML. Returns at once.
pub fn start_nvml(
    library: Option<PathBuf>,
    period: Duration,
    send: impl Fn(GpuEvent) + Send + Sync + 'static,
) -> Sampler {
    poll::start(move || Library::open(library), period, PATIENCE, send)
}

/// The GPUs that NVML sees, or why it sees none. Takes a few seconds at most.
pub fn describe_nvml(library: Option<PathBuf>) -> Result<Vec<Gpu>, String> {
    let (sender, events) = mpsc::channel();
    let _sampler = start_nvml(library, PATIENCE, move |event| drop(sender.send(event)));
    match events.recv() {
        Ok(GpuEvent::Devices(gpus)) => Ok(gpus),
        Ok(GpuEvent::Absent(reason)) => Err(reason),
        Ok(GpuEvent::Sample(_)) | Err(_) => Err("the NVML sampler ended without an answer; report this bug".into()),
    }
}

struct Library {
    /// Never shut down: that can hang like any other call, and would unload the library under an exiting process.
    nvml: &'static Nvml,
    devices: u32,
}

impl Library {
    fn open(path: Option<PathBuf>) -> Result<Self, String> {
        // The loader would search its own directories for a bare file name.
        let path = path.map_or(DEFAULT_LIBRARY.into(), |path| path::absolute(&path).unwrap_or(path));
        let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(explain)?;
        let nvml = &*Box::leak(Box::new(nvml));
        Ok(Self { nvml, devices: nvml.device_count().map_err(explain)? })
    }
}

impl Source for Library {
    fn devices(&self) -> u32 {
        self.devices
    }

    fn identify(&self, index: u32) -> Result<Gpu, String> {
        let device = self.nvml.device_by_index(index).map_err(explain)?;
        Ok(Gpu { index, uuid: device.uuid().ok(), name: device.name().ok() })
    }

    fn sample(&self, index: u32) -> Option<GpuSample> {
        let device = self.nvml.device_by_index(index).ok()?;
        let now = clock_gettime(ClockId::Monotonic);
        let (utilization, memory) = (device.utilization_rates().ok(), device.memory_info().ok());
        let values = [
            (Metric::UtilizationPercent, utilization.as_ref().map(|rates| rates.gpu.into())),
            (Metric::MemoryUtilizationPercent, utilization.as_ref().map(|rates| rates.memory.into())),
            (Metric::MemoryUsedBytes, memory.as_ref().map(|memory| memory.used as f64)),
            (Metric::MemoryTotalBytes, memory.as_ref().map(|memory| memory.total as f64)),
            (Metric::SmClockMhz, device.clock_info(Clock::SM).ok().map(f64::from)),
            (Metric::MemoryClockMhz, device.clock_info(Clock::Memory).ok().map(f64::from)),
            (Metric::PowerWatts, device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0)),
            (Metric::TemperatureCelsius, device.temperature(TemperatureSensor::Gpu).ok().map(f64::from)),
        ];
        let values: Vec<_> = values.into_iter().filter_map(|(metric, value)| Some((metric, value?))).collect();
        let processes = device
            .running_compute_processes()
            .or_else(|_| device.running_compute_processes_v2())
            .ok()
            .map(|list| list.iter().map(process).collect());
        let time_ns = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        (!values.is_empty() || processes.is_some()).then_some(GpuSample { time_ns, gpu: index, values, processes })
    }
}

fn process(info: &ProcessInfo) -> (Pid, Option<u64>) {
    match info.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => (Pid(info.pid), Some(bytes)),
        UsedGpuMemory::Unavailable => (Pid(info.pid), None),
    }
}

/// The cause and the fix, in one line.
fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(error) => {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            format!("NVML cannot be loaded ({cause}); install the NVIDIA driver, or name the library with --nvml-lib")
        }
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            format!("the library is not NVML, or is too old; name the driver's {DEFAULT_LIBRARY} with --nvml-lib")
        }
        NvmlError::DriverNotLoaded => {
            "NVML says that the NVIDIA driver is not loaded; load it with `sudo modprobe nvidia`".into()
        }
        NvmlError::LibRmVersionMismatch => {
            "NVML and the loaded NVIDIA driver differ in version; reboot, or name the matching library with --nvml-lib"
                .into()
        }
        NvmlError::NoPermission => {
            "NVML may not open the GPU; allow access to /dev/nvidia* (in Docker, with --gpus all)".into()
        }
        error => format!("NVML failed ({error}); see what `nvidia-smi` and `dmesg` say"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_the_fix() {
        let directory = tempfile::tempdir().unwrap();
        let reason = describe_nvml(Some(directory.path().join("missing.so"))).unwrap_err();
        assert!(reason.contains("missing.so") && reason.contains("--nvml-lib") && !reason.contains('\n'), "{reason}");
    }
}
