//! Fetches and builds ahead of a run, so that the run itself can be root's.

use anyhow::Result;

use crate::host::{self, Allocator};
use crate::{CPython, Cuda, Driver, Linkage, workloads};

/// Fetches and builds every workload but PyTorch's, with all that they need.
pub fn prepare() -> Result<()> {
    for linkage in [Linkage::Static, Linkage::StaticStripped] {
        workloads::vector(linkage)?;
    }
    for cuda in Cuda::ALL {
        workloads::failing_runtime_calls(Linkage::RealShared(cuda))?;
    }
    for cuda in [Cuda::V12, Cuda::V13] {
        workloads::vector(Linkage::Shared(cuda))?;
        workloads::every_call(cuda)?;
        workloads::failing_runtime_calls(Linkage::RealStatic(cuda))?;
    }
    for driver in Driver::ALL {
        workloads::failing_driver_calls(driver)?;
    }
    workloads::demo(Linkage::Shared(Cuda::V13))?;
    for allocator in [Allocator::Glibc, Allocator::GlibcStatic, Allocator::Musl] {
        host::heap_corners(allocator)?;
        host::host_copies(allocator)?;
    }
    crate::memory::prepare()?;
    crate::kernels::prepare()?;
    crate::handles::prepare()?;
    crate::nccl::prepare()?;
    crate::hazards::prepare()?;
    crate::copied_code::prepare()?;
    crate::devices::prepare()?;
    crate::frameworks::prepare()?;
    host::new_delete(Allocator::Glibc)?;
    for minor in 9..=CPython::NEWEST {
        CPython::get(minor)?.layout()?;
    }
    for minor in [9, 12] {
        CPython::get(minor)?.stripped()?;
    }
    CPython::get(8)?;
    crate::consumers()?;
    for minor in 13..=CPython::NEWEST {
        CPython::get(minor)?.free_threaded_layout()?;
    }
    CPython::without_gil(13)?;
    CPython::free_threaded()?;
    crate::symbols::prepare()?;
    CPython::shared()?;
    crate::prometheus()?;
    crate::py_spy()?;
    crate::cupti::prepare()?;
    crate::regions::prepare()?;
    crate::selftest::on_standins("gputrace".as_ref())?;
    let plain = [
        host::bench_heap,
        host::bystanders,
        host::heap_plugins,
        host::mappings,
        host::wrapped_heap,
        workloads::heap_in_cuda,
        workloads::bench_calls,
        workloads::bench_gaps,
        workloads::cuda_bindings,
        workloads::deep_stack,
        workloads::escapes,
        workloads::leaks,
        workloads::look_alikes,
        workloads::many_stacks,
        workloads::seccomp_filter,
        workloads::swapped_plugins,
        workloads::threads_reuse,
        workloads::many_threads,
        workloads::burst,
        workloads::execs,
        workloads::workers,
        workloads::loaders,
        workloads::bench_forks,
        workloads::inlined_stubs,
        workloads::awkward_sites,
        workloads::late_load,
        workloads::vendor_leak,
        workloads::cupti_leak,
        workloads::random_heap,
        workloads::hiding_places,
        workloads::lost_on_device,
        workloads::linked_blocks,
    ];
    plain.into_iter().try_for_each(|build| build().map(drop))
}
