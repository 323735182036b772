/* coroutines [--between]
 *
 * Two coroutines each make 12 cudaMalloc calls. They switch to each other from a callback inside each call, or with
 * --between after it. Prints {allocations, bytes}; every block is leaked. */
#include <ucontext.h>

#include "../standins/cuda_symbols.h"
#include "workload.h"

/* All their stacks fit in the budget for copies, however late the tracer learns to walk them. */
#define CALLS 12
#define BLOCK_BYTES ((size_t)4096)

static ucontext_t scheduler, contexts[2];
static char stacks[2][256 * KIB];
static int current, allocations;
static bool between, finished[2];

/* With two functions for a runtime, it takes few of the perf links that are so slow to close. */
#ifdef OWN_RUNTIME
static void (*in_call)(void);

void standin_set_hook(void (*hook)(void)) { in_call = hook; }

FRAME cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }

FRAME cudaError_t cudaMalloc(void **block, size_t bytes) {
    if (in_call)
        in_call();
    *block = malloc(bytes);
    return cudaSuccess;
}
#endif

static void yield(void) { CHECK(swapcontext(&contexts[current], &scheduler)); }

FRAME static void coroutine(void) {
    for (int i = 0; i < CALLS; i++) {
        void *block;
        CHECK(cudaMalloc(&block, BLOCK_BYTES));
        allocations++;
        if (between)
            yield();
    }
    finished[current] = true;
}

int main(int argc, char **argv) {
    between = has_flag(argc, argv, "--between");
    CHECK(cudaSetDevice(0));
    for (int i = 0; i < 2; i++) {
        CHECK(getcontext(&contexts[i]));
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], coroutine, 0);
    }
    workload_ready();

    standin_set_hook(between ? NULL : yield);
    for (; !finished[0] || !finished[1]; current = !current)
        if (!finished[current])
            CHECK(swapcontext(&scheduler, &contexts[current]));

    EXPECT(2 * CALLS, allocations);
    printf("{\"allocations\":%d,\"bytes\":%zu}\n", allocations, allocations * BLOCK_BYTES);
    workload_done();
}
