/* The driver half of every_call.c. */
#pragma once

#include "every_graph_call.h"
#include "every_memory_call.h"
#include "every_stream_call.h"

struct buffers {
    char *host;
    CUdeviceptr device, peer;
    CUdeviceptr_v1 legacy;
    CUarray array;
    CUcontext context, peer_context;
    CUstream stream;
};

static void driver_allocations(CUstream stream) {
    CUdeviceptr p;
    size_t bytes, pitch;
    bytes = ALLOCATE(cuMemAlloc_v2, DEVICE, HUGE_BYTES, &p, HUGE_BYTES);
    COPY(cuMemcpyDtoD_v2, DtoD, 4 * GIB + n, p, p, 4 * GIB + n);
    FREE(cuMemFree_v2, DEVICE, bytes, p);
    bytes = ALLOCATE(cuMemAllocPitch_v2, DEVICE, pitch * ROWS, &p, &pitch, n, ROWS, 4);
    FREE(cuMemFree_v2, DEVICE, bytes, p);
    /* The legacy results are 32 bits wide, and what follows them is not zero. */
    unsigned narrow[] = {0, UINT32_MAX, 0, UINT32_MAX};
    bytes = ALLOCATE(cuMemAllocPitch, DEVICE, narrow[2] * ROWS, &narrow[0], &narrow[2], n, ROWS, 4);
    FREE(cuMemFree, DEVICE, bytes, narrow[0]);

    CUmemoryPool pool;
    CALL(cuDeviceGetDefaultMemPool, &pool, 0);
    bytes = ALLOCATE(cuMemAllocAsync, DEVICE, n, &p, n, stream);
    FREE(cuMemFreeAsync, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cuMemAllocAsync_ptsz, DEVICE, n, &p, n, stream);
    FREE(cuMemFreeAsync_ptsz, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cuMemAllocFromPoolAsync, DEVICE, n, &p, n, pool, stream);
    FREE(cuMemFreeAsync, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cuMemAllocFromPoolAsync_ptsz, DEVICE, n, &p, n, pool, stream);
    FREE(cuMemFree_v2, DEVICE, bytes, p);

    CUarray array;
    bytes =
        ALLOCATE(cuArrayCreate, DEVICE, PLANE * 4, &array, &(CUDA_ARRAY_DESCRIPTOR_v1){n, ROWS, CU_AD_FORMAT_HALF, 2});
    FREE(cuArrayDestroy, DEVICE, bytes, array);
    bytes = ALLOCATE(cuArrayCreate_v2, DEVICE, n * 16, &array, &(CUDA_ARRAY_DESCRIPTOR){n, 0, CU_AD_FORMAT_FLOAT, 4});
    FREE(cuArrayDestroy, DEVICE, bytes, array);
    bytes = ALLOCATE(cuArray3DCreate, DEVICE, VOLUME * 2, &array,
                     &(CUDA_ARRAY3D_DESCRIPTOR_v1){n, ROWS, SLICES, CU_AD_FORMAT_SIGNED_INT8, 2, 0});
    FREE(cuArrayDestroy, DEVICE, bytes, array);
    CUmipmappedArray mipmap;
    bytes = ALLOCATE(cuMipmappedArrayCreate, DEVICE, MIPMAP_BYTES(2), &mipmap,
                     &(CUDA_ARRAY3D_DESCRIPTOR){n, 8, 4, CU_AD_FORMAT_UNSIGNED_INT16, 1, 0}, 3);
    FREE(cuMipmappedArrayDestroy, DEVICE, bytes, mipmap);

    bytes = ALLOCATE(cuMemAllocManaged, MANAGED, n, &p, n, CU_MEM_ATTACH_GLOBAL);
    FREE(cuMemFree_v2, MANAGED, bytes, p);
    void *host;
    bytes = ALLOCATE(cuMemAllocHost, PINNED, n, &host, n);
    FREE(cuMemFreeHost, PINNED, bytes, host);
    bytes = ALLOCATE(cuMemHostAlloc, PINNED, n, &host, n, CU_MEMHOSTALLOC_PORTABLE);
    FREE(cuMemFreeHost, PINNED, bytes, host);
    static char pageable[PITCH];
    bytes = ALLOCATE(cuMemHostRegister, PINNED, n, pageable, n, 0);
    FREE(cuMemHostUnregister, PINNED, bytes, pageable);
    bytes = ALLOCATE(cuMemHostRegister_v2, PINNED, n, pageable, n, 0);
    FREE(cuMemHostUnregister, PINNED, bytes, pageable);
}

