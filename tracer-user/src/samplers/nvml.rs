//! Reads GPUs through NVML.

use std::{
    collections::BTreeMap,
    error::Error,
    path::{self, PathBuf},
    sync::{OnceLock, mpsc},
    time::{Duration, Instant},
};

use nvml_wrapper::{Device, Nvml, error::NvmlError};

use super::{
    Gpu, GpuEvent, GpuSample,
    poll::{self, Sampler},
    query::{self, Earlier, Query},
    source::{MAX_DEVICES, Source},
};

const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";
/// How long NVML may take to answer before it is reported as hanging.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Samples every GPU once a period, from `library` or else the host's NVML. Returns at once.
pub fn start_nvml(
    library: Option<PathBuf>,
    period: Duration,
    send: impl Fn(GpuEvent) + Send + Sync + 'static,
) -> Sampler {
    poll::start(move || Library::open(library), period, TIMEOUT, send)
}

/// Returns the GPUs that NVML sees, or why it sees none. It takes a few seconds at most.
pub fn describe_nvml(library: Option<PathBuf>) -> Result<Vec<Gpu>, String> {
    Ok(survey_nvml(library)?.into_iter().map(|(gpu, _)| gpu).collect())
}

/// As [`describe_nvml`], and says of each GPU whether it is known to have no memory but the host's.
pub(crate) fn survey_nvml(library: Option<PathBuf>) -> Result<Vec<(Gpu, bool)>, String> {
    let (sender, events) = mpsc::channel();
    let _sampler = start_nvml(library, TIMEOUT, move |event| drop(sender.send(event)));
    let mut gpus = match events.recv() {
        Ok(GpuEvent::Devices(gpus)) => gpus,
        Ok(GpuEvent::Absent(reason)) => return Err(reason),
        Ok(_) | Err(_) => return Err("the NVML sampler ended without an answer; report this bug".into()),
    };
    let (deadline, mut sharing) = (Instant::now() + TIMEOUT, BTreeMap::<u32, bool>::new());
    while gpus.iter().any(|gpu| *gpu == Gpu { index: gpu.index, ..Gpu::default() } || !sharing.contains_key(&gpu.index))
    {
        match events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(GpuEvent::Devices(later)) => gpus = later,
            Ok(GpuEvent::Sample(sample)) => *sharing.entry(sample.gpu).or_default() |= sample.shares_memory(),
            Ok(_) => {}
            Err(_) => break,
        }
    }
    Ok(gpus.iter().map(|gpu| (gpu.clone(), sharing.get(&gpu.index) == Some(&true))).collect())
}

struct Library {
    /// NVML is never shut down. That can hang like any other call, and would unload the library under an exiting
    /// process.
    nvml: &'static Nvml,
    devices: Vec<(OnceLock<Device<'static>>, Earlier)>,
}

impl Library {
    fn open(path: Option<PathBuf>) -> Result<Self, String> {
        // The loader would search its own directories for a bare file name.
        let path = path.map_or(DEFAULT_LIBRARY.into(), |path| path::absolute(&path).unwrap_or(path));
        let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(explain)?;
        let nvml = &*Box::leak(Box::new(nvml));
        let count = nvml.device_count().map_err(explain)?.min(MAX_DEVICES);
        Ok(Self { nvml, devices: (0..count).map(|_| Default::default()).collect() })
    }

    /// Returns a device's handle, asking NVML until it has given one. No lock is held meanwhile, since NVML may hang.
    fn device(&self, index: u32) -> Result<&Device<'static>, NvmlError> {
        let (handle, _) = &self.devices[index as usize];
        match handle.get() {
            Some(device) => Ok(device),
            None => self.nvml.device_by_index(index).map(|device| handle.get_or_init(|| device)),
        }
    }
}

impl Source for Library {
    fn devices(&self) -> u32 {
        self.devices.len() as u32
    }

    fn reach(&self, index: u32) -> Result<(), String> {
        self.device(index).map(drop).map_err(explain)
    }

    fn identify(&self, index: u32) -> Result<Gpu, String> {
        let device = self.device(index).map_err(explain)?;
        let capability = device.cuda_compute_capability().ok();
        let compute_capability = capability.and_then(|it| it.major.try_into().ok().zip(it.minor.try_into().ok()));
        Ok(Gpu { index, uuid: device.uuid().ok(), name: device.name().ok(), compute_capability })
    }

    fn ask(&self, index: u32, query: Query, sample: &mut GpuSample) {
        if let Ok(device) = self.device(index) {
            query::ask(device, query, &self.devices[index as usize].1, sample);
        }
    }
}

/// Gives the cause of an error and its fix, in one line.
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
