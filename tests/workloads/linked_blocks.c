/* Fills the heap with one list, linked in a shuffled order and held by its head.
 *
 *   --blocks N      how many blocks (1,000,000)
 *   --bytes TOTAL   their size together, rounded down to a whole number each (1 GiB); at least 8 for each
 *
 * Totals: {"blocks": N, "bytes": ...}, all still reachable, from `new_block`. */
#include "workload.h"

static void *volatile head;

static uint64_t next_random(void) {
    static uint64_t state = 88172645463325252u;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

/* Full of noise, so that every page is populated and no word is trivially ruled out. */
static FRAME void **new_block(size_t bytes) {
    uint64_t *block = malloc(bytes);
    REQUIRE(block);
    for (size_t word = 0; word < bytes / sizeof *block; word++)
        block[word] = next_random();
    return (void **)block;
}

int main(int argc, char **argv) {
    size_t count = number_option(argc, argv, "--blocks", 1000000);
    REQUIRE(count > 0);
    size_t bytes = number_option(argc, argv, "--bytes", GIB) / count;
    REQUIRE(bytes >= sizeof(void *));
    workload_ready();
    void ***order = malloc(count * sizeof *order);
    REQUIRE(order);
    for (size_t i = 0; i < count; i++) {
        size_t other = next_random() % (i + 1);
        order[i] = order[other];
        order[other] = new_block(bytes);
    }
    for (size_t i = 0; i < count; i++) {
        *order[i] = head;
        head = order[i];
    }
    free(order);
    printf("{\"blocks\": %zu, \"bytes\": %zu}\n", count, count * bytes);
    workload_done();
    return 0;
}
