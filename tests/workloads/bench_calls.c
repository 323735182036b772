/* bench_calls cheap|alloc LIBCUDA [--threads N] [--calls N | [--rate N] --seconds N] [--warmup N] [--function NAME]
 *
 *   cheap  calls NAME (cuMemFree_v2) with a zero argument in an uninitialised driver, real or not
 *   alloc  calls cuMemAlloc_v2 and cuMemFree_v2 in turn; each of the two is a call
 *
 * Counts are for each thread: --calls (1,000,000), or --rate a second for --seconds, or as many as fit in --seconds.
 * The --warmup calls (0) come after `ready` and are not timed. The caller is the innermost of exactly 20 frames, the C
 * library's included; those of this program are all different functions, without frame pointers.
 *
 * Prints {calls, timed_calls, ns_per_call, seconds, frames}. calls is of all threads, with the warm-up; ns_per_call
 * is thread CPU time. */
#include <cuda.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>

#include "workload.h"

#define FRAMES 20
#define MAX_THREADS 64
#define BLOCK_BYTES 4096
#define TICKS_PER_SECOND 1000
#define CALLS_BETWEEN_LOOKS 10000
#define SETTLE_US 100000

#define FIND(function) ((__typeof__(function) *)find(#function))

static void *driver;
static CUcontext context;
static __typeof__(cuMemAlloc_v2) *allocate;
static __typeof__(cuMemFree_v2) *release;
static long calls, rate, seconds, warmup;
static pthread_barrier_t barrier;

struct worker {
    pthread_t thread;
    long made, timed;
    int64_t cpu_ns, wall_ns;
    int frames;
};

static void *find(const char *name) {
    void *function = dlsym(driver, name);
    REQUIRE(function);
    return function;
}

/* How many calls a thread should have made. A paced one that is ahead first waits for the next tick. */
static long due(long made, int64_t start) {
    if (!rate && seconds)
        return clock_ns(CLOCK_MONOTONIC) - start < seconds * 1000000000 ? made + CALLS_BETWEEN_LOOKS : made;
    while (rate && made < calls) {
        long target = (clock_ns(CLOCK_MONOTONIC) - start) * 1e-9 * rate;
        if (target > made)
            return target < calls ? target : calls;
        sleep_us(1000000 / TICKS_PER_SECOND);
    }
    return calls;
}

/* Brings worker->made up to `target`, from the same call instructions whether timed or not. */
FRAME static void make_calls(struct worker *worker, long target) {
    if (!worker->frames) {
        void *trace[2 * FRAMES];
        worker->frames = backtrace(trace, 2 * FRAMES);
    }
    long made = worker->made;
    if (allocate) {
        for (CUdeviceptr block; made < target; made += 2) {
            CHECK(allocate(&block, BLOCK_BYTES));
            CHECK(release(block));
        }
    } else {
        for (; made < target; made++)
            release(0);
    }
    worker->made = made;
}

#define LEVEL(name, inner)                                                                                             \
    FRAME static void name(struct worker *worker, long target) {                                                       \
        inner(worker, target);                                                                                         \
        KEEP_FRAME();                                                                                                  \
    }
#define FOUR_LEVELS(name, inner)                                                                                       \
    LEVEL(name##1, inner) LEVEL(name##2, name##1) LEVEL(name##3, name##2) LEVEL(name##4, name##3)
#define FOUR_NAMES(name) name##1, name##2, name##3, name##4
FOUR_LEVELS(level_a, make_calls)
FOUR_LEVELS(level_b, level_a4)
FOUR_LEVELS(level_c, level_b4)
FOUR_LEVELS(level_d, level_c4)
FOUR_LEVELS(level_e, level_d4)

/* Entry i puts i + 1 frames under its caller. */
static void (*const levels[])(struct worker *, long) = {
    make_calls, FOUR_NAMES(level_a), FOUR_NAMES(level_b), FOUR_NAMES(level_c), FOUR_NAMES(level_d), FOUR_NAMES(level_e),
};

FRAME static void *work(void *argument) {
    struct worker *worker = argument;
    void *trace[FRAMES];
    void (*run)(struct worker *, long) = levels[FRAMES - 1 - backtrace(trace, FRAMES - 1)];
    run(worker, 0);
    if (allocate)
        CHECK(FIND(cuCtxSetCurrent)(context));
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);

    /* One loop for both phases, so that the warm-up has the very stack that is timed. */
    for (volatile int timed = 0; timed < 2; timed++) {
        long first = worker->made;
        int64_t wall = clock_ns(CLOCK_MONOTONIC), cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        for (long target; (target = timed ? due(worker->made - first, wall) : warmup) > worker->made - first;)
            run(worker, first + target);
        worker->cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
        worker->wall_ns = clock_ns(CLOCK_MONOTONIC) - wall;
        worker->timed = worker->made - first;
        if (!timed && warmup)
            sleep_us(SETTLE_US);
    }
    return NULL;
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 3 && (!strcmp(argv[1], "cheap") || !strcmp(argv[1], "alloc")));
    long threads = number_option(argc, argv, "--threads", 1);
    rate = number_option(argc, argv, "--rate", 0);
    seconds = number_option(argc, argv, "--seconds", rate != 0);
    calls = rate ? rate * seconds : number_option(argc, argv, "--calls", 1000000);
    warmup = number_option(argc, argv, "--warmup", 0);
    REQUIRE(threads >= 1 && threads <= MAX_THREADS && calls > 0);
    REQUIRE(driver = dlopen(argv[2], RTLD_NOW));
    release = find(text_option(argc, argv, "--function", "cuMemFree_v2"));
    if (!strcmp(argv[1], "alloc")) {
        allocate = FIND(cuMemAlloc_v2);
        CHECK(FIND(cuInit)(0));
        CHECK(FIND(cuDevicePrimaryCtxRetain)(&context, 0));
    }

    static struct worker workers[MAX_THREADS];
    CHECK(pthread_barrier_init(&barrier, NULL, threads + 1));
    for (long i = 0; i < threads; i++)
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    pthread_barrier_wait(&barrier);
    workload_ready();
    pthread_barrier_wait(&barrier);

    struct worker sum = {0};
    for (struct worker *worker = workers; worker < workers + threads; worker++) {
        CHECK(pthread_join(worker->thread, NULL));
        EXPECT(FRAMES, worker->frames);
        sum.made += worker->made;
        sum.timed += worker->timed;
        sum.cpu_ns += worker->cpu_ns;
        sum.wall_ns = worker->wall_ns > sum.wall_ns ? worker->wall_ns : sum.wall_ns;
    }
    printf("{\"calls\":%ld,\"timed_calls\":%ld,\"ns_per_call\":%.2f,\"seconds\":%.6f,\"frames\":%d}\n", sum.made,
           sum.timed, (double)sum.cpu_ns / sum.timed, sum.wall_ns * 1e-9, workers[0].frames);
    workload_done();
}
