/* Allocates from stacks that agree in their innermost frames, one right after another, once a tracer has had time to
 * learn them all.
 *
 * Prints the blocks that are made through each function. */
#include <alloca.h>
#include <cuda_runtime_api.h>

#include "workload.h"

#define ROUNDS 200
#define SETTLE_US 500000

FRAME void innermost(void) {
    void *block;
    CHECK(cudaMalloc(&block, 512));
}

FRAME void shared(void) {
    innermost();
    KEEP_FRAME();
}

/* Its frame has no fixed size. */
FRAME void stretches(size_t gap) {
    void *volatile room = alloca(gap);
    shared();
    (void)room;
}

#define OUTER(name, call)                                                                                              \
    FRAME void name(void) {                                                                                            \
        call;                                                                                                          \
        KEEP_FRAME();                                                                                                  \
    }
OUTER(twice, shared())
OUTER(once, shared())
OUTER(near, stretches(16))
OUTER(far, stretches(2048))

int main(void) {
    static void (*const order[])(void) = {twice, twice, once, near, far};
    workload_ready();
    for (volatile int step = 0; step < 5 * ROUNDS; step++) {
        order[step % 5]();
        sleep_us(step == 4 ? SETTLE_US : 0);
    }
    printf("{\"twice\":%d,\"once\":%d,\"near\":%d,\"far\":%d}\n", 2 * ROUNDS, ROUNDS, ROUNDS, ROUNDS);
    workload_done();
}
