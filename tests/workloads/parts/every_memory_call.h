/* The part of every_call.c for pools, virtual memory and sharing. */
#pragma once

#include <unistd.h>

#include "tally.h"

static void runtime_pools_and_sharing(void) {
    cudaMemPool_t pool, found;
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned};
    properties.location.type = cudaMemLocationTypeDevice;
    CALL(cudaMemPoolCreate, &pool, &properties);
    CALL(cudaDeviceSetMemPool, 0, pool);
    CALL(cudaDeviceGetMemPool, &found, 0);
    CALL(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){MIB});
    CALL(cudaMemPoolTrimTo, pool, 0);
#if CUDA_VERSION >= 13000
    CALL(cudaMemSetMemPool, &properties.location, properties.allocType, pool);
    CALL(cudaMemGetDefaultMemPool, &found, &properties.location, properties.allocType);
#endif

    void *block, *imported;
    size_t bytes = ALLOCATE(cudaMallocAsync, DEVICE, n, &block, n, NULL);
#if CUDA_VERSION >= 13000
    PTSZ(CALL, cudaMemPrefetchAsync, block, bytes, properties.location, 0, NULL);
#else
    PTSZ(CALL, cudaMemPrefetchAsync, block, bytes, 0, NULL);
    CALL(cudaMemPrefetchAsync_v2, block, bytes, properties.location, 0, NULL);
#endif
    struct cudaMemPoolPtrExportData data;
    CALL(cudaMemPoolExportPointer, &data, block);
    CALL(cudaMemPoolImportPointer, &imported, pool, &data);
    CALL(cudaFree, imported);
    cudaIpcMemHandle_t token;
    CALL(cudaIpcGetMemHandle, &token, block);
    CALL(cudaIpcOpenMemHandle, &imported, token, cudaIpcMemLazyEnablePeerAccess);
    CALL(cudaIpcCloseMemHandle, imported);
    FREE(cudaFree, DEVICE, bytes, block);
    CALL(cudaMemPoolDestroy, pool);
}

#if CUDA_VERSION >= 13000
static void driver_pools_and_sharing(void) {
    CUmemoryPool pool, found;
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CALL(cuMemPoolCreate, &pool, &properties);
    CALL(cuDeviceSetMemPool, 0, pool);
    CALL(cuDeviceGetMemPool, &found, 0);
    CALL(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){MIB});
    CALL(cuMemPoolTrimTo, pool, 0);
    CALL(cuMemSetMemPool, &properties.location, properties.allocType, pool);
    CALL(cuMemGetDefaultMemPool, &found, &properties.location, properties.allocType);

    CUdeviceptr block, imported;
    size_t bytes = ALLOCATE(cuMemAllocAsync, DEVICE, n, &block, n, NULL);
    CALL(cuMemPrefetchAsync, block, bytes, 0, NULL);
    PTSZ(CALL, cuMemPrefetchAsync_v2, block, bytes, properties.location, 0, NULL);
    CUmemPoolPtrExportData data;
    CALL(cuMemPoolExportPointer, &data, block);
    CALL(cuMemPoolImportPointer, &imported, pool, &data);
    CALL(cuMemFree_v2, imported);
    CUipcMemHandle token;
    CALL(cuIpcGetMemHandle, &token, block);
    V2(CALL, cuIpcOpenMemHandle, &imported, token, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    CALL(cuIpcCloseMemHandle, imported);
    CALL(cuIpcCloseMemHandle, imported);
    FREE(cuMemFree_v2, DEVICE, bytes, block);
    CALL(cuMemPoolDestroy, pool);
}

static void driver_virtual_memory(void) {
    const size_t bytes = 4 * GIB + 2 * MIB;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle, other;
    CUdeviceptr address;
    CALL(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    (void)ALLOCATE(cuMemCreate, DEVICE, bytes, &handle, bytes, &properties, 0);
    CALL(cuMemMap, address, bytes, 0, handle, 0);
    CALL(cuMemSetAccess, address, bytes, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READ}, 1);
    CALL(cuMemRetainAllocationHandle, &other, (void *)address);
    CALL(cuMemRelease, other);
    int file;
    CALL(cuMemExportToShareableHandle, &file, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    CALL(cuMemImportFromShareableHandle, &other, (void *)(intptr_t)file, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(file);
    CALL(cuMemRelease, other);
    CALL(cuMulticastCreate, &other, &(CUmulticastObjectProp){.numDevices = 2, .size = bytes});
    CALL(cuMulticastGetGranularity, &(size_t){0}, &(CUmulticastObjectProp){.numDevices = 2}, 0);
    CALL(cuMulticastAddDevice, other, 0);
    CALL(cuMulticastBindMem, other, 0, handle, 0, bytes, 0);
    CALL(cuMulticastBindMem_v2, other, 0, 0, handle, 0, bytes, 0);
    CALL(cuMulticastBindAddr, other, 0, address, bytes, 0);
    CALL(cuMulticastBindAddr_v2, other, 0, 0, address, bytes, 0);
    CALL(cuMulticastUnbind, other, 0, 0, bytes);
    CALL(cuMemRelease, other);
    CALL(cuMemRelease, handle);
    FREE(cuMemUnmap, DEVICE, bytes, address, bytes);
    CALL(cuMemAddressFree, address, bytes);
}
#endif
