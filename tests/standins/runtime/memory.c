/* Allocating and freeing. */
#include "runtime.h"

#define PITCH_ELEMENT 4

RUNTIME(cudaMalloc, (void **pointer, size_t bytes)) {
    if (pointer && !bytes) {
        *pointer = NULL;
        return bind_context();
    }
    return IN_CONTEXT(cuMemAlloc_v2, (CUdeviceptr *)pointer, bytes);
}

RUNTIME(cudaMallocPitch, (void **pointer, size_t *pitch, size_t width, size_t height)) {
    return IN_CONTEXT(cuMemAllocPitch_v2, (CUdeviceptr *)pointer, pitch, width, height, PITCH_ELEMENT);
}

RUNTIME(cudaMalloc3D, (struct cudaPitchedPtr * block, struct cudaExtent extent)) {
    block->xsize = extent.width;
    block->ysize = extent.height;
    return body_cudaMallocPitch(&block->ptr, &block->pitch, extent.width, extent.height * extent.depth);
}

RUNTIME_PTSZ(cudaMallocAsync, (void **pointer, size_t bytes, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemAllocAsync, (CUdeviceptr *)pointer, bytes, stream);
}

RUNTIME_PTSZ(cudaMallocFromPoolAsync, (void **pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemAllocFromPoolAsync, (CUdeviceptr *)pointer, bytes, pool, stream);
}

RUNTIME(cudaDeviceGetDefaultMemPool, (cudaMemPool_t *pool, int device)) {
    return CALL(cuDeviceGetDefaultMemPool, pool, device);
}

RUNTIME(cudaMallocManaged, (void **pointer, size_t bytes, unsigned flags)) {
    return IN_CONTEXT(cuMemAllocManaged, (CUdeviceptr *)pointer, bytes, flags);
}

#define PREFETCHES(name, ...)                                                                                          \
    RUNTIME_PTSZ(name, (const void *pointer, size_t bytes, __VA_ARGS__, cudaStream_t stream)) {                        \
        return IN_CONTEXT(cuMemPrefetchAsync_v2, address_of(pointer), bytes, (CUmemLocation){0}, 0, stream);           \
    }
#if CUDA_VERSION >= 13000
PREFETCHES(cudaMemPrefetchAsync, struct cudaMemLocation location, unsigned flags)
#else
PREFETCHES(cudaMemPrefetchAsync, int device)
PREFETCHES(cudaMemPrefetchAsync_v2, struct cudaMemLocation location, unsigned flags)
#endif

RUNTIME(cudaFree, (void *pointer)) { return pointer ? IN_CONTEXT(cuMemFree_v2, address_of(pointer)) : bind_context(); }
RUNTIME_PTSZ(cudaFreeAsync, (void *pointer, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemFreeAsync, address_of(pointer), stream);
}

RUNTIME(cudaHostAlloc, (void **pointer, size_t bytes, unsigned flags)) {
    return IN_CONTEXT(cuMemHostAlloc, pointer, bytes, flags);
}
RUNTIME(cudaMallocHost, (void **pointer, size_t bytes)) { return body_cudaHostAlloc(pointer, bytes, 0); }
RUNTIME(cudaFreeHost, (void *pointer)) { return IN_CONTEXT(cuMemFreeHost, pointer); }
RUNTIME(cudaHostRegister, (void *pointer, size_t bytes, unsigned flags)) {
    return IN_CONTEXT(cuMemHostRegister_v2, pointer, bytes, flags);
}
RUNTIME(cudaHostUnregister, (void *pointer)) { return IN_CONTEXT(cuMemHostUnregister, pointer); }

static CUDA_ARRAY3D_DESCRIPTOR describe(const struct cudaChannelFormatDesc *format, struct cudaExtent extent,
                                        unsigned flags) {
    CUarray_format channel = format->x == 8    ? CU_AD_FORMAT_UNSIGNED_INT8
                             : format->x == 16 ? CU_AD_FORMAT_UNSIGNED_INT16
                                               : CU_AD_FORMAT_UNSIGNED_INT32;
    unsigned channels = !!format->x + !!format->y + !!format->z + !!format->w;
    return (CUDA_ARRAY3D_DESCRIPTOR){extent.width, extent.height, extent.depth, channel, channels, flags};
}

RUNTIME(cudaMalloc3DArray,
        (cudaArray_t *array, const struct cudaChannelFormatDesc *format, struct cudaExtent extent, unsigned flags)) {
    CUDA_ARRAY3D_DESCRIPTOR shape = describe(format, extent, flags);
    return IN_CONTEXT(cuArray3DCreate_v2, (CUarray *)array, &shape);
}

RUNTIME(cudaMallocArray, (cudaArray_t *array, const struct cudaChannelFormatDesc *format, size_t width, size_t height,
                          unsigned flags)) {
    return body_cudaMalloc3DArray(array, format, (struct cudaExtent){width, height, 0}, flags);
}

RUNTIME(cudaMallocMipmappedArray, (cudaMipmappedArray_t *array, const struct cudaChannelFormatDesc *format,
                                   struct cudaExtent extent, unsigned levels, unsigned flags)) {
    CUDA_ARRAY3D_DESCRIPTOR shape = describe(format, extent, flags);
    return IN_CONTEXT(cuMipmappedArrayCreate, (CUmipmappedArray *)array, &shape, levels);
}

RUNTIME(cudaFreeArray, (cudaArray_t array)) { return array ? IN_CONTEXT(cuArrayDestroy, (CUarray)array) : cudaSuccess; }

RUNTIME(cudaFreeMipmappedArray, (cudaMipmappedArray_t array)) {
    return array ? IN_CONTEXT(cuMipmappedArrayDestroy, (CUmipmappedArray)array) : cudaSuccess;
}

RUNTIME(cudaMemGetInfo, (size_t *available, size_t *total)) { return IN_CONTEXT(cuMemGetInfo_v2, available, total); }

RUNTIME(cudaPointerGetAttributes, (struct cudaPointerAttributes * attributes, const void *pointer)) {
    TRY(load_driver());
    /* Plain host memory is an error to the driver, but not one for this layer to remember. */
    __typeof__(cuPointerGetAttribute) *query = driver_function("cuPointerGetAttribute");
    unsigned type, managed;
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    if (query(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pointer)))
        return cudaSuccess;
    TRY(query(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address_of(pointer)));
    TRY(query(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address_of(pointer)));
    attributes->type = managed                      ? cudaMemoryTypeManaged
                       : type == CU_MEMORYTYPE_HOST ? cudaMemoryTypeHost
                                                    : cudaMemoryTypeDevice;
    attributes->devicePointer = (void *)pointer;
    attributes->hostPointer = attributes->type == cudaMemoryTypeDevice ? NULL : (void *)pointer;
    return cudaSuccess;
}
