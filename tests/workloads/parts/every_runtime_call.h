/* The runtime half of every_call.c. */
#pragma once

#include <sys/mman.h>

#include "every_graph_call.h"
#include "every_stream_call.h"
#include "tally.h"

/* Host stubs, as nvcc names them: never called, but each has an address and a symbol. */
#define STUB(symbol)                                                                                                   \
    FRAME void symbol(void) { KEEP_FRAME(); }
STUB(_Z7by_stubPf)
STUB(_Z7as_nodePf)
STUB(_Z9by_handlePf)
STUB(_Z13by_get_kernelPf)
STUB(_Z9by_symbolPf)
STUB(_Z8extendedPf)
STUB(_Z11cooperativePf)
static char device_variable[PITCH];

static const struct cudaChannelFormatDesc one_float = {32, 0, 0, 0, cudaChannelFormatKindFloat};
static const struct cudaChannelFormatDesc two_bytes = {8, 8, 0, 0, cudaChannelFormatKindUnsigned};

#define EXTENT(...) ((struct cudaExtent){__VA_ARGS__})
#define PITCHED(pointer) ((struct cudaPitchedPtr){pointer, PITCH, PITCH, ROWS})

static void runtime_allocations(cudaStream_t stream) {
    void *p;
    size_t bytes, pitch;
    bytes = ALLOCATE(cudaMalloc, DEVICE, HUGE_BYTES, &p, HUGE_BYTES);
    SIZED(cudaMemset, 4 * GIB + n, p, 0, 4 * GIB + n);
    COPY(cudaMemcpy, DtoD, 4 * GIB + n, p, p, 4 * GIB + n, cudaMemcpyDeviceToDevice);
    FREE(cudaFree, DEVICE, bytes, p);
    bytes = ALLOCATE(cudaMallocPitch, DEVICE, pitch * ROWS, &p, &pitch, n, ROWS);
    FREE(cudaFree, DEVICE, bytes, p);
    struct cudaPitchedPtr box;
    bytes = ALLOCATE(cudaMalloc3D, DEVICE, box.pitch * ROWS * SLICES, &box, EXTENT(n, ROWS, SLICES));
    FREE(cudaFree, DEVICE, bytes, box.ptr);

    cudaMemPool_t pool;
    CALL(cudaDeviceGetDefaultMemPool, &pool, 0);
    bytes = ALLOCATE(cudaMallocAsync, DEVICE, n, &p, n, stream);
    FREE(cudaFreeAsync, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cudaMallocAsync_ptsz, DEVICE, n, &p, n, stream);
    FREE(cudaFreeAsync_ptsz, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cudaMallocFromPoolAsync, DEVICE, n, &p, n, pool, stream);
    FREE(cudaFreeAsync, DEVICE, bytes, p, stream);
    bytes = ALLOCATE(cudaMallocFromPoolAsync_ptsz, DEVICE, n, &p, n, pool, stream);
    FREE(cudaFree, DEVICE, bytes, p);

    cudaArray_t array;
    /* On a page of its own that is not mapped in, so that a probe cannot read it on entry. */
    static const struct cudaChannelFormatDesc untouched[4096] __attribute__((aligned(65536))) = {
        {16, 16, 0, 0, cudaChannelFormatKindUnsigned}};
    CHECK(madvise((void *)untouched, 65536, MADV_DONTNEED));
    bytes = ALLOCATE(cudaMallocArray, DEVICE, n * 4, &array, untouched, n, 0, 0);
    FREE(cudaFreeArray, DEVICE, bytes, array);
    bytes = ALLOCATE(cudaMallocArray, DEVICE, PLANE * 2, &array, &two_bytes, n, ROWS, 0);
    FREE(cudaFreeArray, DEVICE, bytes, array);
    cudaMipmappedArray_t mipmap;
    bytes = ALLOCATE(cudaMallocMipmappedArray, DEVICE, MIPMAP_BYTES(4), &mipmap, &one_float, EXTENT(n, 8, 4), 3, 0);
    FREE(cudaFreeMipmappedArray, DEVICE, bytes, mipmap);

    bytes = ALLOCATE(cudaMallocManaged, MANAGED, n, &p, n, cudaMemAttachGlobal);
    memset(p, 1, bytes);
    FREE(cudaFree, MANAGED, bytes, p);
    bytes = ALLOCATE(cudaHostAlloc, PINNED, n, &p, n, cudaHostAllocPortable);
    FREE(cudaFreeHost, PINNED, bytes, p);
    static char pageable[PITCH];
    bytes = ALLOCATE(cudaHostRegister, PINNED, n, pageable, n, 0);
    FREE(cudaHostUnregister, PINNED, bytes, pageable);
}

