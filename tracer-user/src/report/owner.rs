//! Whose allocation it is: the application's, or which library's.

use std::sync::Arc;

use super::Frame;
use crate::probes::api::{self, cuda, pytorch};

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
/// More of NVIDIA's, which go by their module's name.
const OTHER_CUDA_MODULES: [&str; 7] =
    ["libnvidia-", "libnvrtc", "libnvJitLink", "libcufft", "libcurand", "libcusolver", "libcusparse"];
/// Of the CUDA runtime, where it is linked into another file.
const STATIC_RUNTIME: [&str; 3] = ["cudart::", "__cudart", "libcudart_static"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    pub name: Arc<str>,
    pub is_cuda: bool,
}

impl Owner {
    /// Whose code a frame is. `None` for code in no file.
    pub fn of(frame: &Frame) -> Option<Self> {
        let (module, function) = (frame.module.as_deref()?, frame.function.as_deref().unwrap_or_default());
        let among = |prefixes: &[&str], name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_traced = || api::row_for_symbol(function.as_bytes()).is_some_and(|row| row.layer != api::Layer::OpenCl);
        let (name, is_cuda) = match CUDA_LIBRARIES.iter().find(|(prefix, _)| module.starts_with(prefix)) {
            Some((_, name)) => (*name, true),
            None if cuda::DRIVER.has_file(module) => ("libcuda", true),
            None if cuda::RUNTIME.has_file(module) => (CUDA_RUNTIME, true),
            None if frame.is_python() => match frame.python_package() {
                Some("torch") => (PYTORCH, false),
                package => (package.unwrap_or(APPLICATION), false),
            },
            None if among(&OTHER_CUDA_MODULES, module) => (module, true),
            None if among(&STATIC_RUNTIME, function) || is_traced() => (CUDA_RUNTIME, true),
            None if pytorch::PYTORCH.has_file(module) => (PYTORCH, false),
            None if module.ends_with(".so") || module.contains(".so.") => (module, false),
            None => (APPLICATION, false),
        };
        Some(Self { name: name.into(), is_cuda })
    }

    pub fn is_cuda_runtime(&self) -> bool {
        &*self.name == CUDA_RUNTIME
    }

    pub fn is_application(&self) -> bool {
        &*self.name == APPLICATION
    }
}

/// The owner of a stack's allocation, and the function through which that library was entered.
pub(super) fn blame(frames: &[Arc<Frame>], whole: bool) -> (Option<Owner>, Option<Arc<str>>) {
    let has_python = frames.iter().any(|frame| frame.is_python());
    let acts_for_caller =
        |frame: &Frame| frame.is_language_runtime() || frame.is_python_library() || (has_python && frame.interpreter);
    let mut own = frames.iter().filter(|frame| !acts_for_caller(frame)).peekable();
    let Some(owner) = own.peek().map(|frame| &frame.owner) else {
        // Nobody asked for it, as when the loader starts the program. In a short stack, somebody may have.
        return (frames.first().filter(|_| whole).and_then(|frame| frame.owner.clone()), None);
    };
    if owner.as_ref().is_none_or(Owner::is_application) {
        return (owner.clone(), None);
    }
    let mut outermost = None;
    while let Some(frame) = own.next_if(|frame| frame.owner == *owner) {
        outermost = frame.function.as_ref().filter(|_| !frame.inlined).map(|_| frame).or(outermost);
    }
    // A stack that ends inside the library does not show the way in.
    let entry = outermost.filter(|_| whole || own.peek().is_some());
    (owner.clone(), entry.map(|frame| frame.short_name().into()))
}
