/* Pools, and sharing between processes. The two layers lay their structs out alike. */
#include "runtime.h"

RUNTIME(cudaMemPoolCreate, (cudaMemPool_t *pool, const struct cudaMemPoolProps *properties)) {
    return CALL(cuMemPoolCreate, pool, (const CUmemPoolProps *)properties);
}
RUNTIME(cudaMemPoolDestroy, (cudaMemPool_t pool)) { return CALL(cuMemPoolDestroy, pool); }
RUNTIME(cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t bytes)) { return CALL(cuMemPoolTrimTo, pool, bytes); }
RUNTIME(cudaMemPoolSetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)) {
    return CALL(cuMemPoolSetAttribute, pool, (CUmemPool_attribute)attribute, value);
}
RUNTIME(cudaMemPoolGetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)) {
    return CALL(cuMemPoolGetAttribute, pool, (CUmemPool_attribute)attribute, value);
}
RUNTIME(cudaDeviceGetMemPool, (cudaMemPool_t *pool, int device)) { return CALL(cuDeviceGetMemPool, pool, device); }
RUNTIME(cudaDeviceSetMemPool, (int device, cudaMemPool_t pool)) { return CALL(cuDeviceSetMemPool, device, pool); }

#if CUDA_VERSION >= 13000
RUNTIME(cudaMemGetDefaultMemPool,
        (cudaMemPool_t *pool, struct cudaMemLocation *location, enum cudaMemAllocationType type)) {
    return CALL(cuMemGetDefaultMemPool, pool, (CUmemLocation *)location, (CUmemAllocationType)type);
}
RUNTIME(cudaMemSetMemPool, (struct cudaMemLocation *location, enum cudaMemAllocationType type, cudaMemPool_t pool)) {
    return CALL(cuMemSetMemPool, (CUmemLocation *)location, (CUmemAllocationType)type, pool);
}
#endif

RUNTIME(cudaMemPoolExportPointer, (struct cudaMemPoolPtrExportData * token, void *pointer)) {
    return CALL(cuMemPoolExportPointer, (CUmemPoolPtrExportData *)token, address_of(pointer));
}
RUNTIME(cudaMemPoolImportPointer, (void **pointer, cudaMemPool_t pool, struct cudaMemPoolPtrExportData *token)) {
    return CALL(cuMemPoolImportPointer, (CUdeviceptr *)pointer, pool, (CUmemPoolPtrExportData *)token);
}

RUNTIME(cudaIpcGetMemHandle, (cudaIpcMemHandle_t *token, void *pointer)) {
    return IN_CONTEXT(cuIpcGetMemHandle, (CUipcMemHandle *)token, address_of(pointer));
}
RUNTIME(cudaIpcOpenMemHandle, (void **pointer, cudaIpcMemHandle_t token, unsigned flags)) {
    CUipcMemHandle same;
    memcpy(&same, &token, sizeof same);
    return IN_CONTEXT(cuIpcOpenMemHandle_v2, (CUdeviceptr *)pointer, same, flags);
}
RUNTIME(cudaIpcCloseMemHandle, (void *pointer)) { return IN_CONTEXT(cuIpcCloseMemHandle, address_of(pointer)); }
