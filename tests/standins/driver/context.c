/* Contexts: the primary one of each device, created ones, and each thread's stack of them. */
#include "driver.h"

#define STACK_DEPTH 32

static __thread struct object *stack[STACK_DEPTH];
static __thread int depth;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    CUcontext handle;
    int references;
} primary[MAX_DEVICES];

struct object *current_context(void) { return depth && stack[depth - 1]->kind == CONTEXT ? stack[depth - 1] : NULL; }

CUresult check_context(void) {
    TRY(check_initialized());
    return current_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult create(CUcontext *context, CUdevice device) {
    TRY(check_device(device));
    TRY(handle_create(context, CONTEXT));
    object_of(*context, CONTEXT)->device = device;
    __sync_fetch_and_or(&usage->devices, 1u << device);
    map_device();
    return CUDA_SUCCESS;
}

DRIVER_V2(cuCtxPushCurrent, (CUcontext context)) {
    if (!object_of(context, CONTEXT) || depth == STACK_DEPTH)
        return CUDA_ERROR_INVALID_CONTEXT;
    stack[depth++] = object_of(context, CONTEXT);
    return CUDA_SUCCESS;
}

DRIVER_V2(cuCtxPopCurrent, (CUcontext *context)) {
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = handle_of(stack[depth]);
    return CUDA_SUCCESS;
}

DRIVER(cuCtxSetCurrent, (CUcontext context)) {
    TRY(check_initialized());
    if (context && !object_of(context, CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (depth)
        depth--;
    return context ? body_cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

DRIVER(cuCtxGetCurrent, (CUcontext *context)) {
    *context = handle_of(current_context());
    return check_initialized();
}

DRIVER(cuCtxGetDevice_v2, (CUdevice *device, CUcontext handle)) {
    struct object *context = handle ? object_of(handle, CONTEXT) : current_context();
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = context->device;
    return CUDA_SUCCESS;
}

DRIVER(cuCtxGetDevice, (CUdevice *device)) { return body_cuCtxGetDevice_v2(device, NULL); }

DRIVER_V2(cuCtxCreate, (CUcontext *context, unsigned flags, CUdevice device)) {
    TRY(create(context, device));
    return body_cuCtxPushCurrent(*context);
}

DRIVER(cuCtxCreate_v3,
       (CUcontext *context, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device)) {
    return body_cuCtxCreate(context, flags, device);
}

DRIVER(cuCtxCreate_v4, (CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice device)) {
    return body_cuCtxCreate(context, flags, device);
}

DRIVER_V2(cuCtxDestroy, (CUcontext handle)) {
    struct object *context = object_of(handle, CONTEXT);
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context == current_context())
        depth--;
    arena_release(context);
    object_delete(context);
    return CUDA_SUCCESS;
}

DRIVER(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device)) {
    TRY(check_device(device));
    pthread_mutex_lock(&lock);
    CUresult result = primary[device].handle ? CUDA_SUCCESS : create(&primary[device].handle, device);
    primary[device].references += result == CUDA_SUCCESS;
    *context = primary[device].handle;
    pthread_mutex_unlock(&lock);
    return result;
}

__attribute__((visibility("default"), noipa)) CUresult standin_primary_context(CUcontext *context, CUdevice device) {
    return body_cuDevicePrimaryCtxRetain(context, device);
}

DRIVER_V2(cuDevicePrimaryCtxReset, (CUdevice device)) {
    TRY(check_device(device));
    if (primary[device].handle)
        arena_release(object_of(primary[device].handle, CONTEXT));
    return CUDA_SUCCESS;
}

DRIVER_V2(cuDevicePrimaryCtxRelease, (CUdevice device)) {
    TRY(check_device(device));
    pthread_mutex_lock(&lock);
    bool held = primary[device].references > 0;
    if (held && --primary[device].references == 0)
        body_cuDevicePrimaryCtxReset(device);
    pthread_mutex_unlock(&lock);
    return held ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

DRIVER(cuDevicePrimaryCtxGetState, (CUdevice device, unsigned *flags, int *active)) {
    TRY(check_device(device));
    *flags = 0;
    *active = primary[device].references > 0;
    return CUDA_SUCCESS;
}
