/* many_threads [--threads N] [--waves N]
 *
 * In each wave (1), N threads (300) make one call each, and stay alive until all of them have. Prints {calls}. */
#include <pthread.h>

#include "workload.h"

static pthread_barrier_t all_have_called;

/* The program has this one function of CUDA's, since each probe that is a perf link takes long to remove. */
FRAME int cudaDeviceSynchronize(void) { return 0; }

static void *work(void *unused) {
    CHECK(cudaDeviceSynchronize());
    pthread_barrier_wait(&all_have_called);
    return unused;
}

int main(int argc, char **argv) {
    long threads = number_option(argc, argv, "--threads", 300), waves = number_option(argc, argv, "--waves", 1);
    pthread_t *workers = calloc(threads, sizeof *workers);
    pthread_attr_t small;
    REQUIRE(workers != NULL);
    CHECK(pthread_attr_init(&small));
    CHECK(pthread_attr_setstacksize(&small, 256 << 10));
    CHECK(pthread_barrier_init(&all_have_called, NULL, threads));
    workload_ready();

    for (long wave = 0; wave < waves; wave++) {
        for (long i = 0; i < threads; i++)
            CHECK(pthread_create(&workers[i], &small, work, NULL));
        for (long i = 0; i < threads; i++)
            CHECK(pthread_join(workers[i], NULL));
    }

    printf("{\"calls\":%ld}\n", threads * waves);
    workload_done();
}
