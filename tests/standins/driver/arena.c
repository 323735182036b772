/* The allocator. Each space has a region of address space for each power of two, so every operation is a few shifts,
 * and the block freed last is the next one handed out. Device addresses cannot be read: their contents are in a shadow. */
#include <sys/mman.h>

#include "driver.h"

#define SMALLEST_SHIFT 9
#define REGION_SHIFT 36
#define REGION_SHIFT_32 24
/* An address of 32 bits that is above the heap of any program, and free. */
#define BASE_32 0x60000000
#define CLASSES (REGION_SHIFT - SMALLEST_SHIFT + 1)
#define BLOCKS_PER_CLASS (1u << 21)
#define RETURNED_TO_KERNEL (64u << 20)

struct block {
    size_t bytes; /* 0 while free */
    const struct object *context;
    struct pool_usage *pool; /* null unless the block counts towards a pool */
    volatile CUdeviceptr *record;
    struct block *next;
};

struct class {
    struct block *blocks, *unused;
    size_t count;
};

static struct arena {
    CUdeviceptr base, size;
    char *contents;
    int region_shift;
    struct class classes[CLASSES];
} arenas[SPACES];

struct place {
    enum space space;
    int class;
    struct block *block; /* null unless a live block holds the address */
    size_t offset;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void open_arena(enum space space) {
    struct arena *arena = &arenas[space];
    arena->region_shift = space == DEVICE_32 ? REGION_SHIFT_32 : REGION_SHIFT;
    size_t size = (size_t)(arena->region_shift - SMALLEST_SHIFT + 1) << arena->region_shift;
    arena->contents = reserve(size, PROT_READ | PROT_WRITE, 0);
    /* This makes each class a mapping of its own, with its blocks at the start. Before Linux 6.7, a scan walks through a
     * mapping as far as its last page in use. The real driver's reservations cannot be read, and are passed over. */
    for (size_t at = 0; at < size; at += 2ull << arena->region_shift)
        madvise(arena->contents + at, 1ull << arena->region_shift, MADV_RANDOM);
    bool readable = space == MANAGED || space == PINNED;
    arena->base =
        (uintptr_t)(readable ? arena->contents : reserve(size, PROT_NONE, space == DEVICE_32 ? BASE_32 : 0));
    struct block *blocks = reserve(sizeof *blocks * BLOCKS_PER_CLASS * CLASSES, PROT_READ | PROT_WRITE, 0);
    for (size_t class = 0; class < CLASSES; class++)
        arena->classes[class].blocks = blocks + class * BLOCKS_PER_CLASS;
    __atomic_store_n(&arena->size, size, __ATOMIC_RELEASE);
}

static size_t offset_of(const struct arena *arena, size_t class, const struct block *block) {
    return (class << arena->region_shift) + ((block - arena->classes[class].blocks) << (class + SMALLEST_SHIFT));
}

/* The space is SPACES for an address in no arena. */
static struct place locate(CUdeviceptr address) {
    for (enum space space = 0; space < SPACES; space++) {
        struct arena *arena = &arenas[space];
        size_t size = __atomic_load_n(&arena->size, __ATOMIC_ACQUIRE), offset = address - arena->base;
        if (offset >= size)
            continue;
        int class = offset >> arena->region_shift, shift = class + SMALLEST_SHIFT;
        size_t index = (offset & ((1ull << arena->region_shift) - 1)) >> shift;
        struct block *block = index < arena->classes[class].count ? &arena->classes[class].blocks[index] : NULL;
        offset &= (1ull << shift) - 1;
        return (struct place){space, class, block && offset < block->bytes ? block : NULL, offset};
    }
    return (struct place){.space = SPACES};
}

static bool uses_capacity(enum space space) { return space == DEVICE || space == DEVICE_32; }

static CUdeviceptr take(enum space space, size_t bytes, const struct object *context, struct pool_usage *pool) {
    struct arena *arena = &arenas[space];
    if (!arena->size)
        open_arena(space);
    int shift = bytes <= 1 << SMALLEST_SHIFT ? SMALLEST_SHIFT : 64 - __builtin_clzll(bytes - 1);
    if (shift > arena->region_shift)
        return 0;
    if (uses_capacity(space) && usage->bytes[context->device] + bytes > settings.capacity)
        return 0;
    struct class *class = &arena->classes[shift - SMALLEST_SHIFT];
    struct block *block = class->unused;
    if (block)
        class->unused = block->next;
    else if (class->count < BLOCKS_PER_CLASS && class->count < 1ull << (arena->region_shift - shift))
        block = &class->blocks[class->count++];
    else
        return 0;
    *block = (struct block){.bytes = bytes, .context = context, .pool = pool};
    if (uses_capacity(space)) {
        usage->bytes[context->device] += bytes;
        if (!(usage->devices >> context->device & 1))
            __sync_fetch_and_or(&usage->devices, 1u << context->device);
    }
    if (pool && (pool->bytes += bytes) > pool->peak)
        pool->peak = pool->bytes;
    CUdeviceptr address = arena->base + offset_of(arena, shift - SMALLEST_SHIFT, block);
    block->record = record_new(address);
    return address;
}

static void give_back(enum space space, int class, struct block *block) {
    struct arena *arena = &arenas[space];
    if (uses_capacity(space))
        usage->bytes[block->context->device] -= block->bytes;
    if (block->pool)
        block->pool->bytes -= block->bytes;
    if (block->bytes >= RETURNED_TO_KERNEL)
        madvise(arena->contents + offset_of(arena, class, block), block->bytes, MADV_DONTNEED);
    record_delete(block->record);
    *block = (struct block){.next = arena->classes[class].unused};
    arena->classes[class].unused = block;
}

static CUresult allocate(enum space space, size_t bytes, const struct object *context, struct pool_usage *pool,
                         CUdeviceptr *address) {
    if (!address || !bytes)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    CUdeviceptr taken = take(space, settings.doubles_blocks ? 2 * bytes : bytes, context, pool);
    pthread_mutex_unlock(&lock);
    if (!taken)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = taken;
    return CUDA_SUCCESS;
}

CUresult arena_allocate(enum space space, size_t bytes, CUdeviceptr *address) {
    TRY(check_context());
    return allocate(space, bytes, current_context(), NULL, address);
}

/* The block belongs to no context. */
CUresult arena_allocate_at(CUmemLocation location, size_t bytes, struct pool_usage *pool, CUdeviceptr *address) {
    static struct object owners[MAX_DEVICES];
    bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    CUdevice device = on_device ? location.id : 0;
    TRY(check_device(device));
    owners[device].device = device;
    return allocate(on_device ? DEVICE : PINNED, bytes, &owners[device], pool, address);
}

CUresult arena_free(CUdeviceptr address, bool pinned) {
    TRY(check_initialized());
    if (!address)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    struct place place = locate(address);
    bool valid = place.block && place.offset == 0 && (place.space == PINNED) == pinned;
    if (valid)
        give_back(place.space, place.class, place.block);
    pthread_mutex_unlock(&lock);
    /* The address is available to other threads while this call is still running. */
    sleep_ns(settings.free_ns);
    return valid ? CUDA_SUCCESS : close_import(address);
}

void arena_release(const struct object *context) {
    pthread_mutex_lock(&lock);
    for (enum space space = 0; space < SPACES; space++)
        for (int class = 0; class < CLASSES; class++)
            for (size_t i = 0; i < arenas[space].classes[class].count; i++) {
                struct block *block = &arenas[space].classes[class].blocks[i];
                if (block->bytes && block->context == context)
                    give_back(space, class, block);
            }
    pthread_mutex_unlock(&lock);
}

/* Where the CPU finds these bytes, or null if they are not within one block. */
char *arena_contents(CUdeviceptr address, size_t bytes, bool host_allowed) {
    struct place place = locate(address);
    char *mapped;
    if (place.space == SPACES && virtual_contents(address, &mapped))
        return mapped;
    if (place.space == SPACES)
        return host_allowed ? (char *)address : NULL;
    if (!place.block || bytes > place.block->bytes - place.offset)
        return NULL;
    return arenas[place.space].contents + (address - arenas[place.space].base);
}

bool arena_find(CUdeviceptr address, enum space *space, CUdevice *device) {
    struct place place = locate(address);
    if (!place.block)
        return false;
    *space = place.space;
    *device = place.block->context->device;
    return true;
}

bool arena_extent(CUdeviceptr address, CUdeviceptr *start, size_t *bytes) {
    struct place place = locate(address);
    if (!place.block)
        return false;
    *start = address - place.offset;
    *bytes = place.block->bytes;
    return true;
}
