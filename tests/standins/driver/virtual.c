/* Reservations, physical handles, mappings and sharing. What is exported can be imported by the same process. */
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define GRANULE (2u << 20)
#define MAX_RANGES 4096

/* A handle is the address of one of these, and the lowest unused one is handed out next. */
static struct physical {
    int references, mappings;
    CUdeviceptr storage; /* 0 if the memory is not this process's */
    bool on_host;
} physicals[MAX_RANGES];

/* Unused while `bytes` is 0. */
static struct range {
    CUdeviceptr start;
    size_t bytes;
    struct physical *physical; /* of a mapping */
    char *contents;            /* of a reservation, so two mappings of one handle do not share theirs */
    CUdeviceptr source;        /* of a reservation that stands for an import */
    int opened;
} reservations[MAX_RANGES], mappings[MAX_RANGES];

static _Atomic bool has_reserved;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int locked_ = pthread_mutex_lock(&lock)
#define EACH(item, array) for (__typeof__(&*array) item = array; item < array + MAX_RANGES; item++)
#define DEMAND(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

static struct range *overlapping(struct range *ranges, CUdeviceptr start, size_t bytes) {
    EACH(range, ranges)
        if (range->bytes && range->start < start + bytes && start < range->start + range->bytes)
            return range;
    return NULL;
}

