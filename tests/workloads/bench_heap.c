/* Times the heap under a stack of exactly 17 frames, built without frame pointers.
 *
 *   bench_heap [--pairs N | --rate PER_SECOND --seconds N] [--warmup N]   pairs of malloc and free
 *   bench_heap --live N                                                   N blocks that are kept
 *
 * Prints {"calls": PAIRS_WITH_WARMUP, "bytes": PER_BLOCK, "frames": 17, "ns_per_call": CPU_PER_PAIR,
 * "seconds": WALL} */
#include "workload.h"

#define BYTES 40
/* With `pairs`, `main`, libc's two and `_start`. */
#define LEVELS 12

static void *volatile kept;
static bool keep;

FRAME static void pairs(long count) {
    for (long i = 0; i < count; i++) {
        kept = malloc(BYTES);
        if (!keep)
            free(kept);
    }
}

FRAME static void descend(int levels, long count) {
    if (levels > 1)
        descend(levels - 1, count);
    else
        pairs(count);
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    long rate = number_option(argc, argv, "--rate", 0), live = number_option(argc, argv, "--live", 0);
    long total = rate ? rate * number_option(argc, argv, "--seconds", 1) : number_option(argc, argv, "--pairs", live);
    long warmup = number_option(argc, argv, "--warmup", 0), made = -warmup;
    int64_t limit = rate ? total / rate * 1000000000 : INT64_MAX, cpu = 0, start = 0;
    keep = live;
    workload_ready();
    /* One call site serves the warm-up and the timed part, so that both have the same stack. */
    for (bool timing = false; made < total;) {
        if (made >= 0 && !timing) {
            sleep_us(warmup ? 100000 : 0);
            cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), start = clock_ns(CLOCK_MONOTONIC), timing = true;
        }
        long count = made < 0 ? -made : total - made;
        if (rate && timing) {
            int64_t elapsed = clock_ns(CLOCK_MONOTONIC) - start;
            if (elapsed > limit)
                break;
            sleep_us(made * 1000000 / rate - elapsed / 1000);
            count = count < rate / 1000 + 1 ? count : rate / 1000 + 1;
        }
        descend(LEVELS, count);
        made += count;
    }
    double ns = (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu) / (double)(made > 0 ? made : 1);
    printf("{\"calls\": %ld, \"bytes\": %d, \"frames\": %d, \"ns_per_call\": %.1f, \"seconds\": %.3f}\n",
           made + warmup, BYTES, LEVELS + 5, ns, (double)(clock_ns(CLOCK_MONOTONIC) - start) / 1e9);
    workload_done();
}
