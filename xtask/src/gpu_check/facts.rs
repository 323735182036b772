//! What only a GPU can tell about NVIDIA's libraries. None of it needs BPF.

use serde::Deserialize;

use crate::checks::Checks;

/// The output of the `gpu_facts` workload.
#[derive(Deserialize)]
pub struct Facts {
    gpu: String,
    driver: String,
    lookups: u32,
    not_exported: Vec<String>,
    kernel_handle: Option<KernelHandle>,
    device_memory_readable: bool,
    nvml_lists_pid: bool,
}

#[derive(Deserialize)]
struct KernelHandle {
    equals_stub: bool,
    equals_driver_kernel: bool,
    readable: bool,
}

impl Facts {
    pub fn record(&self, checks: &mut Checks) {
        checks.note("GPU", &self.gpu);
        checks.note("driver", if self.driver.is_empty() { "NVML does not say" } else { &self.driver });
        let what = format!("of {} lookups by cuGetProcAddress after cuInit, those that are no export", self.lookups);
        let strays = if self.not_exported.is_empty() { "none".into() } else { self.not_exported.join(", ") };
        checks.equal(&what, "none", &strays);
        checks.equal("the CPU can read device memory", false, self.device_memory_readable);
        checks.note("NVML lists the process by the PID it has here", self.nvml_lists_pid);
        match &self.kernel_handle {
            Some(handle) => {
                checks.note("a CUDA 13 kernel handle equals the stub", handle.equals_stub);
                checks.note("it equals the CUkernel from cudaGetKernel", handle.equals_driver_kernel);
                checks.note("it points to readable memory", handle.readable);
            }
            None => checks.note("a CUDA 13 kernel handle", "unknown: the driver is older than CUDA 13"),
        }
    }
}
