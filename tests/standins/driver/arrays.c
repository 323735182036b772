/* Arrays and mipmapped arrays, stored as tightly packed device blocks. */
#include "driver.h"

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static size_t at_level(size_t extent, unsigned level) { return extent >> level ?: 1; }

static CUresult create(void *result, enum kind kind, CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels) {
    size_t element = channel_bytes(shape.Format) * shape.NumChannels, bytes = 0;
    if (!result || !shape.Width || levels > 32)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < levels; i++)
        bytes += element * at_level(shape.Width, i) * at_level(shape.Height, i) * at_level(shape.Depth, i);
    CUdeviceptr storage;
    TRY(arena_allocate(DEVICE, bytes, &storage));
    void *handle;
    TRY(handle_create(&handle, kind));
    *object_of(handle, kind) = (struct object){.kind = kind,
                                               .storage = storage,
                                               .element = element,
                                               .pitch = element * shape.Width,
                                               .height = shape.Height ?: 1};
    memcpy(result, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

static CUresult destroy(void *handle, enum kind kind) {
    TRY(handle_check(handle, kind));
    TRY(arena_free(object_of(handle, kind)->storage, false));
    return handle_destroy(handle, kind);
}

#define SHAPE(d, depth) ((CUDA_ARRAY3D_DESCRIPTOR){d->Width, d->Height, depth, d->Format, d->NumChannels, 0})

DRIVER(cuArrayCreate, (CUarray *array, const CUDA_ARRAY_DESCRIPTOR_v1 *d)) {
    return create(array, ARRAY, SHAPE(d, 0), 1);
}
DRIVER(cuArrayCreate_v2, (CUarray *array, const CUDA_ARRAY_DESCRIPTOR *d)) {
    return create(array, ARRAY, SHAPE(d, 0), 1);
}

DRIVER(cuArray3DCreate, (CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR_v1 *d)) {
    return create(array, ARRAY, SHAPE(d, d->Depth), 1);
}

DRIVER(cuArray3DCreate_v2, (CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *d)) { return create(array, ARRAY, *d, 1); }

DRIVER(cuMipmappedArrayCreate, (CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *d, unsigned levels)) {
    return create(array, MIPMAP, *d, levels);
}

DRIVER(cuArrayDestroy, (CUarray array)) { return destroy(array, ARRAY); }
DRIVER(cuMipmappedArrayDestroy, (CUmipmappedArray array)) { return destroy(array, MIPMAP); }

/* Describes any array as one of bytes, with as many channels as its element has bytes. */
DRIVER(cuArrayGetDescriptor_v2, (CUDA_ARRAY_DESCRIPTOR *d, CUarray handle)) {
    TRY(handle_check(handle, ARRAY));
    struct object *array = object_of(handle, ARRAY);
    *d = (CUDA_ARRAY_DESCRIPTOR){array->pitch / array->element, array->height, CU_AD_FORMAT_UNSIGNED_INT8,
                                 array->element};
    return CUDA_SUCCESS;
}
