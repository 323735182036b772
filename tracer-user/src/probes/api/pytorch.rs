//! PyTorch's caching allocator.
//!
//! It reports each block that it hands out or takes back, and each failure, to functions of `libc10.so`, whether or not
//! a profiler is listening. It holds the device's lock meanwhile, so the reports come in order. See `alloc_found_block`,
//! `free` and `malloc` in <https://github.com/pytorch/pytorch/blob/v2.4.1/c10/cuda/CUDACachingAllocator.cpp>.

use gputrace_ebpf::plan::{
    family,
    tensor::{ADDRESS, ALLOCATED, BYTES, DEVICE, DEVICE_WORD, RESERVED, SIZE_WORD},
};

use super::{Kind, arguments::*, library::Library, table::Table};

pub(crate) const PYTORCH: Library = Library {
    files: &["libtorch", "libc10"],
    in_packages: &["libc10.so"],
    prefixes: &[b"_ZN3c1027report"],
    family: family::TENSOR,
    functions: declare,
    documented_name: |_| ALLOCATOR,
    ..Library::DEFAULT
};

/// `c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device)`
pub(crate) const USAGE: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// `c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, c10::Device)`
const OUT_OF_MEMORY: &str = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
/// The prefix of the name of the file that contains the CUDA allocator.
pub(crate) const ALLOCATOR_FILE: &str = "libc10_cuda";
/// The `allocator` of a tensor's site.
pub(crate) const ALLOCATOR: &str = "PyTorch";

fn declare(table: &mut Table) {
    let (bytes, device) = (long(BYTES, SIZE_WORD), int(DEVICE, DEVICE_WORD));
    table.row(USAGE, Kind::Tensor, &[long(ADDRESS, 0), bytes, long(ALLOCATED, 2), long(RESERVED, 3), device]);
    table.row(
        OUT_OF_MEMORY,
        Kind::TensorFailure,
        &[long(BYTES, 0), long(ALLOCATED, 1), long(RESERVED, 2), int(DEVICE, 3)],
    );
}