static void runtime_linear_copies(char *host, char *device, char *peer, cudaStream_t stream) {
    memset(host, 'x', PITCH);
    PTDS(COPY, cudaMemcpy, HtoD, n, device, host, n, cudaMemcpyHostToDevice);
    PTSZ(COPY, cudaMemcpyAsync, DtoH, n, host + PITCH, device, n, cudaMemcpyDeviceToHost, stream);
    REQUIRE(!memcmp(host, host + PITCH, 64));
    COPY(cudaMemcpy, HtoH, n, host + PITCH, host, n, cudaMemcpyHostToHost);
    COPY(cudaMemcpy, HtoD, n, device + 16, host + 16, n, cudaMemcpyDefault);
    COPY(cudaMemcpy, DtoH, n, host, device, n, cudaMemcpyDefault);
    COPY(cudaMemcpyAsync, DtoD, n, device + PITCH, device, n, cudaMemcpyDefault, stream);
    COPY(cudaMemcpyAsync, HtoH, n, host + PITCH, host, n, cudaMemcpyDefault, stream);
    COPY(cudaMemcpyPeer, PtoP, n, peer, 1, device, 0, n);
    COPY(cudaMemcpyPeerAsync, PtoP, n, device, 0, peer, 1, n, stream);
    PTDS(COPY, cudaMemcpyToSymbol, HtoD, n, device_variable, host, n, 8, cudaMemcpyHostToDevice);
    PTDS(COPY, cudaMemcpyFromSymbol, DtoH, n, host, device_variable, n, 8, cudaMemcpyDeviceToHost);
    PTSZ(COPY, cudaMemcpyToSymbolAsync, DtoD, n, device_variable, device, n, 8, cudaMemcpyDeviceToDevice, stream);
    PTSZ(COPY, cudaMemcpyFromSymbolAsync, DtoH, n, host, device_variable, n, 8, cudaMemcpyDeviceToHost, stream);
}

#define BOX(...) (&(struct cudaMemcpy3DParms){__VA_ARGS__, .extent = {n, ROWS, SLICES}})
#define PEER_BOX(to, from)                                                                                             \
    (&(struct cudaMemcpy3DPeerParms){                                                                                  \
        .dstPtr = PITCHED(to), .dstDevice = 1, .srcPtr = PITCHED(from), .extent = {n, ROWS, SLICES}})

static void runtime_shaped_copies(char *host, char *device, char *peer, cudaStream_t stream) {
    const enum cudaMemcpyKind in = cudaMemcpyHostToDevice, out = cudaMemcpyDeviceToHost,
                              within = cudaMemcpyDeviceToDevice;
    cudaArray_t array;
    size_t bytes = ALLOCATE(cudaMalloc3DArray, DEVICE, BUFFER_BYTES, &array, &one_float, EXTENT(PITCH / 4, 8, 4), 0);
    PTDS(COPY, cudaMemcpy2D, HtoD, PLANE, device, PITCH, host, PITCH, n, ROWS, in);
    PTSZ(COPY, cudaMemcpy2DAsync, DtoH, PLANE, host, PITCH, device, PITCH, n, ROWS, out, stream);
    COPY(cudaMemcpy2D, DtoH, PLANE, host, PITCH, device, PITCH, n, ROWS, cudaMemcpyDefault);
    PTDS(COPY, cudaMemcpyToArray, HtoD, n, array, 4, 1, host, n, in);
    PTSZ(COPY, cudaMemcpyToArrayAsync, DtoD, n, array, 4, 1, device, n, within, stream);
    PTDS(COPY, cudaMemcpyFromArray, DtoH, n, host, array, 4, 1, n, out);
    PTSZ(COPY, cudaMemcpyFromArrayAsync, DtoH, n, host, array, 4, 1, n, out, stream);
    PTDS(COPY, cudaMemcpyArrayToArray, DtoD, n, array, 4, 1, array, 8, 4, n, within);
    PTDS(COPY, cudaMemcpy2DToArray, HtoD, PLANE, array, 4, 1, host, PITCH, n, ROWS, in);
    PTSZ(COPY, cudaMemcpy2DToArrayAsync, HtoD, PLANE, array, 4, 1, host, PITCH, n, ROWS, in, stream);
    PTDS(COPY, cudaMemcpy2DFromArray, DtoH, PLANE, host, PITCH, array, 4, 1, n, ROWS, out);
    PTSZ(COPY, cudaMemcpy2DFromArrayAsync, DtoD, PLANE, device, PITCH, array, 4, 1, n, ROWS, within, stream);
    PTDS(COPY, cudaMemcpy2DArrayToArray, DtoD, PLANE, array, 4, 1, array, 8, 4, n, ROWS, within);
    PTDS(COPY, cudaMemcpy3D, HtoD, VOLUME, BOX(.dstPtr = PITCHED(device), .srcPtr = PITCHED(host), .kind = in));
    PTSZ(COPY, cudaMemcpy3DAsync, DtoH, VOLUME, BOX(.dstPtr = PITCHED(host), .srcPtr = PITCHED(device), .kind = out),
         stream);
    /* With an array, the extent is in its elements. */
    COPY(cudaMemcpy3D, HtoD, VOLUME * 4, BOX(.dstArray = array, .srcPtr = PITCHED(host), .kind = in));
    PTDS(COPY, cudaMemcpy3DPeer, PtoP, VOLUME, PEER_BOX(peer, device));
    PTSZ(COPY, cudaMemcpy3DPeerAsync, PtoP, VOLUME, PEER_BOX(peer, device), stream);
    FREE(cudaFreeArray, DEVICE, bytes, array);
}

