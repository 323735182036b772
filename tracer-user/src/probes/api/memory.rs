//! The rows of pools, virtual memory and memory that is shared between processes.

use gputrace_ebpf::plan::slot::*;

use super::{
    Kind::{AllocCounted, Memory, Plain},
    arguments::*,
    layouts,
    slots::*,
    table::{Declare, pointed_to},
};

/// What a function does to memory that it neither allocates nor frees outright.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Takes a reference to a handle, or to the one that is mapped at an address.
    Retain,
    Release,
    /// Returns a handle with no memory of its own: to a part of another, or to nothing.
    View,
    ImportHandle,
    ImportAddress,
    Export,
    Map,
    Unmap,
    Reserve,
    Unreserve,
    CreatePool,
    DestroyPool,
    FindDefaultPool,
    FindCurrentPool,
    SetCurrentPool,
    SetPoolAttribute,
    ReleasePrimaryContext,
    /// Queues the frees of an array of addresses.
    FreeEach,
}

impl MemoryKind {
    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::Unmap | Self::FreeEach | Self::ReleasePrimaryContext)
    }
}

#[rustfmt::skip]
pub fn declare(row: Declare) {
    use MemoryKind::*;

    let (made, given) = (out(HANDLE, 0), long(HANDLE, 0));
    row("cuMemCreate", AllocCounted, &pointed_to(2, layouts::ALLOCATION, &[made, long(WIDTH, 1)]));
    row("cuMemRetainAllocationHandle", Memory(Retain), &[made, long(ADDRESS, 1)]);
    row("cuMemRelease cudaIpcCloseMemHandle cuIpcCloseMemHandle", Memory(Release), &[given]);
    row("cuMulticastCreate", Memory(View), &[made]);
    row("cuMulticastAddDevice cuMulticastUnbind cuMulticastGetGranularity", Plain, &[]);
    row("cuMulticastBindMem cuMulticastBindMem_v2 cuMulticastBindAddr cuMulticastBindAddr_v2", Plain, &[]);
    row("cuMemMap", Memory(Map), &[long(ADDRESS, 0), long(WIDTH, 1), long(HANDLE, 3)]);
    row("cuMemUnmap", Memory(Unmap), &[long(ADDRESS, 0), long(WIDTH, 1)]);
    row("cuMemAddressReserve", Memory(Reserve), &[out(ADDRESS, 0), long(WIDTH, 1)]);
    row("cuMemAddressFree", Memory(Unreserve), &[long(ADDRESS, 0)]);
    row("cuMemSetAccess cudaMemPoolTrimTo cuMemPoolTrimTo", Plain, &[]);
    row("cudaMemPrefetchAsync cudaMemPrefetchAsync_v2 cuMemPrefetchAsync cuMemPrefetchAsync_v2", Plain, &[]);
    row("cudaMemPrefetchBatchAsync cudaMemDiscardBatchAsync cudaMemDiscardAndPrefetchBatchAsync", Plain, &[]);
    row("cuMemPrefetchBatchAsync cuMemDiscardBatchAsync cuMemDiscardAndPrefetchBatchAsync", Plain, &[]);

    row("cuMemExportToShareableHandle cudaIpcGetMemHandle cuIpcGetMemHandle", Memory(Export), &[]);
    row("cudaMemPoolExportPointer cuMemPoolExportPointer", Memory(Export), &[]);
    row("cuMemImportFromShareableHandle", Memory(ImportHandle), &[made]);
    row("cudaIpcOpenMemHandle cuIpcOpenMemHandle cuIpcOpenMemHandle_v2", Memory(ImportAddress), &[made]);
    row("cudaMemPoolImportPointer cuMemPoolImportPointer", Memory(ImportAddress), &[made]);

    row("cudaMemPoolCreate cuMemPoolCreate", Memory(CreatePool), &pointed_to(1, layouts::POOL_PROPERTIES, &[made]));
    row("cudaMemPoolDestroy cuMemPoolDestroy", Memory(DestroyPool), &[given]);
    row("cudaDeviceGetDefaultMemPool cuDeviceGetDefaultMemPool", Memory(FindDefaultPool), &[made, int(LOCATION_ID, 1)]);
    let located = pointed_to(1, layouts::MEMORY_LOCATION, &[made, int(ALLOCATION_TYPE, 2)]);
    row("cudaMemGetDefaultMemPool cuMemGetDefaultMemPool", Memory(FindDefaultPool), &located);
    row("cudaDeviceGetMemPool cuDeviceGetMemPool", Memory(FindCurrentPool), &[made, int(DEVICE, 1)]);
    row("cudaDeviceSetMemPool cuDeviceSetMemPool", Memory(SetCurrentPool), &[int(LOCATION_ID, 0), long(HANDLE, 1)]);
    let located = pointed_to(0, layouts::MEMORY_LOCATION, &[int(ALLOCATION_TYPE, 1), long(HANDLE, 2)]);
    row("cudaMemSetMemPool cuMemSetMemPool", Memory(SetCurrentPool), &located);
    row("cudaMemPoolSetAttribute cuMemPoolSetAttribute", Memory(SetPoolAttribute), &[given, int(ATTRIBUTE, 1), element(WIDTH, 2, 0)]);

    row("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2", Memory(ReleasePrimaryContext), &[int(DEVICE, 0)]);
}
