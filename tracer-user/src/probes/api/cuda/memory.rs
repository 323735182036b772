//! CUDA's functions for pools, virtual memory and memory that is shared between processes.

use gputrace_ebpf::plan::slot::*;

use super::errors::NOT_VIRTUAL_MEMORY;
use crate::probes::api::{
    Kind::{AllocCounted, Memory, Plain},
    MemoryKind,
    arguments::*,
    layouts,
    slots::*,
    table::{
        Table,
        Trait::{Queued, TearsDown},
        pointed_to,
    },
};

#[rustfmt::skip]
pub(super) fn declare(table: &mut Table) {
    use MemoryKind::*;

    let (made, given) = (out(HANDLE, 0), long(HANDLE, 0));
    table.row("cuMemCreate", AllocCounted, &pointed_to(2, layouts::ALLOCATION, &[made, long(WIDTH, 1)]));
    table.row("cuMemRetainAllocationHandle", Memory(Retain), &[made, long(ADDRESS, 1)]).expecting(NOT_VIRTUAL_MEMORY);
    table.row("cuMemRelease cudaIpcCloseMemHandle cuIpcCloseMemHandle", Memory(Release), &[given]);
    table.row("cuMulticastCreate", Memory(View), &[made]);
    table.row("cuMulticastAddDevice cuMulticastUnbind cuMulticastGetGranularity", Plain, &[]);
    table.row("cuMulticastBindMem cuMulticastBindMem_v2 cuMulticastBindAddr cuMulticastBindAddr_v2", Plain, &[]);
    table.row("cuMemMap", Memory(Map), &[long(ADDRESS, 0), long(WIDTH, 1), long(HANDLE, 3)]);
    table.row("cuMemUnmap", Memory(Unmap), &[long(ADDRESS, 0), long(WIDTH, 1)]);
    table.row("cuMemAddressReserve", Memory(Reserve), &[out(ADDRESS, 0), long(WIDTH, 1)]);
    table.row("cuMemAddressFree", Memory(Unreserve), &[long(ADDRESS, 0)]);
    table.row("cuMemSetAccess cudaMemPoolTrimTo cuMemPoolTrimTo", Plain, &[]);
    table.row("cudaMemPrefetchAsync cudaMemPrefetchAsync_v2 cuMemPrefetchAsync cuMemPrefetchAsync_v2", Plain, &[]).with(Queued);
    table.row("cudaMemPrefetchBatchAsync cudaMemDiscardBatchAsync cudaMemDiscardAndPrefetchBatchAsync", Plain, &[]).with(Queued);
    table.row("cuMemPrefetchBatchAsync cuMemDiscardBatchAsync cuMemDiscardAndPrefetchBatchAsync", Plain, &[]).with(Queued);

    table.row("cuMemExportToShareableHandle cudaIpcGetMemHandle cuIpcGetMemHandle", Memory(Export), &[]);
    table.row("cudaMemPoolExportPointer cuMemPoolExportPointer", Memory(Export), &[]);
    table.row("cuMemImportFromShareableHandle", Memory(ImportHandle), &[made]);
    table.row("cudaIpcOpenMemHandle cuIpcOpenMemHandle cuIpcOpenMemHandle_v2", Memory(ImportAddress), &[made]);
    table.row("cudaMemPoolImportPointer cuMemPoolImportPointer", Memory(ImportAddress), &[made]);

    table.row("cudaMemPoolCreate cuMemPoolCreate", Memory(CreatePool), &pointed_to(1, layouts::POOL_PROPERTIES, &[made]));
    table.row("cudaMemPoolDestroy cuMemPoolDestroy", Memory(DestroyPool), &[given]);
    table.row("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool", Memory(FindDefaultPool), &[made, int(LOCATION_ID, 1)]);
    let located = pointed_to(1, layouts::MEMORY_LOCATION, &[made, int(ALLOCATION_TYPE, 2)]);
    table.row("cudaMemGetDefaultMemPool cuMemGetDefaultMemPool", Memory(FindDefaultPool), &located);
    table.row("cudaDeviceGetMemPool cuDeviceGetMemPool", Memory(FindCurrentPool), &[made, int(DEVICE, 1)]);
    table.row("cudaDeviceSetMemPool cuDeviceSetMemPool", Memory(SetCurrentPool), &[int(LOCATION_ID, 0), long(HANDLE, 1)]);
    let located = pointed_to(0, layouts::MEMORY_LOCATION, &[int(ALLOCATION_TYPE, 1), long(HANDLE, 2)]);
    table.row("cudaMemSetMemPool cuMemSetMemPool", Memory(SetCurrentPool), &located);
    table.row("cudaMemPoolSetAttribute cuMemPoolSetAttribute", Memory(SetPoolAttribute), &[given, int(ATTRIBUTE, 1), element(WIDTH, 2, 0)]);

    table.row("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2", Memory(ReleasePrimaryContext), &[int(DEVICE, 0)]).with(TearsDown);
}
