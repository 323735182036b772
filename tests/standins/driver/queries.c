/* What clients ask about devices, pointers and errors. */
#include <stdio.h>

#include "driver.h"

DRIVER(cuDriverGetVersion, (int *version)) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceGetCount, (int *count)) {
    TRY(check_initialized());
    *count = settings.devices;
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceGet, (CUdevice *device, int ordinal)) {
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceGetName, (char *name, int length, CUdevice device)) {
    TRY(check_device(device));
    snprintf(name, length, DEVICE_NAME);
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceTotalMem_v2, (size_t *bytes, CUdevice device)) {
    *bytes = settings.capacity;
    return check_device(device);
}

DRIVER(cuMemGetInfo_v2, (size_t *available, size_t *total)) {
    TRY(check_context());
    *total = settings.capacity;
    *available = *total - usage->bytes[current_context()->device];
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device)) {
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    };
    TRY(check_device(device));
    if ((unsigned)attribute >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    *value = values[attribute];
    return CUDA_SUCCESS;
}

DRIVER(cuPointerGetAttribute, (void *value, CUpointer_attribute attribute, CUdeviceptr address)) {
    enum space space = PINNED;
    CUdevice device = 0;
    if (!arena_find(address, &space, &device) && !is_registered(address))
        return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = space == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = space == MANAGED;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = device;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

#define NAME(error) [error] = #error

DRIVER(cuGetErrorName, (CUresult error, const char **name)) {
    static const char *const names[CUDA_ERROR_UNKNOWN + 1] = {
        NAME(CUDA_SUCCESS),
        NAME(CUDA_ERROR_INVALID_VALUE),
        NAME(CUDA_ERROR_OUT_OF_MEMORY),
        NAME(CUDA_ERROR_NOT_INITIALIZED),
        NAME(CUDA_ERROR_NO_DEVICE),
        NAME(CUDA_ERROR_INVALID_DEVICE),
        NAME(CUDA_ERROR_INVALID_CONTEXT),
        NAME(CUDA_ERROR_FILE_NOT_FOUND),
        NAME(CUDA_ERROR_INVALID_HANDLE),
        NAME(CUDA_ERROR_NOT_FOUND),
        NAME(CUDA_ERROR_NOT_READY),
        NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
        NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
        NAME(CUDA_ERROR_NOT_SUPPORTED),
    };
    *name = (unsigned)error <= CUDA_ERROR_UNKNOWN ? names[error] : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

DRIVER(cuGetErrorString, (CUresult error, const char **text)) { return body_cuGetErrorName(error, text); }
