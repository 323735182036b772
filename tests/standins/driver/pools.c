/* Stream-ordered pools. They keep nothing in reserve, and their blocks outlive every context. */
#include "driver.h"

/* A pool on the host has this for its device. */
#define ON_HOST -1

static CUmemoryPool defaults[MAX_DEVICES + 1], currents[MAX_DEVICES];

/* Only the default pool of each device is metered, because a block can outlive any other pool. */
static struct pool_usage default_usage[MAX_DEVICES];

static CUresult create(CUmemoryPool *pool, CUmemLocation location) {
    bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    TRY(on_device ? check_device(location.id) : check_initialized());
    TRY(handle_create(pool, POOL));
    object_of(*pool, POOL)->device = on_device ? location.id : ON_HOST;
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice device) {
    return (CUmemLocation){.type = device == ON_HOST ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
                           .id = device};
}

static struct pool_usage *usage_of(CUmemoryPool pool) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (defaults[device] == pool)
            return &default_usage[device];
    return NULL;
}

/* Without a pool, from the current one of the thread's device. */
CUresult pool_allocate(CUmemoryPool pool, size_t bytes, CUdeviceptr *address) {
    run_hook();
    TRY(pool ? handle_check(pool, POOL) : check_context());
    CUdevice device = (pool ? object_of(pool, POOL) : current_context())->device;
    pool = pool ?: currents[device];
    return arena_allocate_at(location_of(device), bytes, pool ? usage_of(pool) : &default_usage[device], address);
}

DRIVER(cuMemPoolCreate, (CUmemoryPool *pool, const CUmemPoolProps *properties)) {
    return create(pool, properties->location);
}

DRIVER(cuMemPoolDestroy, (CUmemoryPool pool)) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (currents[device] == pool)
            currents[device] = NULL;
    return handle_destroy(pool, POOL);
}

DRIVER(cuMemGetDefaultMemPool, (CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)) {
    bool on_device = location->type == CU_MEM_LOCATION_TYPE_DEVICE;
    TRY(on_device ? check_device(location->id) : check_initialized());
    CUmemoryPool *known = &defaults[on_device ? location->id : MAX_DEVICES];
    if (!*known)
        TRY(create(known, *location));
    *pool = *known;
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceGetDefaultMemPool, (CUmemoryPool *pool, CUdevice device)) {
    TRY(check_device(device));
    CUmemLocation location = location_of(device);
    return body_cuMemGetDefaultMemPool(pool, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

DRIVER(cuDeviceGetMemPool, (CUmemoryPool *pool, CUdevice device)) {
    TRY(body_cuDeviceGetDefaultMemPool(pool, device));
    *pool = currents[device] ?: *pool;
    return CUDA_SUCCESS;
}

DRIVER(cuDeviceSetMemPool, (CUdevice device, CUmemoryPool pool)) {
    TRY(check_device(device));
    TRY(handle_check(pool, POOL));
    currents[device] = pool;
    return CUDA_SUCCESS;
}

DRIVER(cuMemSetMemPool, (CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)) {
    bool is_devices = location->type == CU_MEM_LOCATION_TYPE_DEVICE && type == CU_MEM_ALLOCATION_TYPE_PINNED;
    return is_devices ? body_cuDeviceSetMemPool(location->id, pool) : handle_check(pool, POOL);
}

DRIVER(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void *value)) {
    TRY(handle_check(pool, POOL));
    struct pool_usage *used = usage_of(pool);
    if (used && (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))
        used->peak = used->bytes;
    return CUDA_SUCCESS;
}

DRIVER(cuMemPoolGetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void *value)) {
    TRY(handle_check(pool, POOL));
    struct pool_usage *used = usage_of(pool);
    bool current = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    bool peak = attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    if (!used || !(current || peak))
        return CUDA_ERROR_NOT_SUPPORTED;
    *(cuuint64_t *)value = current ? used->bytes : used->peak;
    return CUDA_SUCCESS;
}

DRIVER(cuMemPoolTrimTo, (CUmemoryPool pool, size_t bytes)) { return handle_check(pool, POOL); }
