/* Green contexts. Each is a context of its own here, and the context that stands for it has another handle. */
#include "driver.h"

DRIVER(cuGreenCtxCreate, (CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device, unsigned flags)) {
    CUcontext context;
    TRY(check_device(device) ?: handle_create(green, GREEN_CONTEXT) ?: handle_create(&context, CONTEXT));
    object_of(context, CONTEXT)->device = device;
    object_of(*green, GREEN_CONTEXT)->members = object_of(context, CONTEXT);
    return CUDA_SUCCESS;
}

DRIVER(cuCtxFromGreenCtx, (CUcontext *context, CUgreenCtx green)) {
    TRY(handle_check(green, GREEN_CONTEXT));
    *context = handle_of(object_of(green, GREEN_CONTEXT)->members);
    return CUDA_SUCCESS;
}

DRIVER(cuGreenCtxStreamCreate, (CUstream *stream, CUgreenCtx green, unsigned flags, int priority)) {
    return handle_check(green, GREEN_CONTEXT) ?: handle_create(stream, STREAM);
}

DRIVER(cuGreenCtxDestroy, (CUgreenCtx green)) {
    TRY(handle_check(green, GREEN_CONTEXT));
    object_delete(object_of(green, GREEN_CONTEXT)->members);
    return handle_destroy(green, GREEN_CONTEXT);
}