#define OPERAND(pointer) {.type = cudaMemcpyOperandTypePointer, .op.ptr.ptr = pointer}
#define OPERATION(to, from, width)                                                                                     \
    {OPERAND(from), OPERAND(to), {width, ROWS, SLICES}, cudaMemcpySrcAccessOrderStream, 0}

#if CUDA_VERSION >= 13000
#define FAILED_INDEX
#else
#define FAILED_INDEX &(size_t){0},
#endif

static void runtime_batches(char *host, char *device, cudaStream_t stream) {
    struct cudaMemcpyAttributes attributes = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    void *to[] = {device, host + PITCH}, *from[] = {host, device + PITCH};
    PTSZ(BATCH, cudaMemcpyBatchAsync, n, to, (void *)from, ((size_t[]){n, 2 * n}), 2, &attributes, &(size_t){0}, 1,
         FAILED_INDEX stream);
    PTSZ(BATCH, cudaMemcpy3DBatchAsync, VOLUME, 2,
         ((struct cudaMemcpy3DBatchOp[]){OPERATION(device, host, n), OPERATION(host, device, 2 * n)}), FAILED_INDEX 0,
         stream);
#if CUDA_VERSION >= 13000
    PTSZ(COPY, cudaMemcpyWithAttributesAsync, HtoD, n, device, host, n, &attributes, stream);
    PTSZ(COPY, cudaMemcpy3DWithAttributesAsync, DtoH, VOLUME, (&(struct cudaMemcpy3DBatchOp)OPERATION(host, device, n)),
         0, stream);
#endif
}

static void runtime_fills(char *device, cudaStream_t stream) {
    PTDS(SIZED, cudaMemset, n, device, 7, n);
    PTSZ(SIZED, cudaMemsetAsync, n, device, 7, n, stream);
    PTDS(SIZED, cudaMemset2D, PLANE, device, PITCH, 7, n, ROWS);
    PTSZ(SIZED, cudaMemset2DAsync, PLANE, device, PITCH, 7, n, ROWS, stream);
    PTDS(SIZED, cudaMemset3D, VOLUME, PITCHED(device), 7, EXTENT(n, ROWS, SLICES));
    PTSZ(SIZED, cudaMemset3DAsync, VOLUME, PITCHED(device), 7, EXTENT(n, ROWS, SLICES), stream);
}

