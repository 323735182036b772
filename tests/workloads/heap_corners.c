/* Every heap function, with the corners of each. It runs on any allocator.
 *
 * Prints, for each function named `*_case`, what that function did:
 * {"CASE": {"allocs": N, "allocated": BYTES, "blocks": LIVE, "bytes": LIVE}, ...} */
#include <malloc.h>
#include <pthread.h>

#include "workload.h"

struct tally {
    const char *name;
    size_t allocs, allocated, blocks, bytes;
};

static struct tally tallies[16];
static size_t cases;
/* Volatile, so that the compiler neither folds nor drops any call. */
static void *volatile kept;
static void *volatile null;
static volatile size_t too_large = SIZE_MAX / 2 - 4096, zero;

static struct tally *begin(const char *name) {
    tallies[cases].name = name;
    return &tallies[cases++];
}

static void *got(struct tally *tally, void *block, size_t bytes) {
    REQUIRE(block);
    tally->allocs++, tally->allocated += bytes, tally->blocks++, tally->bytes += bytes;
    kept = block;
    return kept;
}

static void gone(struct tally *tally, size_t bytes) { tally->blocks--, tally->bytes -= bytes; }

FRAME static void plain_case(void) {
    struct tally *tally = begin(__func__);
    got(tally, malloc(1001), 1001);
    got(tally, calloc(7, 143), 1001);
    free(got(tally, malloc(50), 50));
    gone(tally, 50);
    free(null);
    REQUIRE(!(kept = malloc(too_large)));
    REQUIRE(!(kept = calloc(too_large, 8)));
}

FRAME static void aligned_case(void) {
    struct tally *tally = begin(__func__);
    void *block = NULL;
    CHECK(posix_memalign(&block, 256, 1003));
    got(tally, block, 1003);
    /* `block` still holds the last result, which must not be counted again. */
    EXPECT(EINVAL, posix_memalign(&block, zero + 3, 64));
    EXPECT(ENOMEM, posix_memalign(&block, 64, too_large));
    got(tally, aligned_alloc(64, 1024), 1024);
    got(tally, memalign(128, 1005), 1005);
    got(tally, valloc(1006), 1006);
}

FRAME static void realloc_case(void) {
    struct tally *tally = begin(__func__);
    void *block = got(tally, realloc(null, 100), 100);
    block = got(tally, realloc(block, 90), 90);
    gone(tally, 100);
    got(tally, malloc(90), 90);
    block = got(tally, realloc(block, 300000), 300000);
    gone(tally, 90);
    got(tally, reallocarray(block, 1000, 700), 700000);
    gone(tally, 300000);
}

FRAME static void failed_realloc_case(void) {
    struct tally *tally = begin(__func__);
    got(tally, malloc(1007), 1007);
    REQUIRE(!realloc(kept, too_large));
    REQUIRE(!reallocarray(kept, too_large, 8));
}

FRAME static void realloc_to_zero_case(void) {
    struct tally *tally = begin(__func__);
    void *rest = realloc(got(tally, malloc(1008), 1008), zero);
    gone(tally, 1008);
    /* Some allocators return a block of no bytes. */
    if (rest)
        got(tally, rest, 0);
}

/* Large enough for the allocator to map memory for it. */
FRAME static void large_case(void) { got(begin(__func__), malloc(64 * MIB), 64 * MIB); }

static void *free_it(void *block) {
    free(block);
    return NULL;
}

FRAME static void *other_thread_case(void) {
    struct tally *tally = begin(__func__);
    void *block = got(tally, malloc(1009), 1009);
    gone(tally, 1009);
    return block;
}

int main(void) {
    workload_ready();
    plain_case();
    aligned_case();
    realloc_case();
    failed_realloc_case();
    realloc_to_zero_case();
    large_case();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, free_it, other_thread_case()));
    CHECK(pthread_join(thread, NULL));
    for (size_t i = 0; i < cases; i++)
        printf("%c\"%s\": {\"allocs\": %zu, \"allocated\": %zu, \"blocks\": %zu, \"bytes\": %zu}", i ? ',' : '{',
               tallies[i].name, tallies[i].allocs, tallies[i].allocated, tallies[i].blocks, tallies[i].bytes);
    puts("}");
    workload_done();
}
