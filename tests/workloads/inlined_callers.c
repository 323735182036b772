/* Leaks one block through two inlined callers. The tests build it in every layout of debug data, as C and as C++.
 *
 * With -DOTHER_UNIT it is a second unit, so that the one with the callers is not alone in a package. With -DEDITED it is
 * another build of the same program. */
#include <cuda_runtime_api.h>

#include "workload.h"

#ifdef OTHER_UNIT
long other_unit(struct cudaPitchedPtr *pointer) { return pointer->pitch; }
#else
#ifdef EDITED
int added_later(int number) { return number + 1; }
#endif

static void *block;

static inline __attribute__((always_inline)) void inner_caller(size_t bytes) {
    CHECK(cudaMalloc(&block, bytes));
}

static inline __attribute__((always_inline)) void outer_caller(size_t bytes) {
    inner_caller(2 * bytes);
    KEEP_FRAME();
}

static __attribute__((noinline)) void holder(size_t bytes) {
    outer_caller(bytes + 512);
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    workload_ready();
    holder(number_option(argc, argv, "--bytes", 512));
    workload_done();
}
#endif
