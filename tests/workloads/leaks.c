/* leaks [--milliseconds N]
 *
 * Allocation sites of every kind, over N milliseconds (3000) on three stand-in devices. Prints:
 *
 *   sites        {function: {space, device, blocks, bytes, peak_bytes, allocated_bytes,
 *                freed_bytes, released_by_reset}}
 *   early_frees  how many blocks were allocated before `ready` and freed after it
 *   failures     {function: {error, count}} */
#include <cuda_runtime_api.h>

#include "workload.h"

#define STEPS 60
#define CACHE_BLOCKS 8
#define EARLY_BLOCKS 3

static struct site {
    const char *function, *space;
    int device;
    size_t block_bytes, allocations, frees, peak_blocks;
    bool released_by_reset;
} sites[] = {
    {"growing_leak", "device", .block_bytes = MIB},
    {"steady_cache", "device", .block_bytes = 2 * MIB},
    {"shrinking_pool", "device", .block_bytes = 256 * KIB},
    {"scratch_buffer", "device", .block_bytes = 3 * MIB},
    {"managed_leak", "managed", .block_bytes = 300000},
    {"pinned_leak", "pinned", .block_bytes = 70000},
    {"second_device_leak", "device", .device = 1, .block_bytes = 5 * MIB},
    {"held_at_reset", "device", .device = 2, .block_bytes = 7 * MIB, .released_by_reset = true},
};
enum { GROWING, CACHE, POOL, SCRATCH, MANAGED, PINNED, SECOND_DEVICE, RESET, SITES };

#define SITE(function, index, allocate, ...)                                                                           \
    FRAME void *function(void) {                                                                                       \
        struct site *site = &sites[index];                                                                             \
        void *block;                                                                                                   \
        CHECK(allocate(&block, site->block_bytes, ##__VA_ARGS__));                                                     \
        if (++site->allocations - site->frees > site->peak_blocks)                                                     \
            site->peak_blocks++;                                                                                       \
        return block;                                                                                                  \
    }

SITE(growing_leak, GROWING, cudaMalloc)
SITE(steady_cache, CACHE, cudaMalloc)
SITE(shrinking_pool, POOL, cudaMalloc)
SITE(scratch_buffer, SCRATCH, cudaMalloc)
SITE(managed_leak, MANAGED, cudaMallocManaged, cudaMemAttachGlobal)
SITE(pinned_leak, PINNED, cudaMallocHost)
SITE(second_device_leak, SECOND_DEVICE, cudaMalloc)
SITE(held_at_reset, RESET, cudaMalloc)

static void release(int site, void *block) {
    CHECK(cudaFree(block));
    sites[site].frees++;
}

/* One call instruction however the loop is optimised, so that the blocks share a stack. */
FRAME static void repeat(void *(*site)(void), int count, void **blocks) {
    for (volatile int i = 0; i < count; i++) {
        void *block = site();
        if (blocks)
            blocks[i] = block;
    }
}

FRAME static void refresh_cache(int step) {
    static void *cache[CACHE_BLOCKS];
    for (volatile int i = 0; i < CACHE_BLOCKS; i++) {
        if (cache[i] && i != step % CACHE_BLOCKS)
            continue;
        if (cache[i])
            release(CACHE, cache[i]);
        cache[i] = steady_cache();
    }
}

static void print_sites(void) {
    for (const struct site *s = sites; s < sites + SITES; s++) {
        size_t blocks = s->allocations - s->frees;
        printf("%s\"%s\":{\"space\":\"%s\",\"device\":%d,\"blocks\":%zu,\"bytes\":%zu,\"peak_bytes\":%zu,"
               "\"allocated_bytes\":%zu,\"freed_bytes\":%zu,\"released_by_reset\":%s}",
               s == sites ? "" : ",", s->function, s->space, s->device, blocks, blocks * s->block_bytes,
               s->peak_blocks * s->block_bytes, s->allocations * s->block_bytes, s->frees * s->block_bytes,
               s->released_by_reset ? "true" : "false");
    }
}

static void print_failure(const char *function, cudaError_t error, const char *after) {
    REQUIRE(error != cudaSuccess);
    printf("\"%s\":{\"error\":\"%s\",\"count\":1}%s", function, cudaGetErrorName(error), after);
}

int main(int argc, char **argv) {
    long milliseconds = number_option(argc, argv, "--milliseconds", 3000);
    setenv("STANDIN_DEVICES", "3", false);
    void *early[EARLY_BLOCKS], *pool[STEPS + 4];
    for (int i = 0; i < EARLY_BLOCKS; i++)
        CHECK(cudaMalloc(&early[i], MIB));
    workload_ready();

    for (int i = 0; i < EARLY_BLOCKS; i++)
        CHECK(cudaFree(early[i]));
    repeat(managed_leak, 2, NULL);
    repeat(pinned_leak, 3, NULL);
    repeat(shrinking_pool, STEPS + 4, pool);
    CHECK(cudaSetDevice(1));
    repeat(second_device_leak, 4, NULL);
    CHECK(cudaSetDevice(2));
    repeat(held_at_reset, 5, NULL);
    CHECK(cudaDeviceReset());
    CHECK(cudaSetDevice(0));

    char *leaked = NULL;
    for (volatile int step = 0; step < STEPS; step++) {
        leaked = growing_leak();
        refresh_cache(step);
        release(POOL, pool[step]);
        release(SCRATCH, scratch_buffer());
        sleep_us(milliseconds * 1000 / STEPS);
    }

    printf("{\"sites\":{");
    print_sites();
    printf("},\"early_frees\":%d,\"failures\":{", EARLY_BLOCKS);
    /* Each names a live block, which must stay in the ledger as it is. */
    void *stale = leaked;
    print_failure("cudaMalloc", cudaMalloc(&stale, 1024 * GIB), ",");
    print_failure("cudaFree", cudaFree(leaked + 256), ",");
    print_failure("cudaFreeHost", cudaFreeHost(leaked), ",");
    print_failure("cudaSetDevice", cudaSetDevice(7), "}}\n");
    workload_done();
}
