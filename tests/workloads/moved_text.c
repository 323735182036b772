/* moved_text [--stay]
 *
 * Built with -DMOVES, it moves its own text after `ready`, unless it is told to stay. Then it allocates in `allocate`.
 * Prints {allocations}. */
#include <cuda_runtime_api.h>

#include "workload.h"
#ifdef MOVES
#include "parts/move_text.h"
#endif

#define ALLOCATIONS 5

FRAME void allocate(void) { CHECK(cudaMalloc(&(void *){NULL}, KIB)); }

int main(int argc, char **argv) {
    workload_ready();
    if (!has_flag(argc, argv, "--stay")) {
#ifdef MOVES
        move_text();
#endif
    }
    for (int i = 0; i < ALLOCATIONS; i++)
        allocate();
    printf("{\"allocations\":%d}\n", ALLOCATIONS);
    workload_done();
}
