/* What clients ask about devices, kernels, pointers and errors. */
#include <stdio.h>
#include <sys/param.h>

#include "driver.h"

#define BLOCKS_PER_MULTIPROCESSOR 32
#define THREADS_PER_MULTIPROCESSOR 2048
#define SHARED_BYTES_PER_MULTIPROCESSOR (164 << 10)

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
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 163 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = SHARED_BYTES_PER_MULTIPROCESSOR,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 64 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 64 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = BLOCKS_PER_MULTIPROCESSOR,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = THREADS_PER_MULTIPROCESSOR,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
        [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
        [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    };
    TRY(check_device(device));
    if ((unsigned)attribute >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? FIRST_PCI_BUS + usage->gpus[device] : values[attribute];
    if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED)
        *value = machine_is_integrated();
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceCanAccessPeer, (int *can, CUdevice device, CUdevice peer)) {
    *can = device != peer;
    return check_device(device) ?: check_device(peer);
}

/* Images are not parsed, so every kernel is a small one that was compiled for this device. */
DRIVER(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function)) {
    static const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 80,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 80,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 48 << 10,
    };
    TRY(check_function(function));
    if ((unsigned)attribute >= CU_FUNC_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    *value = values[attribute];
    return CUDA_SUCCESS;
}

DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor,
       (int *blocks, CUfunction function, int threads, size_t shared_bytes)) {
    TRY(check_function(function));
    if (threads <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    *blocks = MIN(BLOCKS_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR / threads);
    if (shared_bytes)
        *blocks = MIN((size_t)*blocks, SHARED_BYTES_PER_MULTIPROCESSOR / shared_bytes);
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
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = address;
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
