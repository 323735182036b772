/* Allocating and freeing. */
#include "driver.h"

#define PITCH_ALIGNMENT 512

static size_t pitch_for(size_t width) { return (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT; }

DRIVER(cuMemAlloc_v2, (CUdeviceptr *address, size_t bytes)) {
    run_hook();
    return arena_allocate(DEVICE, bytes, address);
}

DRIVER(cuMemAlloc, (CUdeviceptr_v1 *address, unsigned bytes)) {
    CUdeviceptr wide;
    TRY(arena_allocate(DEVICE_32, bytes, &wide));
    *address = wide;
    return CUDA_SUCCESS;
}

DRIVER(cuMemAllocPitch_v2, (CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element)) {
    *pitch = pitch_for(width);
    return body_cuMemAlloc_v2(address, *pitch * height);
}

DRIVER(cuMemAllocPitch,
       (CUdeviceptr_v1 *address, unsigned *pitch, unsigned width, unsigned height, unsigned element)) {
    *pitch = pitch_for(width);
    return body_cuMemAlloc(address, *pitch * height);
}

DRIVER_PTSZ(cuMemAllocAsync, (CUdeviceptr *address, size_t bytes, CUstream stream)) {
    TRY(check_stream(stream));
    return pool_allocate(NULL, bytes, address);
}

DRIVER_PTSZ(cuMemAllocFromPoolAsync, (CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream)) {
    TRY(handle_check(pool, POOL));
    TRY(check_stream(stream));
    return pool_allocate(pool, bytes, address);
}

DRIVER(cuMemAllocManaged, (CUdeviceptr *address, size_t bytes, unsigned flags)) {
    return arena_allocate(MANAGED, bytes, address);
}

#define PREFETCHES(name, ...)                                                                                          \
    DRIVER_PTSZ(name, (CUdeviceptr address, size_t bytes, __VA_ARGS__, CUstream stream)) { return check_stream(stream); }
PREFETCHES(cuMemPrefetchAsync, CUdevice device)
PREFETCHES(cuMemPrefetchAsync_v2, CUmemLocation location, unsigned flags)

DRIVER(cuMemFree_v2, (CUdeviceptr address)) { return arena_free(address, false); }
DRIVER(cuMemFree, (CUdeviceptr_v1 address)) { return arena_free(address, false); }

DRIVER_PTSZ(cuMemFreeAsync, (CUdeviceptr address, CUstream stream)) {
    TRY(check_stream(stream));
    return arena_free(address, false);
}

DRIVER(cuMemHostAlloc, (void **pointer, size_t bytes, unsigned flags)) {
    CUdeviceptr address;
    TRY(arena_allocate(PINNED, bytes, &address));
    *pointer = (void *)address;
    return CUDA_SUCCESS;
}

DRIVER(cuMemAllocHost_v2, (void **pointer, size_t bytes)) { return body_cuMemHostAlloc(pointer, bytes, 0); }
DRIVER(cuMemAllocHost, (void **pointer, unsigned bytes)) { return body_cuMemHostAlloc(pointer, bytes, 0); }
DRIVER(cuMemFreeHost, (void *pointer)) { return arena_free((uintptr_t)pointer, true); }

static pthread_mutex_t registered_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range {
    uintptr_t start, end;
    struct range *next;
} *registered;

/* The link to the first range that overlaps, or else to the end of the list. */
static struct range **find_registered(uintptr_t start, size_t bytes) {
    struct range **link = &registered;
    while (*link && !((*link)->start < start + bytes && start < (*link)->end))
        link = &(*link)->next;
    return link;
}

bool is_registered(CUdeviceptr address) {
    pthread_mutex_lock(&registered_lock);
    bool found = *find_registered(address, 1);
    pthread_mutex_unlock(&registered_lock);
    return found;
}

DRIVER_V2(cuMemHostRegister, (void *pointer, size_t bytes, unsigned flags)) {
    TRY(check_context());
    if (!pointer || !bytes)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&registered_lock);
    struct range **link = find_registered((uintptr_t)pointer, bytes);
    CUresult result = CUDA_SUCCESS;
    if (*link)
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    else if ((*link = malloc(sizeof **link)))
        **link = (struct range){(uintptr_t)pointer, (uintptr_t)pointer + bytes, NULL};
    else
        result = CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_unlock(&registered_lock);
    return result;
}

DRIVER(cuMemHostUnregister, (void *pointer)) {
    pthread_mutex_lock(&registered_lock);
    struct range **link = find_registered((uintptr_t)pointer, 1), *range = *link;
    bool found = range && range->start == (uintptr_t)pointer;
    if (found) {
        *link = range->next;
        free(range);
    }
    pthread_mutex_unlock(&registered_lock);
    return found ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}
