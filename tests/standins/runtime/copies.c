/* Copies. Each makes one copy call in the driver. */
#include "runtime.h"

typedef enum cudaMemcpyKind Kind;

/* In place of a stream, for the blocking forms. */
#define BLOCKING ((cudaStream_t) - 1)
#define SYNC_OR_ASYNC(sync, async, stream, ...)                                                                        \
    (stream == BLOCKING ? IN_CONTEXT(sync, __VA_ARGS__) : IN_CONTEXT(async, __VA_ARGS__, stream))

/* Defines a copy, its Async form and their per-thread variants. `call` sees `stream`. */
#define UNPACK(...) __VA_ARGS__
#define COPY(name, parameters, call)                                                                                   \
    RUNTIME_PTSZ(name##Async, (UNPACK parameters, cudaStream_t stream)) { return call; }                               \
    RUNTIME_PTDS(name, parameters) {                                                                                   \
        cudaStream_t stream = BLOCKING;                                                                                \
        return call;                                                                                                   \
    }

static cudaError_t line(void *to, const void *from, size_t n, Kind kind, cudaStream_t stream) {
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return SYNC_OR_ASYNC(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, stream, address_of(to), from, n);
    case cudaMemcpyDeviceToHost:
        return SYNC_OR_ASYNC(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, stream, to, address_of(from), n);
    case cudaMemcpyDeviceToDevice:
        return SYNC_OR_ASYNC(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, stream, address_of(to), address_of(from), n);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return SYNC_OR_ASYNC(cuMemcpy, cuMemcpyAsync, stream, address_of(to), address_of(from), n);
    }
    return remember(cudaErrorInvalidMemcpyDirection);
}

static cudaError_t with_symbol(void *to, const void *from, const void *symbol, size_t offset, size_t n, Kind kind,
                               cudaStream_t stream) {
    CUdeviceptr address;
    TRY(variable_address(symbol, &address));
    void *variable = (void *)(address + offset);
    return line(to ?: variable, from ?: variable, n, kind, stream);
}

COPY(cudaMemcpy, (void *to, const void *from, size_t n, Kind kind), line(to, from, n, kind, stream))
COPY(cudaMemcpyToSymbol, (const void *symbol, const void *from, size_t n, size_t offset, Kind kind),
     with_symbol(NULL, from, symbol, offset, n, kind, stream))
COPY(cudaMemcpyFromSymbol, (void *to, const void *symbol, size_t n, size_t offset, Kind kind),
     with_symbol(to, NULL, symbol, offset, n, kind, stream))

/* One end of a shaped copy; x is in bytes. */
struct side {
    cudaArray_const_t array;
    const void *pointer;
    size_t pitch, height, x, y, z;
};

#define ARRAY(handle, at_x, at_y) ((struct side){.array = handle, .x = at_x, .y = at_y})
#define PITCHED(at, row) ((struct side){.pointer = at, .pitch = row})

