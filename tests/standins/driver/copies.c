/* Copies. Every form becomes a box of bytes between two sides. */
#include "driver.h"

struct side {
    CUdeviceptr address;
    size_t pitch, height;
    bool host_allowed;
};

static struct side on_device(CUdeviceptr address) { return (struct side){.address = address}; }
static struct side anywhere(CUdeviceptr address) { return (struct side){.address = address, .host_allowed = true}; }
static struct side on_host(const void *pointer) { return anywhere((uintptr_t)pointer); }

static struct side moved(struct side side, size_t x, size_t y, size_t z) {
    side.address += x + (y + z * side.height) * side.pitch;
    return side;
}

static struct side in_array(CUarray handle, size_t x) {
    struct object *array = object_of(handle, ARRAY);
    return array ? (struct side){array->storage + x, array->pitch, array->height, false} : on_device(0);
}

static struct side typed(CUmemorytype type, const void *host, CUdeviceptr device, CUarray array, size_t pitch,
                         size_t height) {
    if (type == CU_MEMORYTYPE_ARRAY)
        return in_array(array, 0);
    return (struct side){type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device, pitch, height,
                         type != CU_MEMORYTYPE_DEVICE};
}

static bool is_pageable(struct side side) {
    enum space space;
    CUdevice device;
    return settings.block_ns && side.host_allowed && !arena_find(side.address, &space, &device) &&
           !is_registered(side.address);
}

static CUresult box(struct side to, struct side from, size_t width, size_t height, size_t depth, CUstream stream) {
    TRY(check_stream(stream));
    size_t bytes = width * height * depth;
    if (!bytes)
        return CUDA_SUCCESS;
    char *target =
        arena_contents(to.address, moved(to, width, height - 1, depth - 1).address - to.address, to.host_allowed);
    char *source = arena_contents(from.address, moved(from, width, height - 1, depth - 1).address - from.address,
                                  from.host_allowed);
    if (!target || !source)
        return CUDA_ERROR_INVALID_VALUE;
    if ((is_pageable(to) || is_pageable(from)) && !capturing_graph(stream))
        wait_for_work();
    report_copy(to.address, from.address, bytes, stream);
    if (bytes > LARGEST_TRANSFER)
        return CUDA_SUCCESS;
    for (size_t z = 0; z < depth; z++)
        for (size_t y = 0; y < height; y++)
            memmove(target + (y + z * to.height) * to.pitch, source + (y + z * from.height) * from.pitch, width);
    if (settings.copy_bytes_per_us)
        sleep_ns(bytes * 1000 / settings.copy_bytes_per_us);
    return CUDA_SUCCESS;
}

static CUresult line(struct side to, struct side from, size_t bytes, CUstream stream) {
    return box(to, from, bytes, 1, 1, stream);
}