#define REGISTER(stub)                                                                                                 \
    (__cudaRegisterFunction(binary, (const char *)stub, #stub, #stub, -1, NULL, NULL, NULL, NULL, NULL),               \
     called("__cudaRegisterFunction", 0))

static void runtime_launches(void **binary, cudaStream_t stream) {
    REGISTER(_Z7by_stubPf);
    REGISTER(_Z9by_handlePf);
    REGISTER(_Z13by_get_kernelPf);
    REGISTER(_Z9by_symbolPf);
    REGISTER(_Z8extendedPf);
    REGISTER(_Z11cooperativePf);

    dim3 grid = {70000, 3, 2}, block = {32, 4, 2};
    PTSZ(LAUNCH, cudaLaunchKernel, "by_stub(float*)", _Z7by_stubPf, grid, block, NULL, 128, stream);
    cudaKernel_t kernel;
    CALL(__cudaGetKernel, &kernel, _Z9by_handlePf);
    grid.x++;
    PTSZ(LAUNCH, __cudaLaunchKernel, "by_handle(float*)", kernel, grid, block, NULL, 0, stream);
    CALL(cudaGetKernel, &kernel, _Z13by_get_kernelPf);
    grid.y++;
    LAUNCH(cudaLaunchKernel, "by_get_kernel(float*)", kernel, grid, block, NULL, 0, stream);
    cudaFunction_t function;
    CALL(cudaGetFuncBySymbol, &function, _Z9by_symbolPf);
    grid.z++;
    LAUNCH(cuLaunchKernel, "by_symbol(float*)", function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream,
           NULL, NULL);
    block.x++;
    cudaLaunchConfig_t config = {grid, block, 64, stream, NULL, 0};
    PTSZ(LAUNCH, cudaLaunchKernelExC, "extended(float*)", &config, _Z8extendedPf, NULL);
    block.y++;
    PTSZ(LAUNCH, cudaLaunchCooperativeKernel, "cooperative(float*)", _Z11cooperativePf, grid, block, NULL, 0, stream);

    cudaLibrary_t library;
    CALL(cudaLibraryLoadFromFile, &library, READABLE_FILE, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cudaLibraryUnload, library);
    CALL(cudaLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cudaLibraryGetKernel, &kernel, library, "from_runtime_library");
    block.z++;
    LAUNCH(cudaLaunchKernel, "from_runtime_library", kernel, grid, block, NULL, 0, stream);
    CALL(cudaLibraryEnumerateKernels, &kernel, 1, library);
    CALL(cudaLibraryUnload, library);

    REGISTER(_Z7as_nodePf);
    runtime_graphs(stream, _Z7as_nodePf, "as_node(float*)");
}

static void runtime_streams_and_events(void) {
    cudaStream_t first, second;
    cudaEvent_t plain, untimed;
    CALL(cudaStreamCreateWithFlags, &first, cudaStreamNonBlocking);
    CALL(cudaStreamCreateWithPriority, &second, 0, -1);
    CALL(cudaEventCreate, &plain);
    CALL(cudaEventCreateWithFlags, &untimed, cudaEventDisableTiming);
    PTSZ(CALL, cudaEventRecord, plain, first);
    PTSZ(CALL, cudaEventRecordWithFlags, untimed, first, 0);
    PTSZ(CALL, cudaStreamWaitEvent, second, plain, 0);
    CALL(cudaEventSynchronize, untimed);
    PTSZ(CALL, cudaStreamSynchronize, second);
    CALL(cudaDeviceSynchronize);
#if CUDA_VERSION >= 13000
    CALL(cudaExecutionCtxSynchronize, NULL);
#else
    CALL(cudaThreadSynchronize);
#endif
    CALL(cudaEventDestroy, plain);
    CALL(cudaEventDestroy, untimed);
    CALL(cudaStreamDestroy, first);
    CALL(cudaStreamDestroy, second);
}

static void every_runtime_call(void) {
    void **binary = __cudaRegisterFatBinary((void *)image);
    __cudaRegisterVar(binary, device_variable, "device_variable", "device_variable", 0, sizeof device_variable, 0, 0);

    int devices;
    void *host, *device, *peer;
    cudaStream_t stream;
    CALL(cudaGetDeviceCount, &devices);
    CALL(cudaSetDevice, 1);
    size_t peer_bytes = ALLOCATE(cudaMalloc, DEVICE, BUFFER_BYTES + n, &peer, BUFFER_BYTES + n);
    CALL(cudaSetDevice, 0);
    size_t device_bytes = ALLOCATE(cudaMalloc, DEVICE, BUFFER_BYTES + n, &device, BUFFER_BYTES + n);
    size_t host_bytes = ALLOCATE(cudaMallocHost, PINNED, BUFFER_BYTES + n, &host, BUFFER_BYTES + n);
    CALL(cudaStreamCreate, &stream);

    runtime_allocations(stream);
    runtime_linear_copies(host, device, peer, stream);
    runtime_shaped_copies(host, device, peer, stream);
    runtime_batches(host, device, stream);
    runtime_fills(device, stream);
    runtime_launches(binary, stream);
    runtime_streams_and_events();
    runtime_stream_work(stream);

    CALL(cudaStreamDestroy, stream);
    FREE(cudaFreeHost, PINNED, host_bytes, host);
    FREE(cudaFree, DEVICE, device_bytes, device);
    FREE(cudaFree, DEVICE, peer_bytes, peer);
    CALL(cudaDeviceReset);
#if CUDA_VERSION < 13000
    CALL(cudaThreadExit);
#endif
}
