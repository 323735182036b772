/* thread_execs ROUNDS
 *
 * Makes 1,000 allocations. While ROUNDS is above 1, a second thread then executes the program again with one less, and
 * it is gated anew. Prints {allocations}, which are those of one round. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <unistd.h>

#include "workload.h"

#define ALLOCATIONS 1000

static void *again(void *arguments) {
    CHECK(execv(*(char **)arguments, arguments));
    return NULL;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    workload_ready();
    for (int i = 0; i < ALLOCATIONS; i++)
        CHECK(cudaMalloc(&(void *){NULL}, KIB));
    if (--argv[1][0] > '0') {
        CHECK(pthread_create(&(pthread_t){0}, NULL, again, argv));
        pause();
    }
    printf("{\"allocations\":%d}\n", ALLOCATIONS);
    workload_done();
}
