/* busy_process
 *
 * Starts threads that touch memory, compute and sleep, and then stay. It uses no CUDA. Prints what getrusage counted
 * from `ready` on, and what it knows itself:
 *
 *   user_ns, system_ns, minor_faults, voluntary_switches, threads, locked_bytes, touched_bytes */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "workload.h"

#define THREADS 3
#define SLEEPS 200
#define TOUCHED (16 * MIB)
/* The kernel locks whole pages, and this is the largest size of one. */
#define LOCKED (64 * KIB)

static pthread_barrier_t finished;

static void *map(size_t bytes) {
    void *area = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(area != MAP_FAILED);
    madvise(area, bytes, MADV_NOHUGEPAGE);
    return area;
}

static void *work(void *unused) {
    memset(map(TOUCHED), 1, TOUCHED);
    for (int i = 0; i < SLEEPS; i++)
        sleep_us(100);
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < 100000000)
        for (volatile int i = 0; i < 100000; i++) {
        }
    pthread_barrier_wait(&finished);
    for (;;)
        pause();
    return unused;
}

static long long ns(struct timeval time) { return time.tv_sec * 1000000000ll + time.tv_usec * 1000; }

int main(void) {
    struct rusage before, after;
    CHECK(pthread_barrier_init(&finished, NULL, THREADS + 1));
    workload_ready();
    CHECK(getrusage(RUSAGE_SELF, &before));
    CHECK(mlock(map(LOCKED), LOCKED));
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, work, NULL));
    }
    pthread_barrier_wait(&finished);
    CHECK(getrusage(RUSAGE_SELF, &after));
    printf("{\"user_ns\": %lld, \"system_ns\": %lld, \"minor_faults\": %ld, \"voluntary_switches\": %ld, "
           "\"threads\": %d, \"locked_bytes\": %zu, \"touched_bytes\": %zu}\n",
           ns(after.ru_utime) - ns(before.ru_utime), ns(after.ru_stime) - ns(before.ru_stime),
           after.ru_minflt - before.ru_minflt, after.ru_nvcsw - before.ru_nvcsw, THREADS + 1, LOCKED,
           THREADS * TOUCHED);
    workload_done();
}
