//! The CUDA runtime and the CUDA driver.
//!
//! Many of their functions take the same arguments, so the two share their tables, and each takes its own symbols
//! from them.

pub(super) mod errors;
mod functions;
mod graphs;
mod memory;

use super::{
    Layer,
    library::{Errors, Library, Linkage},
    table::{Function, Table, Trait},
};

/// The soname by which a program loads the driver.
pub(crate) const DRIVER_SONAME: &str = "libcuda.so.1";
pub(crate) const RUNTIME_SONAMES: [&str; 3] = ["libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"];

pub(crate) const RUNTIME: Library = Library {
    layer: Layer::Runtime,
    // Python wheels add a hash to the names of their own copies.
    files: &["libcudart.", "libcudart-"],
    // NVSHMEM, PyTorch 2.9's binding to it, and five of CuPy 13's modules have a runtime linked in. So has NCCL, which is
    // probed for its own sake.
    in_packages: &[
        "libcudart.so",
        "libcudart-",
        "libnvshmem_host.so",
        "libtorch_nvshmem.so",
        "runtime.cpython-",
        "cub.cpython-",
        "thrust.cpython-",
        "jitify.cpython-",
        "_generator_api.cpython-",
    ],
    prefixes: &[b"cuda", b"__cuda"],
    errors: Errors { prefix: "cudaError", names: errors::RUNTIME, expected: errors::EXPECTED },
    functions: |table| declare(table, Layer::Runtime),
    documented_name,
    ..Library::DEFAULT
};

pub(crate) const DRIVER: Library = Library {
    layer: Layer::Driver,
    files: &["libcuda.so"],
    prefixes: &[b"cu"],
    // The driver is never linked statically. A private function with one of its names is a stub that calls it.
    linkage: Linkage::Exported,
    errors: Errors { prefix: "CUDA_ERROR_", names: errors::DRIVER, expected: errors::EXPECTED },
    functions: |table| declare(table, Layer::Driver),
    documented_name,
    ..Library::DEFAULT
};

fn declare(table: &mut Table, layer: Layer) {
    functions::declare(table);
    memory::declare(table);
    let is_runtime = |symbol: &str| RUNTIME.prefixes.iter().any(|prefix| symbol.as_bytes().starts_with(prefix));
    table.functions.retain(|function| is_runtime(function.symbol) == (layer == Layer::Runtime));
}

/// The symbol without its version, such as `_v2`. A forwarder has the name of the function that it calls.
fn documented_name(function: &Function) -> &'static str {
    let is_forwarder = function.traits.contains(&Trait::Forwarder);
    let name = if is_forwarder { function.symbol.trim_start_matches('_') } else { function.symbol };
    name.rsplit_once("_v").map_or(name, |(name, _version)| name)
}