#define HOST_SIDE(s) .s##MemoryType = CU_MEMORYTYPE_HOST, .s##Host = b.host, .s##Pitch = PITCH
#define ARRAY_SIDE(s) .s##MemoryType = CU_MEMORYTYPE_ARRAY, .s##Array = b.array
#define POINTER_SIDE(s, type, at) .s##MemoryType = CU_MEMORYTYPE_##type, .s##Device = at, .s##Pitch = PITCH
#define PLANE_OF(type, ...) (&(type){__VA_ARGS__, .WidthInBytes = n, .Height = ROWS})
#define VOLUME_OF(type, ...) PLANE_OF(type, __VA_ARGS__, .srcHeight = ROWS, .dstHeight = ROWS, .Depth = SLICES)
#define ONLY(macro, ...) macro(__VA_ARGS__)

/* The functions that exist with 32-bit arguments and, as _v2, with 64-bit ones. */
#define COPIES_AND_FILLS(SYNC, ASYNC, V, device, COPY_2D, COPY_3D)                                                     \
    SYNC(COPY, cuMemcpyHtoD##V, HtoD, n, device, b.host, n);                                                           \
    SYNC(COPY, cuMemcpyDtoH##V, DtoH, n, b.host, device, n);                                                           \
    SYNC(COPY, cuMemcpyDtoD##V, DtoD, n, device + PITCH, device, n);                                                   \
    SYNC(COPY, cuMemcpyDtoA##V, DtoD, n, b.array, 4, device, n);                                                       \
    SYNC(COPY, cuMemcpyAtoD##V, DtoD, n, device, b.array, 4, n);                                                       \
    SYNC(COPY, cuMemcpyHtoA##V, HtoD, n, b.array, 4, b.host, n);                                                       \
    SYNC(COPY, cuMemcpyAtoH##V, DtoH, n, b.host, b.array, 4, n);                                                       \
    SYNC(COPY, cuMemcpyAtoA##V, DtoD, n, b.array, 4, b.array, PITCH, n);                                               \
    ASYNC(COPY, cuMemcpyHtoDAsync##V, HtoD, n, device, b.host, n, b.stream);                                           \
    ASYNC(COPY, cuMemcpyDtoHAsync##V, DtoH, n, b.host, device, n, b.stream);                                           \
    ASYNC(COPY, cuMemcpyDtoDAsync##V, DtoD, n, device + PITCH, device, n, b.stream);                                   \
    ASYNC(COPY, cuMemcpyHtoAAsync##V, HtoD, n, b.array, 4, b.host, n, b.stream);                                       \
    ASYNC(COPY, cuMemcpyAtoHAsync##V, DtoH, n, b.host, b.array, 4, n, b.stream);                                       \
    SYNC(COPY, cuMemcpy2D##V, HtoD, PLANE, PLANE_OF(COPY_2D, HOST_SIDE(src), POINTER_SIDE(dst, DEVICE, device)));      \
    SYNC(COPY, cuMemcpy2DUnaligned##V, DtoH, PLANE, PLANE_OF(COPY_2D, ARRAY_SIDE(src), HOST_SIDE(dst)));               \
    ASYNC(COPY, cuMemcpy2DAsync##V, DtoD, PLANE,                                                                       \
          PLANE_OF(COPY_2D, POINTER_SIDE(src, DEVICE, device), ARRAY_SIDE(dst)), b.stream);                            \
    SYNC(COPY, cuMemcpy3D##V, HtoD, VOLUME, VOLUME_OF(COPY_3D, HOST_SIDE(src), ARRAY_SIDE(dst)));                      \
    ASYNC(COPY, cuMemcpy3DAsync##V, DtoH, VOLUME,                                                                      \
          VOLUME_OF(COPY_3D, POINTER_SIDE(src, DEVICE, device), HOST_SIDE(dst)), b.stream);                            \
    SYNC(SIZED, cuMemsetD8##V, n, device, 7, n);                                                                       \
    SYNC(SIZED, cuMemsetD16##V, n * 2, device, 7, n);                                                                  \
    SYNC(SIZED, cuMemsetD32##V, n * 4, device, 7, n);                                                                  \
    SYNC(SIZED, cuMemsetD2D8##V, PLANE, device, PITCH, 7, n, ROWS);                                                    \
    SYNC(SIZED, cuMemsetD2D16##V, PLANE * 2, device, PITCH, 7, n, ROWS);                                               \
    SYNC(SIZED, cuMemsetD2D32##V, PLANE * 4, device, PITCH, 7, n, ROWS)

static void driver_copies_and_fills(struct buffers b) {
    COPIES_AND_FILLS(ONLY, ONLY, , b.legacy, CUDA_MEMCPY2D_v1, CUDA_MEMCPY3D_v1);
    COPIES_AND_FILLS(PTDS, PTSZ, _v2, b.device, CUDA_MEMCPY2D, CUDA_MEMCPY3D);
    PTSZ(SIZED, cuMemsetD8Async, n, b.device, 7, n, b.stream);
    PTSZ(SIZED, cuMemsetD16Async, n * 2, b.device, 7, n, b.stream);
    PTSZ(SIZED, cuMemsetD32Async, n * 4, b.device, 7, n, b.stream);
    PTSZ(SIZED, cuMemsetD2D8Async, PLANE, b.device, PITCH, 7, n, ROWS, b.stream);
    PTSZ(SIZED, cuMemsetD2D16Async, PLANE * 2, b.device, PITCH, 7, n, ROWS, b.stream);
    PTSZ(SIZED, cuMemsetD2D32Async, PLANE * 4, b.device, PITCH, 7, n, ROWS, b.stream);
}

#define PEER_VOLUME                                                                                                    \
    VOLUME_OF(CUDA_MEMCPY3D_PEER, POINTER_SIDE(src, DEVICE, b.device), POINTER_SIDE(dst, DEVICE, b.peer),              \
              .srcContext = b.context, .dstContext = b.peer_context)
#define POINTER_OPERAND(at) {.type = CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = at}
#define BATCH_OP(to, from, width)                                                                                      \
    {POINTER_OPERAND(from), POINTER_OPERAND(to), {width, ROWS, SLICES}, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, 0}
#define BATCH_OPS ((CUDA_MEMCPY3D_BATCH_OP[]){BATCH_OP(b.device, host, n), BATCH_OP(host, b.device, 2 * n)})

static void driver_unified_copies(struct buffers b) {
    CUdeviceptr host = (uintptr_t)b.host;
    PTDS(COPY, cuMemcpy, HtoD, n, b.device, host, n);
    PTSZ(COPY, cuMemcpyAsync, DtoH, n, host + 16, b.device + 16, n, b.stream);
    COPY(cuMemcpy, DtoD, n, b.device + PITCH, b.device, n);
    COPY(cuMemcpy, HtoH, n, host + PITCH, host, n);
    COPY(cuMemcpy2D_v2, HtoD, PLANE,
         PLANE_OF(CUDA_MEMCPY2D, POINTER_SIDE(src, UNIFIED, host), POINTER_SIDE(dst, UNIFIED, b.device)));
    PTDS(COPY, cuMemcpyPeer, PtoP, n, b.peer, b.peer_context, b.device, b.context, n);
    PTSZ(COPY, cuMemcpyPeerAsync, PtoP, n, b.device, b.context, b.peer, b.peer_context, n, b.stream);
    PTDS(COPY, cuMemcpy3DPeer, PtoP, VOLUME, PEER_VOLUME);
    PTSZ(COPY, cuMemcpy3DPeerAsync, PtoP, VOLUME, PEER_VOLUME, b.stream);

    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUdeviceptr to[] = {b.device, host + PITCH}, from[] = {host, b.device + PITCH};
    size_t first = 0, failed;
    PTSZ(BATCH, cuMemcpyBatchAsync, n, to, from, ((size_t[]){n, 2 * n}), 2, &attributes, &first, 1, &failed, b.stream);
    PTSZ(BATCH, cuMemcpyBatchAsync_v2, n, to, from, ((size_t[]){n, 2 * n}), 2, &attributes, &first, 1, b.stream);
    PTSZ(BATCH, cuMemcpy3DBatchAsync, VOLUME, 2, BATCH_OPS, &failed, 0, b.stream);
    PTSZ(BATCH, cuMemcpy3DBatchAsync_v2, VOLUME, 2, BATCH_OPS, 0, b.stream);
    PTSZ(COPY, cuMemcpyWithAttributesAsync, DtoH, n, host, b.device, n, &attributes, b.stream);
    PTSZ(COPY, cuMemcpy3DWithAttributesAsync, HtoD, VOLUME, BATCH_OPS, 0, b.stream);
}

#define SHAPE grid.x, grid.y, grid.z, block.x, block.y, block.z

static void driver_launches(CUstream stream) {
    CUmodule module;
    CALL(cuModuleLoad, &module, READABLE_FILE);
    CALL(cuModuleUnload, module);
    CALL(cuModuleLoadDataEx, &module, image, 0, NULL, NULL);
    CALL(cuModuleUnload, module);
    CALL(cuModuleLoadFatBinary, &module, image);
    CALL(cuModuleUnload, module);
    CALL(cuModuleLoadData, &module, image);
    CUfunction function;
    CALL(cuModuleGetFunction, &function, module, "_Z11from_modulePf");
    dim3 grid = {80000, 5, 3}, block = {16, 8, 2};
    PTSZ(LAUNCH, cuLaunchKernel, "from_module(float*)", function, SHAPE, 256, stream, NULL, NULL);
    CALL(cuModuleUnload, module);

    /* These reuse the handles of what was just unloaded. */
    CUlibrary library;
    CUkernel kernel;
    CALL(cuLibraryLoadFromFile, &library, READABLE_FILE, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuLibraryUnload, library);
    CALL(cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuLibraryGetKernel, &kernel, library, "from_library");
    grid.x++;
    CUlaunchConfig config = {SHAPE, 0, stream, NULL, 0};
    PTSZ(LAUNCH, cuLaunchKernelEx, "from_library", &config, (CUfunction)kernel, NULL, NULL);
    CALL(cuLibraryGetKernel, &kernel, library, "from_kernel");
    CALL(cuKernelGetFunction, &function, kernel);
    block.z++;
    PTSZ(LAUNCH, cuLaunchCooperativeKernel, "from_kernel", function, SHAPE, 0, stream, NULL);
    CALL(cuLibraryGetKernel, &kernel, library, "driver_node");
    CALL(cuKernelGetFunction, &function, kernel);
    driver_graphs(stream, function, kernel, "driver_node");
    const char *name;
    CALL(cuLibraryEnumerateKernels, &kernel, 1, library);
    CALL(cuKernelGetName, &name, kernel);
    CALL(cuLibraryGetModule, &module, library);
    CALL(cuModuleEnumerateFunctions, &function, 1, module);
    CALL(cuFuncGetName, &name, function);
    CALL(cuLibraryUnload, library);
}

static void driver_streams_and_events(struct buffers b) {
    CUstream stream;
    CUevent plain, untimed;
    CALL(cuStreamCreateWithPriority, &stream, 0, -1);
    CALL(cuEventCreate, &plain, 0);
    CALL(cuEventCreate, &untimed, CU_EVENT_DISABLE_TIMING);
    PTSZ(CALL, cuEventRecord, plain, b.stream);
    PTSZ(CALL, cuEventRecordWithFlags, untimed, b.stream, 0);
    PTSZ(CALL, cuStreamWaitEvent, stream, plain, 0);
    CALL(cuEventSynchronize, untimed);
    PTSZ(CALL, cuStreamSynchronize, stream);
    CALL(cuCtxSynchronize);
    CALL(cuCtxSynchronize_v2, b.context);
    CALL(cuEventDestroy, plain);
    CALL(cuEventDestroy_v2, untimed);
    CALL(cuStreamDestroy, stream);
}

static void driver_contexts(void) {
    CUcontext context;
    CALL(cuCtxCreate, &context, 0, 0);
    CALL(cuCtxDestroy, context);
    CALL(cuCtxCreate_v2, &context, 0, 1);
    CALL(cuCtxDestroy_v2, context);
    CALL(cuCtxCreate_v3, &context, NULL, 0, 0, 0);
    V2(CALL, cuCtxPushCurrent, context);
    V2(CALL, cuCtxPopCurrent, &context);
    CALL(cuCtxDestroy_v2, context);
    CALL(cuDevicePrimaryCtxRetain, &context, 1);
    CALL(cuDevicePrimaryCtxRetain, &context, 1);
    V2(CALL, cuDevicePrimaryCtxReset, 1);
    V2(CALL, cuDevicePrimaryCtxRelease, 1);
}

static void every_driver_call(void) {
    int devices;
    CALL(cuInit, 0);
    CALL(cuDeviceGetCount, &devices);
    driver_contexts();

    struct buffers b;
    void *host;
    CALL(cuCtxCreate_v4, &b.peer_context, NULL, 0, 1);
    size_t peer_bytes = ALLOCATE(cuMemAlloc_v2, DEVICE, BUFFER_BYTES + n, &b.peer, BUFFER_BYTES + n);
    CALL(cuDevicePrimaryCtxRetain, &b.context, 0);
    CALL(cuCtxSetCurrent, b.context);
    size_t device_bytes = ALLOCATE(cuMemAlloc_v2, DEVICE, BUFFER_BYTES + n, &b.device, BUFFER_BYTES + n);
    size_t legacy_bytes = ALLOCATE(cuMemAlloc, DEVICE, BUFFER_BYTES + n, &b.legacy, BUFFER_BYTES + n);
    size_t host_bytes = ALLOCATE(cuMemAllocHost_v2, PINNED, BUFFER_BYTES + n, &host, BUFFER_BYTES + n);
    size_t array_bytes = ALLOCATE(cuArray3DCreate_v2, DEVICE, BUFFER_BYTES, &b.array,
                                  &(CUDA_ARRAY3D_DESCRIPTOR){PITCH / 4, 8, 4, CU_AD_FORMAT_FLOAT, 1, 0});
    b.host = host;
    CALL(cuStreamCreate, &b.stream, 0);

    driver_allocations(b.stream);
    driver_pools_and_sharing();
    driver_virtual_memory();
    driver_copies_and_fills(b);
    driver_unified_copies(b);
    driver_launches(b.stream);
    driver_streams_and_events(b);
    driver_stream_work(b.stream, b.device);

    CALL(cuStreamDestroy_v2, b.stream);
    FREE(cuArrayDestroy, DEVICE, array_bytes, b.array);
    FREE(cuMemFreeHost, PINNED, host_bytes, host);
    FREE(cuMemFree, DEVICE, legacy_bytes, b.legacy);
    FREE(cuMemFree_v2, DEVICE, device_bytes, b.device);
    FREE(cuMemFree_v2, DEVICE, peer_bytes, b.peer);
    CALL(cuCtxDestroy_v2, b.peer_context);
    CALL(cuDevicePrimaryCtxRelease_v2, 0);
}