static CUresult add(struct range *ranges, struct range added) {
    EACH(range, ranges)
        if (!range->bytes) {
            *range = added;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult add_reservation(CUdeviceptr *address, size_t bytes, CUdeviceptr source) {
    has_reserved = true;
    *address = (uintptr_t)reserve(bytes, PROT_NONE, 0);
    char *contents = reserve(bytes, PROT_READ | PROT_WRITE, 0);
    return add(reservations, (struct range){*address, bytes, NULL, contents, source, source != 0});
}

static void drop_reservation(struct range *range) {
    munmap((void *)range->start, range->bytes);
    munmap(range->contents, range->bytes);
    *range = (struct range){};
}

static struct physical *physical_of(CUmemGenericAllocationHandle handle) {
    size_t index = (handle - (uintptr_t)physicals) / sizeof *physicals;
    return index < MAX_RANGES && physicals[index].references ? &physicals[index] : NULL;
}

static CUresult add_physical(CUmemGenericAllocationHandle *handle, CUdeviceptr storage, bool on_host) {
    LOCKED;
    EACH(physical, physicals)
        if (!physical->references && !physical->mappings) {
            *physical = (struct physical){1, 0, storage, on_host};
            *handle = (uintptr_t)physical;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult collect(struct physical *physical) {
    return physical->references || physical->mappings ? CUDA_SUCCESS : arena_free(physical->storage, physical->on_host);
}

bool virtual_contents(CUdeviceptr address, char **contents) {
    if (!has_reserved)
        return false;
    LOCKED;
    struct range *range = overlapping(reservations, address, 1);
    bool backed = range && (range->source || overlapping(mappings, address, 1));
    *contents = backed ? range->contents + (address - range->start) : NULL;
    return range;
}

DRIVER(cuMemGetAllocationGranularity,
       (size_t *bytes, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option)) {
    *bytes = GRANULE;
    return check_initialized();
}

DRIVER(cuMemAddressReserve,
       (CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wish, unsigned long long flags)) {
    DEMAND(bytes && bytes % GRANULE == 0);
    LOCKED;
    return add_reservation(address, bytes, 0);
}

DRIVER(cuMemAddressFree, (CUdeviceptr address, size_t bytes)) {
    LOCKED;
    struct range *range = overlapping(reservations, address, 1);
    DEMAND(range && range->start == address && range->bytes == bytes && !overlapping(mappings, address, bytes));
    drop_reservation(range);
    return CUDA_SUCCESS;
}

DRIVER(cuMemCreate, (CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags)) {
    DEMAND(bytes % GRANULE == 0);
    CUdeviceptr storage;
    TRY(arena_allocate_at(properties->location, bytes, NULL, &storage));
    return add_physical(handle, storage, properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE);
}

DRIVER(cuMulticastCreate, (CUmemGenericAllocationHandle *handle, const CUmulticastObjectProp *properties)) {
    return add_physical(handle, 0, false);
}

/* These only check their multicast object. */
#define MULTICAST(name, ...)                                                                                           \
    DRIVER(name, (CUmemGenericAllocationHandle object, __VA_ARGS__)) {                                                 \
        LOCKED;                                                                                                        \
        DEMAND(physical_of(object));                                                                                   \
        return CUDA_SUCCESS;                                                                                           \
    }
#define BOUND_HANDLE size_t at, CUmemGenericAllocationHandle memory, size_t from, size_t bytes, unsigned long long flags
#define BOUND_ADDRESS size_t at, CUdeviceptr address, size_t bytes, unsigned long long flags
MULTICAST(cuMulticastAddDevice, CUdevice device)
MULTICAST(cuMulticastBindMem, BOUND_HANDLE)
MULTICAST(cuMulticastBindMem_v2, CUdevice device, BOUND_HANDLE)
MULTICAST(cuMulticastBindAddr, BOUND_ADDRESS)
MULTICAST(cuMulticastBindAddr_v2, CUdevice device, BOUND_ADDRESS)
MULTICAST(cuMulticastUnbind, CUdevice device, size_t at, size_t bytes)

DRIVER(cuMulticastGetGranularity,
       (size_t *bytes, const CUmulticastObjectProp *properties, CUmulticastGranularity_flags option)) {
    *bytes = GRANULE;
    return check_initialized();
}

DRIVER(cuMemRelease, (CUmemGenericAllocationHandle handle)) {
    LOCKED;
    struct physical *physical = physical_of(handle);
    DEMAND(physical);
    physical->references--;
    return collect(physical);
}

DRIVER(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *handle, void *address)) {
    LOCKED;
    struct range *mapping = overlapping(mappings, (uintptr_t)address, 1);
    DEMAND(mapping);
    mapping->physical->references++;
    *handle = (uintptr_t)mapping->physical;
    return CUDA_SUCCESS;
}

DRIVER(cuMemMap, (CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)) {
    LOCKED;
    struct physical *physical = physical_of(handle);
    DEMAND(physical && bytes && overlapping(reservations, address, 1) && !overlapping(mappings, address, bytes));
    TRY(add(mappings, (struct range){.start = address, .bytes = bytes, .physical = physical}));
    physical->mappings++;
    return CUDA_SUCCESS;
}

DRIVER(cuMemUnmap, (CUdeviceptr address, size_t bytes)) {
    LOCKED;
    DEMAND(overlapping(mappings, address, 1));
    for (struct range *mapping; (mapping = overlapping(mappings, address, bytes)); *mapping = (struct range){}) {
        DEMAND(mapping->start >= address && mapping->start + mapping->bytes <= address + bytes);
        mapping->physical->mappings--;
        TRY(collect(mapping->physical));
    }
    return CUDA_SUCCESS;
}

DRIVER(cuMemSetAccess, (CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count)) {
    LOCKED;
    return overlapping(mappings, address, 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

DRIVER(cuMemExportToShareableHandle, (void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)) {
    DEMAND(physical_of(handle));
    *(int *)shareable = dup(STDERR_FILENO);
    return CUDA_SUCCESS;
}

DRIVER(cuMemImportFromShareableHandle,
       (CUmemGenericAllocationHandle *handle, void *shareable, CUmemAllocationHandleType type)) {
    return add_physical(handle, 0, false);
}

static CUresult export_address(void *token, CUdeviceptr address) {
    DEMAND(arena_contents(address, 1, false));
    memcpy(token, &address, sizeof address);
    return CUDA_SUCCESS;
}

/* Opening a block again gives the same address. Only its first granule can be used. */
static CUresult import_address(CUdeviceptr *address, const void *token) {
    CUdeviceptr source;
    memcpy(&source, token, sizeof source);
    DEMAND(source);
    LOCKED;
    EACH(range, reservations)
        if (range->source == source) {
            range->opened++;
            *address = range->start;
            return CUDA_SUCCESS;
        }
    return add_reservation(address, GRANULE, source);
}

CUresult close_import(CUdeviceptr address) {
    LOCKED;
    struct range *range = overlapping(reservations, address, 1);
    DEMAND(range && range->source && range->start == address);
    if (--range->opened == 0)
        drop_reservation(range);
    return CUDA_SUCCESS;
}

DRIVER(cuIpcGetMemHandle, (CUipcMemHandle *token, CUdeviceptr address)) { return export_address(token, address); }
DRIVER_V2(cuIpcOpenMemHandle, (CUdeviceptr *address, CUipcMemHandle token, unsigned flags)) {
    return import_address(address, &token);
}
DRIVER(cuIpcCloseMemHandle, (CUdeviceptr address)) { return close_import(address); }

DRIVER(cuMemPoolExportPointer, (CUmemPoolPtrExportData *token, CUdeviceptr address)) {
    return export_address(token, address);
}
DRIVER(cuMemPoolImportPointer, (CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *token)) {
    return import_address(address, token);
}