#define SIDE(p, s, rows, z)                                                                                            \
    moved(typed(p->s##MemoryType, p->s##Host, p->s##Device, p->s##Array, p->s##Pitch, rows), p->s##XInBytes, p->s##Y, z)
#define COPY_2D(p, stream) box(SIDE(p, dst, 0, 0), SIDE(p, src, 0, 0), p->WidthInBytes, p->Height, 1, stream)
#define COPY_3D(p, stream)                                                                                             \
    box(SIDE(p, dst, p->dstHeight, p->dstZ), SIDE(p, src, p->srcHeight, p->srcZ), p->WidthInBytes, p->Height,          \
        p->Depth, stream)

/* The functions that exist with 32-bit arguments and, as _v2, with 64-bit ones. */
#define COPIES(SYNC, ASYNC, V, POINTER, SIZE, PLANE, VOLUME)                                                           \
    SYNC(cuMemcpyHtoD##V, (POINTER to, const void *from, SIZE n)) { return line(on_device(to), on_host(from), n, 0); } \
    SYNC(cuMemcpyDtoH##V, (void *to, POINTER from, SIZE n)) { return line(on_host(to), on_device(from), n, 0); }       \
    SYNC(cuMemcpyDtoD##V, (POINTER to, POINTER from, SIZE n)) { return line(on_device(to), on_device(from), n, 0); }   \
    SYNC(cuMemcpyDtoA##V, (CUarray to, SIZE x, POINTER from, SIZE n)) {                                                \
        return line(in_array(to, x), on_device(from), n, 0);                                                           \
    }                                                                                                                  \
    SYNC(cuMemcpyAtoD##V, (POINTER to, CUarray from, SIZE x, SIZE n)) {                                                \
        return line(on_device(to), in_array(from, x), n, 0);                                                           \
    }                                                                                                                  \
    SYNC(cuMemcpyHtoA##V, (CUarray to, SIZE x, const void *from, SIZE n)) {                                            \
        return line(in_array(to, x), on_host(from), n, 0);                                                             \
    }                                                                                                                  \
    SYNC(cuMemcpyAtoH##V, (void *to, CUarray from, SIZE x, SIZE n)) {                                                  \
        return line(on_host(to), in_array(from, x), n, 0);                                                             \
    }                                                                                                                  \
    SYNC(cuMemcpyAtoA##V, (CUarray to, SIZE to_x, CUarray from, SIZE from_x, SIZE n)) {                                \
        return line(in_array(to, to_x), in_array(from, from_x), n, 0);                                                 \
    }                                                                                                                  \
    SYNC(cuMemcpy2D##V, (const PLANE *p)) { return COPY_2D(p, 0); }                                                    \
    SYNC(cuMemcpy2DUnaligned##V, (const PLANE *p)) { return COPY_2D(p, 0); }                                           \
    SYNC(cuMemcpy3D##V, (const VOLUME *p)) { return COPY_3D(p, 0); }                                                   \
    ASYNC(cuMemcpyHtoDAsync##V, (POINTER to, const void *from, SIZE n, CUstream stream)) {                             \
        return line(on_device(to), on_host(from), n, stream);                                                          \
    }                                                                                                                  \
    ASYNC(cuMemcpyDtoHAsync##V, (void *to, POINTER from, SIZE n, CUstream stream)) {                                   \
        return line(on_host(to), on_device(from), n, stream);                                                          \
    }                                                                                                                  \
    ASYNC(cuMemcpyDtoDAsync##V, (POINTER to, POINTER from, SIZE n, CUstream stream)) {                                 \
        return line(on_device(to), on_device(from), n, stream);                                                        \
    }                                                                                                                  \
    ASYNC(cuMemcpyHtoAAsync##V, (CUarray to, SIZE x, const void *from, SIZE n, CUstream stream)) {                     \
        return line(in_array(to, x), on_host(from), n, stream);                                                        \
    }                                                                                                                  \
    ASYNC(cuMemcpyAtoHAsync##V, (void *to, CUarray from, SIZE x, SIZE n, CUstream stream)) {                           \
        return line(on_host(to), in_array(from, x), n, stream);                                                        \
    }                                                                                                                  \
    ASYNC(cuMemcpy2DAsync##V, (const PLANE *p, CUstream stream)) { return COPY_2D(p, stream); }                        \
    ASYNC(cuMemcpy3DAsync##V, (const VOLUME *p, CUstream stream)) { return COPY_3D(p, stream); }

COPIES(DRIVER, DRIVER, , CUdeviceptr_v1, unsigned, CUDA_MEMCPY2D_v1, CUDA_MEMCPY3D_v1)
COPIES(DRIVER_PTDS, DRIVER_PTSZ, _v2, CUdeviceptr, size_t, CUDA_MEMCPY2D, CUDA_MEMCPY3D)

DRIVER_PTSZ(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream)) {
    return line(anywhere(to), anywhere(from), n, stream);
}

DRIVER_PTDS(cuMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t n)) { return body_cuMemcpyAsync(to, from, n, 0); }

DRIVER_PTSZ(cuMemcpyWithAttributesAsync,
            (CUdeviceptr to, CUdeviceptr from, size_t n, CUmemcpyAttributes *attributes, CUstream stream)) {
    return body_cuMemcpyAsync(to, from, n, stream);
}

DRIVER_PTSZ(cuMemcpyPeerAsync, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                                size_t n, CUstream stream)) {
    if (!object_of(to_context, CONTEXT) || !object_of(from_context, CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    return line(on_device(to), on_device(from), n, stream);
}

DRIVER_PTDS(cuMemcpyPeer, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t n)) {
    return body_cuMemcpyPeerAsync(to, to_context, from, from_context, n, 0);
}

DRIVER_PTDS(cuMemcpy3DPeer, (const CUDA_MEMCPY3D_PEER *p)) { return COPY_3D(p, 0); }
DRIVER_PTSZ(cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *p, CUstream stream)) { return COPY_3D(p, stream); }

static CUresult failed_at(size_t *result, size_t index, CUresult error) {
    if (result)
        *result = index;
    return error;
}

DRIVER_PTSZ(cuMemcpyBatchAsync,
            (CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes,
             size_t *starts, size_t runs, size_t *failed, CUstream stream)) {
    for (size_t i = 0; i < count; i++) {
        CUresult error = body_cuMemcpyAsync(to[i], from[i], sizes[i], stream);
        if (error)
            return failed_at(failed, i, error);
    }
    return failed_at(failed, SIZE_MAX, CUDA_SUCCESS);
}

DRIVER_PTSZ(cuMemcpyBatchAsync_v2, (CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                                    CUmemcpyAttributes *attributes, size_t *starts, size_t runs, CUstream stream)) {
    return body_cuMemcpyBatchAsync(to, from, sizes, count, attributes, starts, runs, NULL, stream);
}

static size_t element_of(const CUmemcpy3DOperand *operand) {
    struct object *array =
        operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY ? object_of(operand->op.array.array, ARRAY) : NULL;
    return array ? array->element : 0;
}

static struct side operand_side(const CUmemcpy3DOperand *operand, CUextent3D extent, size_t element) {
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
        CUoffset3D at = operand->op.array.offset;
        return moved(in_array(operand->op.array.array, 0), at.x * element, at.y, at.z);
    }
    return (struct side){operand->op.ptr.ptr, (operand->op.ptr.rowLength ?: extent.width) * element,
                         operand->op.ptr.layerHeight ?: extent.height, true};
}

/* Extents are in elements: those of the array if there is one, or else bytes. */
DRIVER_PTSZ(cuMemcpy3DWithAttributesAsync, (CUDA_MEMCPY3D_BATCH_OP *op, unsigned long long flags, CUstream stream)) {
    size_t element = element_of(&op->src) ?: element_of(&op->dst) ?: 1;
    return box(operand_side(&op->dst, op->extent, element), operand_side(&op->src, op->extent, element),
               op->extent.width * element, op->extent.height, op->extent.depth, stream);
}

DRIVER_PTSZ(cuMemcpy3DBatchAsync,
            (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, size_t *failed, unsigned long long flags, CUstream stream)) {
    for (size_t i = 0; i < count; i++) {
        CUresult error = body_cuMemcpy3DWithAttributesAsync(&ops[i], flags, stream);
        if (error)
            return failed_at(failed, i, error);
    }
    return failed_at(failed, SIZE_MAX, CUDA_SUCCESS);
}

DRIVER_PTSZ(cuMemcpy3DBatchAsync_v2,
            (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, unsigned long long flags, CUstream stream)) {
    return body_cuMemcpy3DBatchAsync(count, ops, NULL, flags, stream);
}
