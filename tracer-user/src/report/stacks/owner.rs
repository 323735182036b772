//! Says whose code a frame is: the application's, or which library's.

use std::sync::Arc;

use crate::{
    probes::api::{self, cuda, pytorch},
    symbols::PYTHON_MODULE,
};

const APPLICATION: &str = "application";
const PYTORCH: &str = "PyTorch";
const CUDA_RUNTIME: &str = "libcudart";

/// NVIDIA's libraries that are not traced, by the start of a module's name.
const CUDA_LIBRARIES: [(&str, &str); 5] = [
    ("libcupti", "CUPTI"),
    ("libcublas", "cuBLAS"),
    ("libcudnn", "cuDNN"),
    ("libnccl", "NCCL"),
    ("libnvidia-ml.", "NVML"),
];
/// More of NVIDIA's libraries, whose owner is named after the file.
const OTHER_CUDA_MODULES: [&str; 7] =
    ["libnvidia-", "libnvrtc", "libnvJitLink", "libcufft", "libcurand", "libcusolver", "libcusparse"];
/// The prefixes of the CUDA runtime's functions, where it is linked into another file.
const STATIC_RUNTIME: [&str; 3] = ["cudart::", "__cudart", "libcudart_static"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub name: Arc<str>,
    pub is_cuda: bool,
}

impl Owner {
    /// Says whose code a function is.
    pub fn of(module: &str, function: &str, python_package: Option<&str>) -> Self {
        let among = |prefixes: &[&str], name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_traced = || {
            api::row_for_symbol(function.as_bytes())
                .is_some_and(|row| !matches!(row.layer, api::Layer::OpenCl | api::Layer::Nccl))
        };
        let (name, is_cuda) = match CUDA_LIBRARIES.iter().find(|(prefix, _)| module.starts_with(prefix)) {
            Some((_, name)) => (*name, true),
            None if cuda::DRIVER.has_file(module) => ("libcuda", true),
            None if cuda::RUNTIME.has_file(module) => (CUDA_RUNTIME, true),
            None if module == PYTHON_MODULE => match python_package {
                Some("torch") => (PYTORCH, false),
                package => (package.unwrap_or(APPLICATION), false),
            },
            None if among(&OTHER_CUDA_MODULES, module) => (module, true),
            None if among(&STATIC_RUNTIME, function) || is_traced() => (CUDA_RUNTIME, true),
            None if pytorch::PYTORCH.has_file(module) => (PYTORCH, false),
            None if module.ends_with(".so") || module.contains(".so.") => (module, false),
            None => (APPLICATION, false),
        };
        Self { name: name.into(), is_cuda }
    }

    pub fn is_cuda_runtime(&self) -> bool {
        &*self.name == CUDA_RUNTIME
    }

    pub fn is_application(&self) -> bool {
        &*self.name == APPLICATION
    }
}