static CUmemorytype memory_type(struct side side, Kind kind, Kind other_end_on_device) {
    if (side.array)
        return CU_MEMORYTYPE_ARRAY;
    if (kind == cudaMemcpyDefault)
        return CU_MEMORYTYPE_UNIFIED;
    return kind == cudaMemcpyHostToHost || kind == other_end_on_device ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

#define FIELDS(s, side, type)                                                                                          \
    .s##MemoryType = type, .s##Host = (void *)side.pointer, .s##Device = address_of(side.pointer),                     \
    .s##Array = (CUarray)side.array, .s##Pitch = side.pitch, .s##Height = side.height, .s##XInBytes = side.x,          \
    .s##Y = side.y, .s##Z = side.z
#define VOLUME(to, from, extent, kind)                                                                                 \
    FIELDS(dst, to, memory_type(to, kind, cudaMemcpyDeviceToHost)),                                                    \
        FIELDS(src, from, memory_type(from, kind, cudaMemcpyHostToDevice)), .WidthInBytes = extent.width,              \
        .Height = extent.height, .Depth = extent.depth

static cudaError_t box(struct side to, struct side from, struct cudaExtent extent, Kind kind, cudaStream_t stream) {
    CUDA_MEMCPY3D copy = {VOLUME(to, from, extent, kind)};
    return SYNC_OR_ASYNC(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, stream, &copy);
}

static cudaError_t plane(struct side to, struct side from, size_t width, size_t height, Kind kind,
                         cudaStream_t stream) {
    return box(to, from, (struct cudaExtent){width, height, 1}, kind, stream);
}

COPY(cudaMemcpy2D,
     (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, Kind kind),
     plane(PITCHED(to, to_pitch), PITCHED(from, from_pitch), width, height, kind, stream))
COPY(cudaMemcpy2DToArray,
     (cudaArray_t to, size_t x, size_t y, const void *from, size_t pitch, size_t width, size_t height, Kind kind),
     plane(ARRAY(to, x, y), PITCHED(from, pitch), width, height, kind, stream))
COPY(cudaMemcpy2DFromArray,
     (void *to, size_t pitch, cudaArray_const_t from, size_t x, size_t y, size_t width, size_t height, Kind kind),
     plane(PITCHED(to, pitch), ARRAY(from, x, y), width, height, kind, stream))
COPY(cudaMemcpyToArray, (cudaArray_t to, size_t x, size_t y, const void *from, size_t n, Kind kind),
     plane(ARRAY(to, x, y), PITCHED(from, n), n, 1, kind, stream))
COPY(cudaMemcpyFromArray, (void *to, cudaArray_const_t from, size_t x, size_t y, size_t n, Kind kind),
     plane(PITCHED(to, n), ARRAY(from, x, y), n, 1, kind, stream))

#define TWO_ARRAYS cudaArray_t to, size_t to_x, size_t to_y, cudaArray_const_t from, size_t from_x, size_t from_y

RUNTIME_PTDS(cudaMemcpy2DArrayToArray, (TWO_ARRAYS, size_t width, size_t height, Kind kind)) {
    return plane(ARRAY(to, to_x, to_y), ARRAY(from, from_x, from_y), width, height, kind, BLOCKING);
}

RUNTIME_PTDS(cudaMemcpyArrayToArray, (TWO_ARRAYS, size_t n, Kind kind)) {
    return plane(ARRAY(to, to_x, to_y), ARRAY(from, from_x, from_y), n, 1, kind, BLOCKING);
}

/* The 3D forms measure in the elements of the array that takes part, or in bytes if none does. */
static size_t element_of(cudaArray_t array) {
    CUDA_ARRAY_DESCRIPTOR shape;
    return array && !CALL(cuArrayGetDescriptor_v2, &shape, (CUarray)array) ? shape.NumChannels : 1;
}

#define SIDE(p, s)                                                                                                     \
    ((struct side){p->s##Array, p->s##Ptr.ptr, p->s##Ptr.pitch, p->s##Ptr.ysize,                                       \
                   p->s##Pos.x * element_of(p->s##Array), p->s##Pos.y, p->s##Pos.z})
#define EXTENT(p)                                                                                                      \
    ((struct cudaExtent){p->extent.width * element_of(p->srcArray ?: p->dstArray), p->extent.height, p->extent.depth})

static cudaError_t peer_box(const struct cudaMemcpy3DPeerParms *p, cudaStream_t stream) {
    struct side to = SIDE(p, dst), from = SIDE(p, src);
    struct cudaExtent extent = EXTENT(p);
    CUDA_MEMCPY3D_PEER copy = {VOLUME(to, from, extent, cudaMemcpyDeviceToDevice)};
    TRY(primary_context(p->dstDevice, &copy.dstContext));
    TRY(primary_context(p->srcDevice, &copy.srcContext));
    return SYNC_OR_ASYNC(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, stream, &copy);
}

COPY(cudaMemcpy3D, (const struct cudaMemcpy3DParms *p), box(SIDE(p, dst), SIDE(p, src), EXTENT(p), p->kind, stream))
COPY(cudaMemcpy3DPeer, (const struct cudaMemcpy3DPeerParms *p), peer_box(p, stream))

RUNTIME(cudaMemcpyPeerAsync,
        (void *to, int to_device, const void *from, int from_device, size_t n, cudaStream_t stream)) {
    CUcontext target, source;
    TRY(primary_context(to_device, &target));
    TRY(primary_context(from_device, &source));
    return SYNC_OR_ASYNC(cuMemcpyPeer, cuMemcpyPeerAsync, stream, address_of(to), target, address_of(from), source, n);
}

RUNTIME(cudaMemcpyPeer, (void *to, int to_device, const void *from, int from_device, size_t n)) {
    return body_cudaMemcpyPeerAsync(to, to_device, from, from_device, n, BLOCKING);
}

_Static_assert(sizeof(struct cudaMemcpy3DBatchOp) == sizeof(CUDA_MEMCPY3D_BATCH_OP), "the layers share this layout");

#if CUDA_VERSION >= 13000
RUNTIME_PTSZ(cudaMemcpyBatchAsync,
             (void *const *to, const void *const *from, const size_t *sizes, size_t count,
              struct cudaMemcpyAttributes *attributes, size_t *starts, size_t runs, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpyBatchAsync_v2, (CUdeviceptr *)to, (CUdeviceptr *)from, (size_t *)sizes, count,
                      (CUmemcpyAttributes *)attributes, starts, runs, stream);
}

RUNTIME_PTSZ(cudaMemcpy3DBatchAsync,
             (size_t count, struct cudaMemcpy3DBatchOp *ops, unsigned long long flags, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpy3DBatchAsync_v2, count, (CUDA_MEMCPY3D_BATCH_OP *)ops, flags, stream);
}

RUNTIME_PTSZ(cudaMemcpyWithAttributesAsync,
             (void *to, const void *from, size_t n, struct cudaMemcpyAttributes *attributes, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpyWithAttributesAsync, address_of(to), address_of(from), n,
                      (CUmemcpyAttributes *)attributes, stream);
}

RUNTIME_PTSZ(cudaMemcpy3DWithAttributesAsync,
             (struct cudaMemcpy3DBatchOp * op, unsigned long long flags, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpy3DWithAttributesAsync, (CUDA_MEMCPY3D_BATCH_OP *)op, flags, stream);
}
#else
RUNTIME_PTSZ(cudaMemcpyBatchAsync,
             (void **to, void **from, size_t *sizes, size_t count, struct cudaMemcpyAttributes *attributes,
              size_t *starts, size_t runs, size_t *failed, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpyBatchAsync, (CUdeviceptr *)to, (CUdeviceptr *)from, sizes, count,
                      (CUmemcpyAttributes *)attributes, starts, runs, failed, stream);
}

RUNTIME_PTSZ(cudaMemcpy3DBatchAsync, (size_t count, struct cudaMemcpy3DBatchOp *ops, size_t *failed,
                                      unsigned long long flags, cudaStream_t stream)) {
    return IN_CONTEXT(cuMemcpy3DBatchAsync, count, (CUDA_MEMCPY3D_BATCH_OP *)ops, failed, flags, stream);
}
#endif
